
#include <lockstep/core/cpu/simd.hpp>

#include "core/all_kernels.hpp"

using namespace lockstep;
using namespace test;

TEST_CASE("every instruction set and thread count gives the same bits") {
  using detail::cpu::Isa;
  const int threads_before = get_num_threads();
  const Isa isa_before = detail::cpu::active_isa();
  detail::cpu::use_isa(Isa::Portable);
  set_num_threads(1);
  const StateDict plain = run_kernels(Device::cpu());
  for (const Isa isa : {Isa::Portable, Isa::Avx2, Isa::Avx512}) {
    if (isa > detail::cpu::best_isa()) {
      MESSAGE("SKIPPED: this CPU lacks ", std::string(isa == Isa::Avx2 ? "AVX2" : "AVX-512"));
      continue;
    }
    detail::cpu::use_isa(isa);
    REQUIRE(detail::cpu::active_isa() == isa);
    for (const int threads : {1, 3}) {
      set_num_threads(threads);
      CHECK(gap(run_kernels(Device::cpu()), plain) == 0);
    }
  }
  detail::cpu::use_isa(isa_before);
  set_num_threads(threads_before);
}
