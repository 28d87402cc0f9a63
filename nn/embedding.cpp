#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/nn/embedding.hpp>
#include <lockstep/nn/init.hpp>

namespace lockstep::nn {

Embedding::Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim,
                     const EmbeddingOptions& options)
    : weight(add_parameter(
          "weight", zeros({num_embeddings, embedding_dim}, {options.dtype, options.device}))),
      padding_idx_(options.padding_idx) {
  init::normal_(weight);
  if (!padding_idx_) return;
  if (*padding_idx_ < -num_embeddings || *padding_idx_ >= num_embeddings) {
    detail::fail("[Embedding] padding_idx {} is out of range for {} rows", *padding_idx_,
                 num_embeddings);
  }
  if (*padding_idx_ < 0) *padding_idx_ += num_embeddings;
  init::zeros_(weight.detach()[*padding_idx_]);
}

Tensor Embedding::forward(const Tensor& indices) {
  const Tensor rows = embedding(indices, weight);
  return padding_idx_ ? where((indices == *padding_idx_).unsqueeze(-1), rows.detach(), rows) : rows;
}

}  // namespace lockstep::nn
