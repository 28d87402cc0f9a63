#include <array>
#include <cmath>

#include <lockstep/autograd/attention.hpp>
#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/graph.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/nn/attention.hpp>
#include <lockstep/nn/init.hpp>
#include <lockstep/nn/layer_call.hpp>

namespace lockstep::nn {

using namespace detail;

namespace {

constexpr const char* kMultihead = "MultiheadAttention";

/// Returns the options with `kdim` and `vdim` filled in.
MultiheadAttentionOptions complete_attention_options(std::int64_t embed_dim, std::int64_t num_heads,
                                                     MultiheadAttentionOptions options) {
  if (embed_dim < 1 || num_heads < 1 || embed_dim % num_heads != 0) {
    fail(
        "[{}] embed_dim is {} and num_heads {}; the first must be a positive multiple of the "
        "second",
        kMultihead, embed_dim, num_heads);
  }
  options.kdim = options.kdim.value_or(embed_dim);
  options.vdim = options.vdim.value_or(embed_dim);
  if (options.kdim < 1 || options.vdim < 1)
    fail("[{}] kdim is {} and vdim {}; both must be positive", kMultihead, *options.kdim,
         *options.vdim);
  if (!(options.dropout >= 0 && options.dropout <= 1))
    fail("[{}] dropout is {}; it must lie in [0, 1]", kMultihead, options.dropout);
  if (!is_floating_point(options.dtype))
    fail("[{}] needs a floating-point dtype, not {}", kMultihead, options.dtype);
  return options;
}

void require_layer_mask(const char* name, const Tensor& mask, bool fits,
                        const std::string& wanted) {
  if (mask.dtype() != DType::Bool && !is_floating_point(mask.dtype()))
    fail("[{}] {} is {}; it must be bool or floating-point", kMultihead, name, mask.dtype());
  if (!fits) fail("[{}] {} has shape {}; it must be {}", kMultihead, name, mask.shape(), wanted);
}

/// Returns one mask that applies both `a` and `b`. In all three, true lets the query see the key.
Tensor apply_both_masks(const Tensor& a, const Tensor& b) {
  if (!a.defined() || !b.defined()) return a.defined() ? a : b;
  if (a.dtype() == DType::Bool) return b.dtype() == DType::Bool ? a & b : where(a, b, -INFINITY);
  return b.dtype() == DType::Bool ? where(b, a, -INFINITY) : a + b;
}

}  // namespace

MultiheadAttention::MultiheadAttention(std::int64_t embed_dim, std::int64_t num_heads,
                                       const MultiheadAttentionOptions& options)
    : options_(complete_attention_options(embed_dim, num_heads, options)),
      embed_dim_(embed_dim),
      num_heads_(num_heads),
      out_proj(add_module(
          "out_proj", Linear(embed_dim, embed_dim, {options.bias, options.device, options.dtype}))),
      in_proj_weight(add_projection(options_.kdim == embed_dim && options_.vdim == embed_dim,
                                    "in_proj_weight", {3 * embed_dim, embed_dim})),
      q_proj_weight(
          add_projection(!in_proj_weight.defined(), "q_proj_weight", {embed_dim, embed_dim})),
      k_proj_weight(
          add_projection(!in_proj_weight.defined(), "k_proj_weight", {embed_dim, *options_.kdim})),
      v_proj_weight(
          add_projection(!in_proj_weight.defined(), "v_proj_weight", {embed_dim, *options_.vdim})),
      in_proj_bias(options.bias
                       ? add_parameter("in_proj_bias",
                                       zeros({3 * embed_dim}, {options.dtype, options.device}))
                       : Tensor()) {
  if (options.bias) init::zeros_(out_proj.bias);
}

Tensor MultiheadAttention::add_projection(bool wanted, const char* name, const Shape& shape) {
  if (!wanted) return {};
  const Tensor weight = zeros(shape, {options_.dtype, options_.device});
  init::xavier_uniform_(weight);
  return add_parameter(name, weight);
}

void MultiheadAttention::require_inputs(const Tensor& query, const Tensor& key) const {
  const Shape& q = array_of(kMultihead, query).shape();
  const Shape& k = array_of(kMultihead, key).shape();
  const std::size_t batch = options_.batch_first ? 0 : 1;
  const bool fits =
      q.size() == k.size() && (q.size() == 2 || (q.size() == 3 && q[batch] == k[batch]));
  if (fits && query.size(-1) == embed_dim_ && key.size(-1) == options_.kdim) return;
  fail(
      "[{}] the query has shape {} and the key {}; they must be [{}, {}] and [{}, {}], with the "
      "same batch or both without one",
      kMultihead, q, k, options_.batch_first ? "batch, queries" : "queries, batch", embed_dim_,
      options_.batch_first ? "batch, keys" : "keys, batch", *options_.kdim);
}

std::vector<Tensor> MultiheadAttention::project(const Tensor& input, std::int64_t first,
                                                std::int64_t count) const {
  const auto rows_of_stack = [&](const Tensor& stack) {
    if (!stack.defined() || count == 3) return stack;
    return stack.slice(0, first * embed_dim_, (first + count) * embed_dim_);
  };
  const Tensor weight = in_proj_weight.defined()
                            ? rows_of_stack(in_proj_weight)
                            : std::array{q_proj_weight, k_proj_weight, v_proj_weight}.at(first);
  Shape shape = remove_dim(input.shape(), input.dim() - 1);
  for (const std::int64_t size : {count, num_heads_, embed_dim_ / num_heads_})
    shape.push_back(size);
  const Tensor projected = linear(input, weight, rows_of_stack(in_proj_bias)).view(shape);
  const bool is_length_first = input.dim() == 3 && !options_.batch_first;
  std::vector<Tensor> results;
  for (std::int64_t i = 0; i < count; ++i) {
    const Tensor heads = count == 1 ? projected.squeeze(-3) : projected.select(-3, i);
    // The batch goes first, because that is where dropout looks for the samples.
    results.push_back(is_length_first ? heads.permute({1, 2, 0, 3}) : heads.transpose(-3, -2));
  }
  return results;
}

Tensor MultiheadAttention::joined_mask(const AttentionMasks& masks, const Tensor& query,
                                       const Tensor& key) const {
  const bool has_batch = query.dim() == 4;
  const std::int64_t batch = has_batch ? query.size(0) : 1;
  const std::int64_t queries = query.size(-2);
  const std::int64_t keys = key.size(-2);
  const auto inverted = [](const Tensor& mask) {
    return mask.dtype() == DType::Bool ? ~mask : mask;
  };

  Tensor padding = masks.key_padding_mask;
  if (padding.defined()) {
    const Shape wanted = has_batch ? Shape{batch, keys} : Shape{keys};
    require_layer_mask("key_padding_mask", padding, padding.shape() == wanted, to_string(wanted));
    padding = inverted(has_batch ? padding.reshape({batch, 1, 1, keys}) : padding);
  }
  Tensor pairs = masks.attn_mask;
  if (pairs.defined()) {
    const Shape shared{queries, keys};
    const Shape by_head{batch * num_heads_, queries, keys};
    require_layer_mask("attn_mask", pairs, pairs.shape() == shared || pairs.shape() == by_head,
                       message("{} or {}", shared, by_head));
    if (has_batch && pairs.dim() == 3) pairs = pairs.reshape({batch, num_heads_, queries, keys});
    pairs = inverted(pairs);
  }
  return apply_both_masks(padding, pairs);
}

Tensor MultiheadAttention::forward(const Tensor& query, const Tensor& key, const Tensor& value,
                                   const AttentionMasks& masks) {
  require_inputs(query, key);
  Shape wanted = key.shape();
  wanted[key.dim() - 1] = *options_.vdim;
  if (array_of(kMultihead, value).shape() != wanted)
    fail("[{}] the value has shape {}, but the key needs {}", kMultihead, value.shape(), wanted);

  // Inputs that are the same tensor share one matrix product.
  const std::array inputs{query, key, value};
  std::vector<Tensor> heads;
  for (std::int64_t first = 0, count = 1; first < 3; first += count, count = 1) {
    while (in_proj_weight.defined() && first + count < 3 &&
           inputs[first + count].is_same(inputs[first]))
      ++count;
    for (const Tensor& projected : project(inputs[first], first, count)) heads.push_back(projected);
  }
  const Tensor attended =
      scaled_dot_product_attention(heads[0], heads[1], heads[2],
                                   {.attn_mask = joined_mask(masks, heads[0], heads[1]),
                                    .dropout_p = is_training() ? options_.dropout : 0,
                                    .is_causal = masks.is_causal});
  const bool is_length_first = query.dim() == 3 && !options_.batch_first;
  return out_proj(
      (is_length_first ? attended.permute({2, 0, 1, 3}) : attended.transpose(-3, -2)).flatten(-2));
}

Tensor MultiheadAttention::operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                                      const AttentionMasks& masks) {
  return call_layer(*this, [&] { return forward(query, key, value, masks); });
}

Tensor MultiheadAttention::attention_weights(const Tensor& query, const Tensor& key,
                                             const AttentionMasks& masks) const {
  require_inputs(query, key);
  const Tensor q = project(query, 0, 1)[0];
  const Tensor k = project(key, 1, 1)[0];
  Tensor allowed = joined_mask(masks, q, k);
  if (masks.is_causal)
    allowed = apply_both_masks(allowed,
                               ones({q.size(-2), k.size(-2)}, {.device = q.device()}).tril() > 0);
  const Tensor scores = matmul(q, k.transpose(-2, -1)) / std::sqrt(q.size(-1));
  return softmax(apply_both_masks(scores, allowed), -1);
}

}  // namespace lockstep::nn
