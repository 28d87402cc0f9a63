// Turns the kernels of core/kernels/attention.hpp into a differentiable op.

#include <array>
#include <cmath>
#include <numeric>

#include <lockstep/autograd/attention.hpp>
#include <lockstep/autograd/autocast.hpp>
#include <lockstep/autograd/masked_rows.hpp>
#include <lockstep/autograd/record.hpp>
#include <lockstep/core/kernels/attention.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep {

using namespace detail;

namespace {

constexpr const char* kAttention = "scaled_dot_product_attention";

/// The positions of the op's inputs.
enum AttentionInput : std::uint8_t { kQueryInput, kKeyInput, kValueInput, kMaskInput };
using AttentionInputs = std::array<const Tensor*, 4>;

/// Returns a size, counting the last dimension as 1. A dimension that is missing has size 1.
std::int64_t size_from_end(const Shape& shape, std::size_t back) {
  return back <= shape.size() ? shape[shape.size() - back] : 1;
}

/// Returns the dimensions that come before the heads.
Shape before_heads(const Shape& shape) {
  return std::vector(shape.begin(), shape.end() - std::min<std::size_t>(shape.size(), 3));
}

/// The sizes that the inputs broadcast to. The kernels take exactly four dimensions, so the batch's
/// dimensions are joined for them.
struct AttentionShapes {
  /// Returns [batch..., head_count, rows, columns]. If no input has heads, it has none either.
  Shape with(std::int64_t head_count, std::int64_t rows, std::int64_t columns) const {
    Shape shape = batch;
    if (has_heads) shape.push_back(head_count);
    shape.push_back(rows);
    shape.push_back(columns);
    return shape;
  }
  Shape like(const Array& x, std::int64_t head_count) const {
    return with(head_count, size_from_end(x.shape(), 2), size_from_end(x.shape(), 1));
  }
  Array joined(const Array& x, std::int64_t head_count) const {
    return kernels::reshape(
        x.expand(like(x, head_count)),
        {product(batch), head_count, size_from_end(x.shape(), 2), size_from_end(x.shape(), 1)});
  }
  /// Like `joined`, but a mask that all samples share keeps a size of 1 there.
  Array joined_mask(const Array& mask) const {
    const Shape& shape = mask.shape();
    if (product(before_heads(shape)) != 1) return joined(mask, size_from_end(shape, 3));
    return kernels::reshape(
        mask, {1, size_from_end(shape, 3), size_from_end(shape, 2), size_from_end(shape, 1)});
  }

  Shape batch;
  bool has_heads;
  std::int64_t heads, key_heads;
};

AttentionShapes attention_shapes(const Shape& q, const Shape& k, const Shape& v, bool enable_gqa) {
  const auto refuse = [&](const char* rule) {
    fail("[{}] the query has shape {}, the key {} and the value {}; {}", kAttention, q, k, v, rule);
  };
  if (std::min({q.size(), k.size(), v.size()}) < 2) refuse("each must be [..., length, width]");
  if (size_from_end(q, 1) != size_from_end(k, 1)) refuse("the query and key must have one width");
  if (size_from_end(k, 2) != size_from_end(v, 2)) refuse("the key and value must have one length");

  const std::int64_t query_heads = size_from_end(q, 3);
  const std::int64_t value_heads = size_from_end(v, 3);
  const std::int64_t key_heads = size_from_end(k, 3) == 1 ? value_heads : size_from_end(k, 3);
  if (value_heads != 1 && value_heads != key_heads)
    refuse("the key and value must have the same number of heads");
  if (query_heads != key_heads && query_heads != 1 && key_heads != 1) {
    if (!enable_gqa) refuse("their numbers of heads may differ only with enable_gqa");
    if (key_heads == 0 || query_heads % key_heads != 0)
      refuse("the key's number of heads must divide the query's");
  }
  const Shape batch = broadcast_shapes(kAttention, before_heads(q), before_heads(k));
  return {broadcast_shapes(kAttention, batch, before_heads(v)),
          std::max({q.size(), k.size(), v.size()}) > 2, query_heads == 1 ? key_heads : query_heads,
          key_heads};
}

/// Returns the elements in the dtype that attention computes in. Autocast makes float32 bfloat16.
Array attention_operand(const Tensor& x) {
  const Array& array = array_of(kAttention, x);
  const bool narrows = is_autocast_enabled() && array.dtype() == DType::Float32;
  return narrows ? kernels::to(array, DType::BFloat16) : array;
}

void require_attention_mask(const Array& mask, const Array& query, const Shape& scores) {
  kernels::require_same_device(kAttention, query, mask);
  if (mask.dtype() != DType::Bool && !is_floating_point(mask.dtype())) {
    fail("[{}] attn_mask is {}; it must be bool, or floating-point to be added to the scores",
         kAttention, mask.dtype());
  }
  if (!broadcasts_to(mask.shape(), scores)) {
    fail("[{}] attn_mask has shape {}, which does not broadcast to the scores' {}", kAttention,
         mask.shape(), scores);
  }
}

/// Returns the placement of the result, which has `dims` dimensions, if the inputs are split.
std::optional<Placement> attention_split(const AttentionInputs& inputs, std::size_t dims) {
  std::optional<Placement> split;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Placement* placement = placement_of(*inputs[i]);
    if (!has_split_dim(placement)) continue;
    const std::size_t back = inputs[i]->dim() - placement->dim;
    const bool is_summed =
        back == 1 ? i != kValueInput : back == 2 && (i == kKeyInput || i == kValueInput);
    if (is_summed && placement->is_part) continue;
    if (is_summed) {
      fail(
          "[{}] dimension {} of an input of shape {} is split over the ranks, but attention sums "
          "over it; give each rank whole heads, or use gather_output",
          kAttention, placement->dim, inputs[i]->shape());
    }
    if (split) continue;
    split = *placement;
    split->dim = dims - back;
  }
  return split;
}

/// Takes the mask that `dropout` would give the weights if one rank had all of them.
void add_attention_dropout(AttentionSettings& settings, double p, Shape weights,
                           const std::optional<Placement>& split) {
  if (split && split->dim + 1 < weights.size()) {
    const std::int64_t rows = std::accumulate(weights.begin() + split->dim + 1, weights.end() - 1,
                                              std::int64_t{1}, std::multiplies());
    const auto [first, length, whole] = split->own;
    settings.own_rows = {first * rows, length * rows, whole * rows};
    weights[split->dim] = whole;
  }
  settings.has_dropout = true;
  settings.dropout = {DropoutMask::next(product(weights), weights[0], p)};
}

Attention kernel_inputs(const AttentionShapes& shapes, const AttentionSettings& settings,
                        const Array& q, const Array& k, const Array& v, const Array& mask) {
  Attention inputs{shapes.joined(q, shapes.heads),
                   shapes.joined(k, shapes.key_heads),
                   shapes.joined(v, shapes.key_heads),
                   {},
                   settings};
  if (!mask.defined()) return inputs;
  Array rows = shapes.joined_mask(mask);
  if (rows.dtype() != DType::Bool) rows = kernels::to(rows, widened(q.dtype()));
  rows = rows.expand({rows.size(0), rows.size(1), rows.size(2), inputs.keys()});
  if (rows.strides()[3] != 1) rows = kernels::clone(rows);
  inputs.mask = rows.expand({product(shapes.batch), shapes.heads, inputs.queries(), inputs.keys()});
  return inputs;
}

/// Returns an array whose samples, heads and rows lie in memory in the same order as those of
/// `model`. The transpose that made `model` can then be undone without a copy.
Array empty_in_order_of(const Array& model, const Shape& shape, DType dtype) {
  if (shape.size() != 4 || model.dim() != 4 || model.layout().repeats_elements())
    return Array::empty(shape, dtype, model.device());
  std::array<std::size_t, 4> order{0, 1, 2, 3};
  std::stable_sort(order.begin(), order.end() - 1,
                   [&](auto a, auto b) { return model.strides()[a] > model.strides()[b]; });
  Shape stored = shape;
  Dims back = shape;
  for (std::size_t d = 0; d < order.size(); ++d) {
    stored[d] = shape[order[d]];
    back[order[d]] = static_cast<std::int64_t>(d);
  }
  return Array::empty(stored, dtype, model.device()).permute(back);
}

void attention_rule(BackwardStep& step, const AttentionShapes& shapes,
                    const AttentionSettings& settings) {
  const std::array saved{step.saved(0), step.saved(1), step.saved(2), step.saved(3)};
  std::array<Array, 4> in;
  for (std::size_t i = 0; i < in.size(); ++i)
    in[i] = saved[i].defined() ? array_of(kAttention, saved[i]) : Array{};
  const Attention inputs = kernel_inputs(shapes, settings, in[0], in[1], in[2], in[3]);
  const DType dtype = kernels::attention_grad_dtype(inputs);

  // These have the shapes that the inputs were broadcast to, and `give` sums them.
  std::array<Array, 4> grads;
  std::array<Array, 4> joined;
  for (const std::size_t i : {kQueryInput, kKeyInput, kValueInput}) {
    if (!step.wants(i)) continue;
    const std::int64_t heads = i == kQueryInput ? shapes.heads : shapes.key_heads;
    grads[i] = empty_in_order_of(in[i], shapes.like(in[i], heads), dtype);
    joined[i] = shapes.joined(grads[i], heads);
  }
  if (const Array& mask = in[kMaskInput]; step.wants(kMaskInput)) {
    const bool is_shared = product(before_heads(mask.shape())) == 1;
    grads[kMaskInput] =
        Array::empty(is_shared ? mask.shape() : shapes.like(mask, size_from_end(mask.shape(), 3)),
                     dtype, mask.device());
    joined[kMaskInput] = shapes.joined_mask(grads[kMaskInput]);
  }
  kernels::attention_backward(inputs,
                              shapes.joined(array_of(kAttention, step.grad()), shapes.heads),
                              {joined[0], joined[1], joined[2], joined[3]});
  joined = {};
  for (std::size_t i = 0; i < grads.size(); ++i) {
    if (!step.wants(i)) continue;
    step.give_without_derivative(i, wrap(std::move(grads[i])),
                                 "write it with matmul and softmax instead");
  }
}

}  // namespace

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  const Array q = attention_operand(query);
  const Array k = attention_operand(key);
  const Array v = attention_operand(value);
  kernels::require_same_device(kAttention, q, k);
  kernels::require_same_device(kAttention, q, v);
  if (!is_floating_point(q.dtype()) || k.dtype() != q.dtype() || v.dtype() != q.dtype()) {
    fail("[{}] the query is {}, the key {} and the value {}; give them one floating-point dtype",
         kAttention, query.dtype(), key.dtype(), value.dtype());
  }
  if (!(options.dropout_p >= 0 && options.dropout_p <= 1))
    fail("[{}] dropout_p is {}; it must lie in [0, 1]", kAttention, options.dropout_p);
  const AttentionShapes shapes =
      attention_shapes(q.shape(), k.shape(), v.shape(), options.enable_gqa);
  const Shape scores = shapes.with(shapes.heads, query.size(-2), key.size(-2));
  const Array mask =
      options.attn_mask.defined() ? array_of(kAttention, options.attn_mask) : Array{};
  if (mask.defined()) require_attention_mask(mask, q, scores);

  const AttentionInputs inputs{&query, &key, &value, &options.attn_mask};
  const std::optional<Placement> split = attention_split(inputs, scores.size());
  AttentionSettings settings{
      .scale = options.scale.value_or(1 / std::sqrt(std::max<std::int64_t>(query.size(-1), 1))),
      .is_causal = options.is_causal};
  if (options.dropout_p > 0) {
    require_unmasked_rows(kAttention, query);
    add_attention_dropout(settings, options.dropout_p, scores, split);
  }

  const Array output =
      empty_in_order_of(q, shapes.with(shapes.heads, query.size(-2), value.size(-1)), q.dtype());
  kernels::attention(kernel_inputs(shapes, settings, q, k, v, mask),
                     shapes.joined(output, shapes.heads));
  Tensor result = record(kAttention, output, {&query, &key, &value, &options.attn_mask},
                         {save_input(kQueryInput, q), save_input(kKeyInput, k),
                          save_input(kValueInput, v), save_input(kMaskInput, mask)},
                         [=](BackwardStep& step) { attention_rule(step, shapes, settings); });
  // `record` has already placed a result that comes from a partial or local input.
  const bool are_slices = std::ranges::all_of(inputs, [](const Tensor* input) {
    return placement_of(*input) == nullptr || has_split_dim(placement_of(*input));
  });
  return split && are_slices ? with_placement(std::move(result), &*split) : result;
}

}  // namespace lockstep
