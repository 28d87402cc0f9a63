// Compares the fused attention kernels with attention by batched products.

#include <cmath>
#include <cstdlib>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

struct FusedCase {
  std::int64_t batch, key_heads, group, queries, keys, width, value_width;
  bool is_causal;
  double dropout_p;
};

/// The queries and keys are strided, and the values are not aligned.
std::vector<Tensor> fused_case_inputs(const FusedCase& c) {
  const auto draw = [](const Shape& shape) { return here(randn(shape)).to(DType::BFloat16); };
  return {draw({c.batch, c.queries, c.key_heads * c.group, c.width}).transpose(1, 2),
          draw({c.batch, c.key_heads, c.keys, 2 * c.width}).slice(3, c.width),
          draw({c.batch, c.key_heads, c.keys, c.value_width + 1}).slice(3, 1),
          draw({c.batch, c.key_heads * c.group, c.queries, c.value_width})};
}

/// Returns the output and the three gradients. Only bfloat16 is fused.
std::vector<Tensor> attend_in(DType dtype, const FusedCase& c, std::vector<Tensor> x) {
  for (Tensor& input : x) input = input.to(dtype).detach().requires_grad_();
  manual_seed(5);
  const Tensor y = scaled_dot_product_attention(
      x[0], x[1], x[2], {.dropout_p = c.dropout_p, .is_causal = c.is_causal, .enable_gqa = true});
  y.backward(x[3].detach());
  return {y.detach(), x[0].grad(), x[1].grad(), x[2].grad()};
}

}  // namespace

TEST_CASE("fused attention agrees with attention by products, and repeats its bits") {
  std::vector<FusedCase> cases{{1, 1, 1, 150, 150, 64, 64, true, 0},
                               {2, 2, 2, 5, 9, 32, 40, false, 0.25},
                               {1, 1, 1, 70, 131, 56, 32, true, 0.25},
                               {1, 1, 1, 131, 3, 32, 32, true, 0},
                               {1, 1, 1, 1, 200, 64, 64, false, 0}};
  if (std::getenv("LOCKSTEP_TEST_LARGE") != nullptr)
    cases.insert(cases.end(), {{2, 12, 1, 1024, 1024, 64, 64, true, 0},
                               {40, 6, 2, 700, 333, 48, 64, false, 0},
                               {2, 12, 1, 1024, 1024, 64, 64, true, 0.1}});
  manual_seed(1);
  for (const FusedCase& c : cases) {
    const std::vector<Tensor> inputs = fused_case_inputs(c);
    const std::vector<Tensor> fused = attend_in(DType::BFloat16, c, inputs);
    const std::vector<Tensor> exact = attend_in(DType::Float32, c, inputs);
    for (std::size_t i = 0; i < fused.size(); ++i) {
      INFO(c.queries, " queries, ", c.keys, " keys, result ", i);
      // The weights and the result are each rounded to 8 bits.
      CHECK(gap(fused[i], exact[i]) <= 0x1p-7 * exact[i].abs().max().item());
    }
  }
  const std::vector<Tensor> inputs = fused_case_inputs(cases.back());
  CHECK(gap(attend_in(DType::BFloat16, cases.back(), inputs)[2],
            attend_in(DType::BFloat16, cases.back(), inputs)[2]) == 0);
}

TEST_CASE(
    "fused attention takes huge scores, passes a NaN on, and gives only the wanted gradients") {
  const FusedCase c{1, 1, 1, 3, 70, 32, 32, false, 0};
  const std::vector<Tensor> x = fused_case_inputs(c);
  const Tensor winners =
      matmul(x[0].to(DType::Float32), x[1].to(DType::Float32).transpose(2, 3)).argmax(3);
  CHECK(gap(scaled_dot_product_attention(x[0] * 0x1p60, x[1], x[2]),
            x[2].index_select(2, winners.flatten())) == 0);

  const std::vector<Tensor> all = attend_in(DType::BFloat16, c, x);
  for (std::size_t i = 0; i < 3; ++i) {
    std::vector<Tensor> some = x;
    some[i] = x[i].detach().requires_grad_();
    scaled_dot_product_attention(some[0], some[1], some[2]).backward(x[3]);
    CHECK(gap(some[i].grad(), all[i + 1]) == 0);
  }

  x[0].select(2, 1).fill_(NAN);
  CHECK(values(isnan(scaled_dot_product_attention(x[0], x[1], x[2])).sum(3)) == Numbers{0, 32, 0});
}

TEST_CASE("a replay of fused attention has a new dropout mask") {
  on_ranks(1, [](dist::ProcessGroup& world) {
    const std::vector<Tensor> x = fused_case_inputs({1, 1, 1, 4, 9, 32, 32, false, 0});
    const auto results = [&](bool as_graph) {
      manual_seed(2);
      const Tensor key = x[1].clone().requires_grad_();
      key.set_grad(zeros_like(key));
      dist::StepGraph step(
          world,
          [&] { scaled_dot_product_attention(x[0], key, x[2], {.dropout_p = 0.5}).backward(x[3]); },
          {.enabled = as_graph});
      for (int i = 0; i < 7; ++i) step();
      CHECK((step.replays() > 0) == as_graph);
      return key.grad();
    };
    CHECK(gap(results(true), results(false)) == 0);
  });
}
