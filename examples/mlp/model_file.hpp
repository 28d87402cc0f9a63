#pragma once

#include "model.hpp"

namespace mlp {

struct StoredModel {
  ModelSpec spec;
  lockstep::StateDict weights;
};

/// A safetensors file with the spec in its metadata. Every later release must read it.
void save_model(const std::string& path, const ModelSpec& spec, const lockstep::StateDict& weights);
/// Weights without a spec, such as PyTorch saves, are taken for a classifier of images or arrays.
StoredModel load_model(const std::string& path);

}  // namespace mlp
