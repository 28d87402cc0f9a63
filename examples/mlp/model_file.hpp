#pragma once

#include "model.hpp"

namespace mlp {

/// Collective. A safetensors file with the spec in its metadata. Every later release must read it.
void save_model(const std::string& path, const ModelSpec& spec, const lockstep::nn::Module& net,
                const lockstep::dist::ProcessGroup& world);
/// Reads only the header. Weights without a spec, such as PyTorch saves, are taken for a classifier
/// of images or arrays.
ModelSpec load_spec(const std::string& path);

}  // namespace mlp
