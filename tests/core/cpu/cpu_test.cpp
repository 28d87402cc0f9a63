// Checks that the CPU's results do not depend on the instruction set or the number of threads.

#include <lockstep/core/cpu/simd.hpp>

#include "core/kernels/all_kernels.hpp"

using namespace lockstep;
using namespace test;

namespace {

StateDict run_cpu_kernels() {
  StateDict results = run_kernels(Device::cpu());
  const Tensor x = (randn({301, 517}) * 8).requires_grad_();
  const Tensor elementwise = gelu(x) + tanh(x) + sigmoid(x) + log(abs(x)) + exp(-x * x);
  const Tensor rows = softmax(x, 1) + log_softmax(x, 1) + layer_norm(x, {517});
  (elementwise * rows).sum().backward();
  results.insert("curves", elementwise);
  results.insert("normalized", rows);
  results.insert("their gradient", x.grad());
  return results;
}

}  // namespace

TEST_CASE("every instruction set and thread count gives the same bits") {
  using detail::cpu::Isa;
  const int threads_before = get_num_threads();
  const Isa isa_before = detail::cpu::active_isa();
  detail::cpu::use_isa(Isa::Portable);
  set_num_threads(1);
  const StateDict plain = run_cpu_kernels();
  for (const Isa isa : {Isa::Portable, Isa::Avx2, Isa::Avx512}) {
    if (isa > detail::cpu::best_isa()) {
      test::skip(isa == Isa::Avx2 ? "this CPU lacks AVX2" : "this CPU lacks AVX-512");
      continue;
    }
    detail::cpu::use_isa(isa);
    REQUIRE(detail::cpu::active_isa() == isa);
    for (const int threads : {1, 3}) {
      set_num_threads(threads);
      CHECK(gap(run_cpu_kernels(), plain) == 0);
    }
  }
  detail::cpu::use_isa(isa_before);
  set_num_threads(threads_before);
}
