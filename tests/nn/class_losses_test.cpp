// nll_loss, and cross_entropy with soft targets and on images.

#include <cmath>

#include "support/op_table.hpp"
#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

Tensor row_labels() { return here(tensor({0, 3, 1})); }
Tensor pixel_labels() { return here(tensor({0, 3, 1, 1, 2, 0, 3, 1}).view({2, 2, 2})); }
Tensor four_weights() { return here(tensor(Numbers{0.5, 2, 1, 3})); }

}  // namespace

TEST_CASE("nll_loss and soft targets agree with PyTorch") {
  using enum Reduction;
  check_op_table(
      "class_losses",
      {{"nll", [](In x) { return nll_loss(x[0], row_labels(), {.ignore_index = std::nullopt}); }},
       {"nll_weighted", [](In x) { return nll_loss(x[0], row_labels(), {four_weights(), 0}); }},
       {"nll_sum", [](In x) { return nll_loss(x[0], row_labels(), {four_weights(), -100, Sum}); }},
       {"nll_pixels",
        [](In x) { return nll_loss(x[0], pixel_labels(), {four_weights(), 1, None}); }},
       {"pixels", [](In x) { return cross_entropy(x[0], pixel_labels(), {four_weights(), 1}); }},
       {"soft", [](In x) { return cross_entropy(x[0], x[1].softmax(1)); }},
       {"soft_weighted",
        [](In x) {
          return cross_entropy(x[0], x[1].softmax(1),
                               {.weight = four_weights(), .label_smoothing = 0.2});
        }},
       {"soft_each",
        [](In x) { return cross_entropy(x[0], x[1].softmax(1), {.reduction = None}); }}});
}

TEST_CASE("nll_loss of no items is NaN, with a gradient of 0") {
  const Tensor x = variable({-1, -2, -3, -4}, {2, 2});
  for (const Tensor& loss :
       {nll_loss(x, here(tensor({-100, -100}))),
        nll_loss(x, here(tensor({0, 0})), {.weight = here(tensor({0.0, 1.0}))}),
        nll_loss(x.slice(0, 0, 0), here(arange(0)))}) {
    CHECK(std::isnan(loss.item()));
    loss.backward();
    CHECK(values(x.grad()) == Numbers{0, 0, 0, 0});
  }
}

TEST_CASE("soft targets may rule out the classes that the logits do") {
  const Tensor x = variable({1, -INFINITY, 1}, {1, 3});
  const Tensor loss = cross_entropy(x, here(tensor(Numbers{0.25, 0, 0.75}).view({1, 3})));
  CHECK(gap(loss, {std::log(2.0)}) < 1e-15);
  loss.backward();
  CHECK(gap(x.grad(), {0.25, 0, -0.25}) < 1e-15);
}

TEST_CASE("nll_loss and soft targets refuse what does not fit") {
  const Tensor x = here(zeros({2, 3}));
  CHECK(nll_loss(x - 2, here(tensor({0, 2})).to(DType::UInt8)).item() == 2);
  CHECK_ERROR(nll_loss(x, here(tensor({0, 3}))).item(), "[nll_loss] the target of row 1 is 3");
  CHECK_ERROR(nll_loss(x, here(tensor({0}))), "[nll_loss] the log-probabilities have shape [2, 3]");
  CHECK_ERROR(nll_loss(x, here(zeros({2}))), "the targets float32");
  CHECK_ERROR(nll_loss(x, here(tensor({0, 1})), {.weight = four_weights()}),
              "[nll_loss] the weight has shape [4]");
  CHECK_ERROR(cross_entropy(x, x, {.ignore_index = 0}), "the targets are probabilities");
  CHECK_ERROR(cross_entropy(x, here(zeros({2, 4}))), "the targets [2, 4]");
}

TEST_CASE("the GELU layer has both forms") {
  const Tensor x = here(tensor(Numbers{-2, 0.5, 3}));
  CHECK(gap(nn::GELU()(x), gelu(x)) == 0);
  CHECK(gap(nn::GELU(nn::GeluApproximation::Tanh)(x), gelu_tanh(x)) == 0);
  CHECK(gap(gelu(x), gelu_tanh(x)) > 1e-5);
}

TEST_CASE("under autocast, the class losses and cumsum return float32, and sort keeps its dtype") {
  const Tensor labels = here(tensor({0, 2, 1}));
  const Tensor shares = here(rand({3, 4})).softmax(1);
  const Tensor weights = here(tensor({1.0, 3.0, 0.5, 2.0}));
  const Tensor scores = here(randn({3, 4})).to(DType::BFloat16);
  const auto check = [&](DType dtype, const auto& op) {
    const Tensor narrow = scores.detach().requires_grad_();
    const Tensor wide = scores.to(DType::Float32).requires_grad_();
    const Tensor expected = op(wide);
    expected.sum().backward();
    const Tensor result = [&] {
      const AutocastGuard autocast;
      return op(narrow);
    }();
    result.sum().backward();
    CHECK(result.dtype() == dtype);
    CHECK(gap(result.to(DType::Float32), expected) == 0);
    CHECK(equal(narrow.grad(), wide.grad().to(DType::BFloat16)));
  };
  check(DType::BFloat16, [](const Tensor& x) { return x.sort().values.slice(1, 1); });
  check(DType::BFloat16, [](const Tensor& x) { return x.topk(2).values; });
  check(DType::Float32, [](const Tensor& x) { return x.cumsum(1); });
  check(DType::Float32, [&](const Tensor& x) { return nll_loss(x, labels, {weights}); });
  check(DType::Float32, [&](const Tensor& x) { return cross_entropy(x, shares, {weights}); });
}
