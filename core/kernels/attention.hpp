#pragma once

// Attention on arrays: output = dropout(softmax(scale q kᵀ + mask)) v.
//
// The matrix q kᵀ holds a score for each query and key, so it grows with the square of the length.
// It is never held whole. Its rows do not depend on each other, so they are computed for one block
// of queries at a time, and backward computes them again.

#include <bit>
#include <vector>

#include <lockstep/core/array.hpp>
#include <lockstep/core/batch_record.hpp>
#include <lockstep/core/kernels/dropout_mask.hpp>
#include <lockstep/core/kernels/dynamic_arg.hpp>

namespace lockstep::detail {

/// How scores become weights, apart from the mask.
struct AttentionSettings {
  double scale = 1;
  bool is_causal = false;
  bool has_dropout = false;
  /// The mask that `dropout` would apply to the weights of all heads.
  DynamicArg<DropoutMask> dropout = {};
  /// If the heads are split over ranks, the rows of all the weights come in runs of `whole`, and
  /// this rank has the same range of each run.
  IndexRange own_rows = {0, 1, 1};

  /// The settings for a graph's signature. The dropout mask is left out, as a dynamic argument.
  std::vector<std::int64_t> numbers() const {
    return {std::bit_cast<std::int64_t>(scale),
            is_causal,
            has_dropout,
            own_rows.first,
            own_rows.length,
            own_rows.whole};
  }
};

/// The inputs of attention. All may be strided.
struct Attention {
  std::int64_t queries() const { return query.size(2); }
  std::int64_t keys() const { return key.size(2); }
  /// The number of query heads that share each head of keys and values.
  std::int64_t group_size() const { return query.size(1) / key.size(1); }
  /// The number of keys that the queries before number `end` can see.
  std::int64_t keys_seen_before(std::int64_t end) const {
    return settings.is_causal ? std::min(end, keys()) : keys();
  }

  Array query;  ///< [batch, heads, queries, width]
  Array key;    ///< [batch, key heads, keys, width]
  Array value;  ///< [batch, key heads, keys, value width]
  /// Undefined, or [batch, heads, queries, keys] with contiguous rows. It is bool, or has the
  /// widened dtype of the query.
  Array mask;
  AttentionSettings settings;
};

/// Where the gradients of the inputs go. They have the dtype that `attention_grad_dtype` gives, and
/// are undefined if they are not wanted. The mask's has size 1 in the dimensions along which the
/// mask was broadcast.
struct AttentionGrads {
  Array query, key, value, mask;
};

/// Turns one block of scores into weights and, in backward, finds the gradient of the scores.
struct AttentionJob {
  AttentionSettings attention;
  std::int64_t first_query;    ///< The block's first query.
  std::int64_t queries, keys;  ///< The sizes of the whole matrix.
  Array mask;                  ///< As in `Attention`.

  // These are [batch, heads, the block's queries, the keys that they see].
  Array scores;   ///< q kᵀ in the widened dtype. It is overwritten.
  Array weights;  ///< Receives the weights after dropout. It may be `scores`.
  /// In backward, the gradient of `weights`, in the widened dtype. It is overwritten with the
  /// gradient of the mask.
  Array weight_grads = {};
  Array score_grads = {};  ///< In backward, receives the gradient of `scores`.

  std::vector<Array*> arrays() { return {&mask, &scores, &weights, &weight_grads, &score_grads}; }
  static std::size_t outputs() { return 4; }
  std::vector<std::int64_t> settings() const {
    std::vector<std::int64_t> all = attention.numbers();
    all.insert(all.end(), {first_query, queries, keys});
    return all;
  }
};

/// Attention in one kernel, or its backward. No array is empty, and the mask gets no gradient.
///
/// The CPU takes float32. A GPU takes bfloat16 without a mask, in rows of at most 64 elements that
/// are whole, aligned multiples of 16 bytes.
struct FusedAttentionJob {
  Attention inputs;
  Array output = {};  ///< It is undefined in backward, and the rest are undefined in forward.
  Array output_grad = {};
  AttentionGrads grads = {};

  std::vector<Array*> arrays() {
    return {&inputs.query, &inputs.key,  &inputs.value, &inputs.mask, &output_grad,
            &output,       &grads.query, &grads.key,    &grads.value};
  }
  static std::size_t outputs() { return 4; }
  std::vector<std::int64_t> settings() const { return inputs.settings.numbers(); }
};

namespace kernels {

/// Writes attention's result to `output`, which is [batch, heads, queries, value width] and may be
/// strided.
void attention(const Attention& inputs, const Array& output);
/// The dtype of the gradients that `attention_backward` writes for these inputs.
DType attention_grad_dtype(const Attention& inputs);
/// Writes the gradients of the inputs, given that of the result.
void attention_backward(const Attention& inputs, const Array& output_grad,
                        const AttentionGrads& grads);

}  // namespace kernels

namespace cpu {

// The CPU's faster versions, for float32 arrays that are not empty. They give the mask no gradient.
void fused_attention(const Attention& inputs, const Array& output);
void fused_attention_backward(const Attention& inputs, const Array& output_grad,
                              const AttentionGrads& grads);

}  // namespace cpu
}  // namespace lockstep::detail
