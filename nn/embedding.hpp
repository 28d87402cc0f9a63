#pragma once

#include <optional>

#include <lockstep/nn/module.hpp>

namespace lockstep::nn {

struct EmbeddingOptions {
  std::optional<std::int64_t> padding_idx = {};  ///< This row starts as zeros, and is not trained.
  Device device = {};
  DType dtype = DType::Float32;
};

/// A table of vectors: indices [...] give [..., embedding_dim].
class Embedding : public Layer {
 public:
  /// The weight is standard normal.
  Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim,
            const EmbeddingOptions& options = {});

  Tensor forward(const Tensor& indices) override;

  const Tensor weight;

 private:
  std::optional<std::int64_t> padding_idx_;
};

}  // namespace lockstep::nn
