// Checks that the tuned kernels are the ones that run, by the launches and bytes that ops cost.

#include <lockstep/autograd/ops.hpp>

#include "gpu/variable.hpp"
#include "simulator.hpp"
#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

sim::Traffic total_traffic(const std::function<void()>& work) {
  sim::Traffic total;
  for (const auto& [name, traffic] : sim::traffic_of(work)) total += traffic;
  return total;
}

}  // namespace

TEST_CASE("casts, transposes and ops on mixed dtypes request each byte once") {
  const Tensor x = here(randn({64, 96}));
  const Tensor half = x.to(DType::BFloat16);
  const auto check_once = [&](int bytes_each, const std::function<void()>& work) {
    const sim::Traffic traffic = total_traffic(work);
    CHECK(traffic.launches == 1);
    CHECK(traffic.requested == bytes_each * x.numel());
  };
  check_once(6, [&] { x.to(DType::BFloat16); });
  check_once(8, [&] { x.transpose(0, 1).contiguous(); });
  check_once(10, [&] { x + half; });
  check_once(6, [&] { half / half; });
  check_once(4, [&] { half * 0.1; });
}

TEST_CASE("cross-entropy makes no float32 copy of bfloat16 logits") {
  const Tensor logits = here(randn({8, 2048})).to(DType::BFloat16).requires_grad_();
  const Tensor labels = here(arange(8));
  const sim::Traffic traffic = total_traffic([&] { cross_entropy(logits, labels).backward(); });
  // Forward reads 2 bytes of each logit and saves 4. Backward reads those 4 and writes 2.
  CHECK(traffic.moved / logits.numel() == 12);
}

TEST_CASE("an embedding's backward does not scan all the indices for each row") {
  const Tensor table = here(zeros({4096, 4})).requires_grad_();
  const Tensor rows = embedding(here(arange(4096)), table);
  const auto kernels = sim::traffic_of([&] { rows.backward(ones_like(rows)); });
  CHECK(kernels.contains("add_runs_kernel<float, 4>"));
  CHECK_FALSE(kernels.contains("scatter_add_kernel<float>"));
}

TEST_CASE("a layer with a bias and ReLU is one launch") {
  const Tensor x = here(randn({8, 8}));
  const Tensor bias = x[0].clone();
  const auto layer = [&] { detail::linear_relu(x, x, bias); };
  layer();
  CHECK(total_traffic(layer).launches == 1);
  const ScopedVariable off("LOCKSTEP_NO_CUBLASLT", "1");
  CHECK(total_traffic(layer).launches == 2);
}

TEST_CASE("fused attention moves no scores") {
  const Tensor x = here(randn({1, 1, 64, 32})).to(DType::BFloat16);
  const auto attend = [&] { scaled_dot_product_attention(x, x, x); };
  CHECK(total_traffic(attend).moved == 2 * 2 * x.numel());
  const ScopedVariable off("LOCKSTEP_NO_FUSED_ATTENTION", "1");
  CHECK(total_traffic(attend).moved > 8 * 64 * 64);
}
