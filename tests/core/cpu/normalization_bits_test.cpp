#include <lockstep/core/cpu/simd.hpp>

#include "support/image_layouts.hpp"
#include "support/support.hpp"

using namespace lockstep;
using namespace test;

TEST_CASE("the norms give the same bits for every instruction set and thread count") {
  using detail::cpu::Isa;
  const int threads_before = get_num_threads();
  const Isa isa_before = detail::cpu::active_isa();
  const auto run = [](Isa isa, int threads) {
    detail::cpu::use_isa(isa);
    set_num_threads(threads);
    manual_seed(0);
    const Tensor x = randn({9, 38, 21, 19}).requires_grad_();
    nn::Sequential net{nn::BatchNorm2d(38), nn::GroupNorm(2, 38), nn::LayerNorm(19),
                       nn::RMSNorm(19)};
    const Tensor y = net(x) + net(as_if_convolved(x));
    y.backward(randn(x.shape()));
    StateDict results = net.state_dict();
    results.insert("y", y);
    results.insert("dx", x.grad());
    for (const auto& [name, tensor] : net.named_parameters())
      results.insert(name + ".grad", tensor.grad());
    return results;
  };
  const StateDict plain = run(Isa::Portable, 1);
  for (const Isa isa : {Isa::Avx2, Isa::Avx512}) CHECK(gap(run(isa, 3), plain) == 0);
  detail::cpu::use_isa(isa_before);
  set_num_threads(threads_before);
}
