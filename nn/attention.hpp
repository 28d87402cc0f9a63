#pragma once

/// \file
/// The `MultiheadAttention` layer.

#include <optional>
#include <vector>

#include <lockstep/nn/linear.hpp>

namespace lockstep::nn {

/// Options for `MultiheadAttention`.
struct MultiheadAttentionOptions {
  double dropout = 0;                     ///< The probability of dropping a weight in training.
  bool bias = true;                       ///< Whether the projections have biases.
  std::optional<std::int64_t> kdim = {};  ///< The keys' features. The default is `embed_dim`.
  std::optional<std::int64_t> vdim = {};  ///< The values' features. The default is `embed_dim`.
  /// Takes and returns [batch, length, features], and not [length, batch, features].
  bool batch_first = false;
  Device device = {};            ///< Where the parameters are stored.
  DType dtype = DType::Float32;  ///< The parameters' dtype, which must be floating-point.
};

/// Says which keys the queries of `MultiheadAttention` may not see. All that are given apply.
///
/// In a bool mask, true hides the key. As in PyTorch, that is the opposite of what it means to
/// `scaled_dot_product_attention`. A floating-point mask is added to the scores.
struct AttentionMasks {
  Tensor key_padding_mask = {};  ///< [batch, keys], or [keys] for an input without a batch.
  Tensor attn_mask = {};         ///< [queries, keys], or [batch * num_heads, queries, keys].
  bool is_causal = false;        ///< Lets query i see only the keys 0 to i. It needs no mask.
};

/// Projects queries, keys and values, applies attention to each of several heads, and projects the
/// joined results.
class MultiheadAttention : public Layer {
 public:
  /// Draws the same initial weights as PyTorch. Throws unless the sizes are positive, `num_heads`
  /// divides `embed_dim`, `dropout` lies in [0, 1] and the dtype is floating-point.
  MultiheadAttention(std::int64_t embed_dim, std::int64_t num_heads,
                     const MultiheadAttentionOptions& options = {});

  /// Returns a result of the query's shape. Each input is [length, batch, features], or has the
  /// batch first if `batch_first` is set, or is [length, features]. Throws if the shapes of the
  /// inputs or the masks do not fit.
  Tensor forward(const Tensor& query, const Tensor& key, const Tensor& value,
                 const AttentionMasks& masks = {});
  /// Computes self-attention without masks, in which `input` is the query, the key and the value.
  Tensor forward(const Tensor& input) override { return forward(input, input, input); }
  using Layer::operator();
  /// Calls `forward`. An Error from it gets the layer's path in the model.
  Tensor operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                    const AttentionMasks& masks = {});

  /// Returns how much each query attends to each key, without dropout. The shape is [batch,
  /// num_heads, queries, keys], without the batch if the inputs have none. `forward` never holds
  /// this tensor. Throws as `forward` does.
  Tensor attention_weights(const Tensor& query, const Tensor& key,
                           const AttentionMasks& masks = {}) const;

 private:
  // These come before the parameters, whose initialisers read them.
  MultiheadAttentionOptions options_;
  std::int64_t embed_dim_, num_heads_;

 public:
  /// The output projection. It draws its weights first, as in PyTorch.
  Linear& out_proj;
  /// The weights for queries, keys and values, stacked to [3 * embed_dim, embed_dim]. It is
  /// undefined if `kdim` or `vdim` differs from `embed_dim`, and the next three take its place.
  const Tensor in_proj_weight;
  const Tensor q_proj_weight;  ///< [embed_dim, embed_dim], or undefined.
  const Tensor k_proj_weight;  ///< [embed_dim, kdim], or undefined.
  const Tensor v_proj_weight;  ///< [embed_dim, vdim], or undefined.
  const Tensor in_proj_bias;   ///< [3 * embed_dim], or undefined if the layer has no biases.

 private:
  /// Registers a weight of that shape if it is `wanted`.
  Tensor add_projection(bool wanted, const char* name, const Shape& shape);
  void require_inputs(const Tensor& query, const Tensor& key) const;
  /// Applies `count` projections from number `first` on, where 0 is the query's. Each result is
  /// [batch, num_heads, length, width], without the batch if `input` has none.
  std::vector<Tensor> project(const Tensor& input, std::int64_t first, std::int64_t count) const;
  /// Returns the masks as one that `scaled_dot_product_attention` takes, given projected inputs.
  Tensor joined_mask(const AttentionMasks& masks, const Tensor& query, const Tensor& key) const;
};

}  // namespace lockstep::nn
