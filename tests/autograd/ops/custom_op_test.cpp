#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

/// Runs `forward` as a custom op of `x` that passes its gradient straight through.
Tensor straight_through(const Tensor& x, const std::function<Tensor()>& forward) {
  return custom_op(
      "mine", {x}, [&](OpContext&) { return forward(); },
      [](const OpContext&, const Tensor& grad) { return std::vector{grad}; });
}

}  // namespace

TEST_CASE("a custom op refuses a result that depends on a weight that is not an input") {
  const Tensor x = variable({2});
  const Tensor w = variable({3});
  const Tensor doubled = w * 2;
  const std::vector<std::function<Tensor()>> forwards{[&] { return x * w; },
                                                      [&] { return Tensor(w); },
                                                      [&] { return exp(x * doubled); },
                                                      [&] { return x * w[0]; },
                                                      [&] { return x.clone() *= w; },
                                                      [&] {
                                                        Tensor out = zeros_like(x);
                                                        out[0].copy_(w[0]);
                                                        return out;
                                                      }};
  for (const auto& forward : forwards)
    CHECK_ERROR(straight_through(x, forward), "[mine] forward uses a tensor that is not among the");
  CHECK_ERROR(straight_through(x.detach(), [&] { return w * 2; }), "a leaf of shape [1]");
  CHECK_ERROR(straight_through(doubled, [&] { return doubled * w; }), "not among the inputs");
}

TEST_CASE("a custom op may use other tensors where no gradient is lost") {
  const Tensor x = variable({2});
  const Tensor w = variable({3});
  const Tensor constant = here(tensor({3.0}));
  const Tensor tripled = x * 3;
  const Tensor total = zeros_like(w);
  const auto teacher = [&] {
    const NoGradGuard no_grad;
    return w * 1;
  };
  const std::vector<std::function<Tensor()>> forwards{[&] { return x * constant; },
                                                      [&] { return x * w.detach(); },
                                                      [&] { return x * teacher(); },
                                                      [&] { return Tensor(tripled); },
                                                      [&] { return where(w * 2 > 0, x * 3, 0); },
                                                      [&] {
                                                        total += w;
                                                        return x * 3;
                                                      }};
  for (const auto& forward : forwards) {
    x.set_grad({});
    const Tensor result = straight_through(x, forward);
    result.backward();
    CHECK(result.item() == 6);
    CHECK(x.grad().item() == 1);
  }
  const NoGradGuard no_grad;
  CHECK(straight_through(x, [&] { return x * w; }).item() == 6);
}
