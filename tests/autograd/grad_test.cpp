// autograd::grad, and derivatives of derivatives. The table of ops checks each op's own.

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

Tensor slope_of(const Tensor& y, const Tensor& x) {
  return autograd::grad(y.sum(), {x}, {.create_graph = true})[0];
}

}  // namespace

TEST_CASE("grad returns the gradients of leaves and of other tensors, and stores none") {
  const Tensor x = variable({1, 2}), w = variable({3}), unused = variable({5});
  const Tensor hidden = x * w;
  const auto found = autograd::grad(square(hidden), {x, hidden, unused},
                                    {.grad_output = tensor({1.0, 10.0}), .allow_unused = true});
  CHECK(values(found[0]) == Numbers{18, 360});
  CHECK(values(found[1]) == Numbers{6, 120});
  CHECK_FALSE(found[2].defined());
  CHECK_FALSE(found[0].requires_grad());
  CHECK_FALSE(x.grad().defined());
  CHECK_FALSE(w.grad().defined());
}

TEST_CASE("grad names what is wrong with its arguments") {
  const Tensor x = variable({1, 2});
  CHECK_ERROR(autograd::grad(x * 2, {x}), "is not one element");
  CHECK_ERROR(autograd::grad(x * 2, {x}, {.grad_output = ones({3})}), "grad_output has shape");
  CHECK_ERROR(autograd::grad(x.sum(), {x.detach()}), "input 0 does not require a gradient");
  CHECK_ERROR(autograd::grad(x.sum(), {x, variable({1})}), "not computed from input 1");
  const Tensor first = autograd::grad(exp(x).sum(), {x})[0];
  CHECK_ERROR(autograd::grad(first.sum(), {x}), "without create_graph");
}

TEST_CASE("an EnableGradGuard records inside a NoGradGuard, and only while it lives") {
  const Tensor x = variable({3});
  const NoGradGuard no_grad;
  {
    const EnableGradGuard recording;
    CHECK(slope_of(slope_of(x * x * x, x), x).item() == 18);
  }
  CHECK_FALSE((x * x).requires_grad());
}

TEST_CASE("a custom op has higher derivatives if its backward is made of ops, and else says so") {
  const Tensor x = variable({2});
  const auto cube = [&](const std::string& name, const OpForward& forward, const OpBackward& rule) {
    return slope_of(slope_of(custom_op(name, {x}, forward, rule), x), x).item();
  };
  const auto saving_input = [&](OpContext& op) {
    op.saved = {x};
    return x * x * x;
  };
  CHECK(cube("plain", saving_input, [](const OpContext& op, const Tensor& grad) {
          return std::vector{3 * square(op.saved[0]) * grad};
        }) == 12);
  CHECK_ERROR(cube("reading", saving_input,
                   [](const OpContext& op, const Tensor& grad) {
                     return std::vector{3 * op.saved[0].item() * op.saved[0] * grad};
                   }),
              "reading");
  CHECK_ERROR(
      cube(
          "caching",
          [&](OpContext& op) {
            op.saved = {3 * x * x};
            return x * x * x;
          },
          [](const OpContext& op, const Tensor& grad) { return std::vector{op.saved[0] * grad}; }),
      "caching");
  Tensor captured;
  const auto capturing = [&](OpContext& /*op*/) {
    captured = 3 * x * x;
    return x * x * x;
  };
  CHECK_ERROR(
      cube("capturing", capturing,
           [&](const OpContext&, const Tensor& grad) { return std::vector{captured * grad}; }),
      "the backward of capturing cannot");
}

TEST_CASE("gradgradcheck finds a backward whose own derivative is wrong") {
  const auto wrong = [](const std::vector<Tensor>& in) {
    return custom_op(
        "square", in,
        [&](OpContext& op) {
          op.saved = in;
          return square(in[0]);
        },
        [](const OpContext& op, const Tensor& grad) {
          const Tensor twice = custom_op(
              "twice", op.saved, [&](OpContext&) { return 2 * op.saved[0]; },
              [](const OpContext&, const Tensor& inner) { return std::vector{3 * inner}; });
          return std::vector{twice * grad};
        });
  };
  CHECK(gradcheck(wrong, {variable({1, 2})}));
  CHECK_FALSE(gradgradcheck(wrong, {variable({1, 2})}, {.raise_exception = false}));
}
