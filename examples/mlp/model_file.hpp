#pragma once

#include "model.hpp"

namespace mlp {

/// Writes a safetensors file with the weights, and with `spec` in its metadata. Every later release
/// must be able to read it. All ranks must call this.
void save_model(const std::string& path, const ModelSpec& spec, const lockstep::nn::Module& net,
                const lockstep::dist::ProcessGroup& world);
/// Reads the spec from a model file's header, and throws if it does not fit the weights. A file
/// without a spec, such as PyTorch saves, is taken to be a classifier of images or arrays.
ModelSpec load_spec(const std::string& path);

/// The spec as the JSON that a model file holds.
std::string to_json(const ModelSpec& spec);
/// Reads what `to_json` wrote. Throws if it is damaged.
ModelSpec spec_from_json(const std::string& text);

}  // namespace mlp
