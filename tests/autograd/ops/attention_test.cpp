// scaled_dot_product_attention, against PyTorch and against its own formula written out.

#include <cmath>
#include <random>

#include <lockstep/core/cpu/simd.hpp>

#include "support/op_table.hpp"
#include "support/support.hpp"

using namespace lockstep;
using test::gap;
using test::here;
using test::In;

namespace {

Tensor attend(In x, const AttentionOptions& options = {}) {
  return scaled_dot_product_attention(x[0], x[1], x[2], options);
}

Tensor attend_with_bias(In x) { return attend(x, {.attn_mask = x[3]}); }

/// Takes the key first, because the table puts its infinities into the first input.
Tensor attend_causally(In x) { return attend({x[1], x[0], x[2]}, {.is_causal = true}); }

Tensor bool_mask(const test::Numbers& numbers, const Shape& shape) {
  return test::variable(numbers, shape) > 0;
}

/// Attention with the whole matrix of scores, for [batch, heads, length, width].
Tensor attend_plainly(In x, const AttentionOptions& options) {
  const auto for_each_query_head = [&](const Tensor& t) {
    const Shape s = t.shape();
    return t.unsqueeze(2).expand({s[0], s[1], x[0].size(1) / s[1], s[2], s[3]}).flatten(1, 2);
  };
  Tensor scores = matmul(x[0], for_each_query_head(x[1]).transpose(2, 3)) / std::sqrt(x[0].size(3));
  if (const Tensor& mask = options.attn_mask; mask.defined())
    scores = mask.dtype() == DType::Bool ? where(mask, scores, -INFINITY) : scores + mask;
  if (options.is_causal) {
    const Tensor keys = here(arange(x[1].size(2)));
    scores = scores.masked_fill(keys > here(arange(x[0].size(2))).unsqueeze(1), -INFINITY);
  }
  return matmul(dropout(softmax(scores, -1), options.dropout_p, true), for_each_query_head(x[2]));
}

struct AttentionCase {
  std::int64_t batch, key_heads, group, queries, keys, width, value_width;
  bool is_causal;
  double dropout_p;
  int mask;  ///< 0 is none, 1 is bool, 2 is added, and 3 needs a gradient as well.
};

/// Compares the op in `dtype` with the plain formula in float64.
void check_against_formula(const AttentionCase& c, DType dtype, double tolerance) {
  INFO(c.queries, " queries, ", c.keys, " keys, width ", c.width, ", mask ", c.mask, ", ", dtype);
  const std::int64_t heads = c.key_heads * c.group;
  const test::Inputs values{randn({c.batch, c.queries, heads, c.width}).transpose(1, 2),
                            randn({c.batch, c.key_heads, c.keys, c.width}),
                            randn({c.batch, c.key_heads, c.value_width, c.keys}).transpose(2, 3),
                            randn({c.batch, 1, c.queries, c.keys})};
  values[3].select(3, 0).fill_(1);  // Every query sees a key.
  const Tensor seed = here(randn({c.batch, heads, c.queries, c.value_width}));
  const auto run = [&](auto function, DType as) {
    test::Inputs x;
    for (const Tensor& value : values) x.push_back(here(value).to(as).detach().requires_grad_());
    const std::vector masks{Tensor(), x[3] > 0, x[3].detach(), x[3]};
    manual_seed(7);
    const Tensor y = function(x, AttentionOptions{.attn_mask = masks[c.mask],
                                                  .dropout_p = c.dropout_p,
                                                  .is_causal = c.is_causal,
                                                  .enable_gqa = true});
    y.backward(seed);
    test::Inputs results{y.detach(), x[0].grad(), x[1].grad(), x[2].grad()};
    if (c.mask == 3) results.push_back(x[3].grad());
    return results;
  };
  const test::Inputs found = run(attend, dtype);
  const test::Inputs expected = run(attend_plainly, DType::Float64);
  for (std::size_t i = 0; i < found.size(); ++i) {
    INFO("result ", i);
    CHECK(gap(found[i].to(DType::Float64), expected[i]) <=
          tolerance * (1 + expected[i].abs().max().item()));
  }
}

}  // namespace

TEST_CASE("attention agrees with PyTorch") {
  test::check_op_table(
      "attention",
      {{"plain", [](In x) { return attend(x); }},
       {"matrices", [](In x) { return attend(x, {.scale = 0.3}); }},
       {"causal", attend_causally},
       {"causal_tall", attend_causally},
       {"bool_mask",
        [](In x) {
          return attend(x, {.attn_mask = bool_mask({1, 0, 1, 1, 0, 1, 1, 0}, {2, 1, 1, 4})});
        }},
       {"masked_row", [](In x) { return attend(x, {.attn_mask = bool_mask({1, 0, 1}, {3, 1})}); }},
       {"bias", attend_with_bias},
       {"bias_of_keys", attend_with_bias},
       {"grouped", [](In x) { return attend(x, {.enable_gqa = true}); }},
       {"broadcast", attend_with_bias},
       {"no_rows", [](In x) { return attend(x); }},
       {"no_keys", [](In x) { return attend({x[1], x[0], x[2]}); }}},
      "the backward of scaled_dot_product_attention cannot be differentiated again");
}

TEST_CASE("attention over several blocks of queries follows the formula, with dropout's mask") {
  manual_seed(1);
  check_against_formula({1, 1, 2, 131, 5, 2, 3, true, 0.25, 3}, DType::Float64, 1e-13);
  check_against_formula({1, 1, 1, 130, 131, 2, 1, true, 0.25, 1}, DType::Float32, 3e-6);
  check_against_formula({2, 2, 2, 3, 35, 4, 3, false, 0.5, 2}, DType::BFloat16, 0.03);
}

TEST_CASE("attention follows the formula on random shapes") {
  std::mt19937 random(1);
  const auto up_to = [&](std::int64_t most) { return 1 + std::int64_t(random() % most); };
  // The larger sizes reach every kind of tile in the CPU's kernel, for each instruction set.
  const detail::cpu::Isa usual = detail::cpu::active_isa();
  const bool is_cpu = test::device().is_cpu();
  const std::int64_t most = is_cpu ? 150 : 9;
  for (int i = 0; i < (is_cpu ? 24 : 4); ++i) {
    manual_seed(i);
    detail::cpu::use_isa(static_cast<detail::cpu::Isa>(i % 3));
    check_against_formula({up_to(2), up_to(2), up_to(2), up_to(most), up_to(most), up_to(most),
                           up_to(most), up_to(2) == 1, up_to(2) == 1 ? 0.2 : 0, i % 4},
                          DType::Float32, 3e-6);
  }
  detail::cpu::use_isa(usual);
}

TEST_CASE("attention on the CPU gives the same bits for any number of threads") {
  const int usual = get_num_threads();
  const auto results = [](int threads) {
    set_num_threads(threads);
    manual_seed(5);
    const Tensor q = randn({2, 6, 100, 16}).requires_grad_();
    const Tensor kv = randn({2, 2, 100, 16}).requires_grad_();
    const Tensor y = attend({q, kv, kv}, {.dropout_p = 0.1, .enable_gqa = true});
    y.backward(y.detach());
    return cat({y, q.grad(), kv.grad()}, 1);
  };
  CHECK(gap(results(1), results(5)) == 0);
  set_num_threads(usual);
}

TEST_CASE("attention's gradient with dropout passes a finite-difference check") {
  manual_seed(2);
  test::Inputs inputs;
  for (int i = 0; i < 4; ++i)
    inputs.push_back(here(randn({2, 3, 3}, {.dtype = DType::Float64})).requires_grad_());
  const auto loss = [](In x) {
    manual_seed(3);
    return attend(x, {.attn_mask = x[3], .dropout_p = 0.4, .is_causal = true}).sin().sum();
  };
  CHECK(gradcheck(loss, inputs, {.atol = 7e-8, .rtol = 7e-8}));
}

TEST_CASE("attention's memory grows in proportion to the length") {
  // This runs on the CPU, where float64 takes the same path as on a GPU.
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    const auto bytes = [&](std::int64_t length) {
      const Tensor x = randn({1, 1, length, 4}, {.dtype = dtype}).requires_grad_();
      const std::int64_t before = memory_stats().allocated_bytes;
      reset_peak_memory_stats();
      const Tensor y = attend({x, x, x}, {.dropout_p = 0.1, .is_causal = true});
      CHECK(memory_stats().allocated_bytes - before ==
            y.numel() * (dtype == DType::Float32 ? 4 : 8));
      y.sum().backward();
      return memory_stats().peak_allocated_bytes - before;
    };
    CHECK(bytes(1024) <= 4 * bytes(256));
  }
}

TEST_CASE("attention's heads can be joined without a copy, and autocast gives bfloat16") {
  const Tensor fused = here(randn({2, 3, 3, 2, 4})).requires_grad_();
  const Tensor qkv = fused.permute({2, 0, 3, 1, 4});
  const Tensor y = attend({qkv[0], qkv[1], qkv[2]});
  CHECK(y.transpose(1, 2).is_contiguous());

  const AutocastGuard autocast;
  const Tensor narrow = attend({qkv[0], qkv[1], qkv[2]}, {.attn_mask = here(zeros({3}))});
  CHECK(narrow.dtype() == DType::BFloat16);
  CHECK(gap(narrow.to(DType::Float32), y) <= 0.03);
  narrow.sum().backward();
  CHECK(fused.grad().dtype() == DType::Float32);
}

TEST_CASE("attention gives a gradient to only the inputs that need one") {
  manual_seed(4);
  test::Inputs all;
  for (int i = 0; i < 3; ++i) all.push_back(here(randn({2, 3, 2})).requires_grad_());
  attend(all).square().sum().backward();
  for (int i = 0; i < 3; ++i) {
    const test::Inputs x{all[0].detach(), all[1].detach(), all[2].detach()};
    x[i].requires_grad_();
    attend(x).square().sum().backward();
    CHECK(gap(x[i].grad(), all[i].grad()) == 0);
  }
}

TEST_CASE("attention rejects bad input") {
  const auto x = [](const Shape& shape) { return here(ones(shape)); };
  const Tensor q = x({4, 3, 2});
  CHECK_ERROR(attend({x({2}), q, q}), "[scaled_dot_product_attention] the query has shape [2]");
  CHECK_ERROR(attend({q, x({4, 3, 1}), q}), "one width");
  CHECK_ERROR(attend({q, q, x({4, 2, 2})}), "one length");
  CHECK_ERROR(attend({q, q, x({2, 3, 2})}), "the same number of heads");
  CHECK_ERROR(attend({q, x({2, 3, 2}), x({2, 3, 2})}), "only with enable_gqa");
  CHECK_ERROR(attend({q, x({3, 3, 2}), x({3, 3, 2})}, {.enable_gqa = true}), "must divide");
  CHECK_ERROR(attend({x({2, 4, 3, 2}), x({3, 4, 3, 2}), q}), "[scaled_dot_product_attention]");
  CHECK_ERROR(attend({q, q, q.to(DType::Float64)}), "one floating-point dtype");
  CHECK_ERROR(attend({q, q, Tensor()}), "undefined");
  CHECK_ERROR(attend({q, q, q}, {.attn_mask = x({2, 3})}), "broadcast to the scores' [4, 3, 3]");
  CHECK_ERROR(attend({q, q, q}, {.attn_mask = x({3}).to(DType::Int64)}), "it must be bool");
  CHECK_ERROR(attend({q, q, q}, {.dropout_p = 1.5}), "dropout_p is 1.5");
}
