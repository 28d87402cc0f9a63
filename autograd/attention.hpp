#pragma once

/// \file
/// Scaled dot-product attention.

#include <optional>

#include <lockstep/autograd/tensor.hpp>

namespace lockstep {

/// Options for `scaled_dot_product_attention`.
struct AttentionOptions {
  /// A mask that broadcasts to [..., queries, keys]. In a bool mask, true lets the query see the
  /// key. A floating-point mask is added to the scores, and may require a gradient.
  Tensor attn_mask = {};
  /// The probability of dropping each weight. It always applies, so pass 0 for evaluation.
  double dropout_p = 0;
  /// Lets query i see only the keys 0 to i. It may be combined with `attn_mask`.
  bool is_causal = false;
  /// The factor for the scores. The default is 1 / sqrt(width).
  std::optional<double> scale = {};
  /// Allows fewer heads of keys and values than of queries (grouped-query attention). Each then
  /// serves a group of consecutive query heads.
  bool enable_gqa = false;
};

/// Computes dropout(softmax(scale query keyᵀ + mask)) value.
///
/// `query` is [..., heads, queries, width], `key` is [..., heads, keys, width] and `value` is
/// [..., heads, keys, value width]. The dimensions before the last two are optional, and broadcast.
/// The result is [..., heads, queries, value width]. A query that sees no key gets zeros.
///
/// Memory grows in proportion to the length and not to its square, because backward computes the
/// scores again. If `query` is a transposed [batch, queries, heads, width], so is the result, and
/// joining its heads needs no copy. Dropout's mask belongs to the sample, as in `dropout`, so the
/// first dimension should be the batch.
///
/// Throws if the shapes, dtypes or devices do not match, or if tensor parallelism has split a
/// dimension that attention sums over.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options = {});

}  // namespace lockstep
