#pragma once

/// \file
/// The `Embedding` layer.

#include <optional>

#include <lockstep/nn/module.hpp>

namespace lockstep::nn {

/// Options for `Embedding`.
struct EmbeddingOptions {
  /// A row that starts as zeros and gets no gradient. A negative index counts from the end.
  std::optional<std::int64_t> padding_idx = {};
  Device device = {};            ///< Where the weight is stored.
  DType dtype = DType::Float32;  ///< The weight's dtype, which must be floating-point.
};

/// A trainable lookup table that maps integer indices to vectors.
class Embedding : public Layer {
 public:
  /// Makes a table of `num_embeddings` vectors of `embedding_dim` elements, drawn from the standard
  /// normal distribution. Throws if a size is negative or `padding_idx` is out of range.
  Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim,
            const EmbeddingOptions& options = {});

  /// Maps int64 `indices`, [...], to their vectors, [..., embedding_dim]. An index outside [0,
  /// num_embeddings) throws as in `Tensor::index_select`.
  Tensor forward(const Tensor& indices) override;

  const Tensor weight;  ///< The table, [num_embeddings, embedding_dim].

 private:
  std::optional<std::int64_t> padding_idx_;
};

}  // namespace lockstep::nn
