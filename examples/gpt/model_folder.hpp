#pragma once

// A model in the folder that Hugging Face's `save_pretrained` writes and `from_pretrained` reads.

#include <string>
#include <vector>

#include "model.hpp"
#include "tokenizer.hpp"

namespace gpt {

/// Reads config.json. Throws if it describes a model that `Model` would not reproduce.
Config load_config(const std::string& folder);

/// Reads model.safetensors, or the files that model.safetensors.index.json lists, and returns the
/// tensors as `Model::load_state_dict` takes them. Throws if they do not fit `config`.
lockstep::StateDict load_weights(const std::string& folder, const Config& config);

/// Writes a model to `folder`, and makes that if need be. `weights` must not be sharded.
void save_model(const std::string& folder, const Config& config, const lockstep::StateDict& weights,
                const Tokenizer& tokenizer);

/// The paths of the files that `save_model` writes.
std::vector<std::string> model_files(const std::string& folder);

/// Throws unless `save_model` could write to `folder` and would replace nothing but its own work.
/// Without a model of ours, the folder must be new, or hold only the run's `other_outputs`.
void require_own_folder(const std::string& folder, const std::vector<std::string>& other_outputs);

}  // namespace gpt
