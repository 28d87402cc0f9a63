#include <cmath>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

TEST_CASE("cross-entropy is stable for masked and huge logits") {
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    const auto check = [&](const Numbers& row, int target, double loss, const Numbers& gradient) {
      const Tensor logits = tensor(row, {1, -1}).to(device(), dtype).requires_grad_();
      const Tensor found = cross_entropy(logits, here(tensor({target})));
      found.backward();
      CHECK(gap(found, Numbers{loss}) <= 1e-7);
      CHECK(gap(logits.grad(), gradient) == 0);
    };
    check({-INFINITY, 0, 0}, 1, std::log(2), {0, -0.5, 0.5});
    check({1000, 0}, 1, 1000, {1, -1});
    Numbers masked(4096, -INFINITY);
    masked[3000] = 0;
    check(masked, 3000, 0, Numbers(4096, 0));
  }
  CHECK(std::isnan(cross_entropy(here(tensor<float>({0, NAN}, {1, 2})), here(tensor({0}))).item()));
}

TEST_CASE("the mean loss of no rows is NaN, and back-propagates zeros") {
  nn::Linear layer(2, 3, {.device = device()});
  const Tensor loss = cross_entropy(layer(here(zeros({0, 2}))), here(arange(0)));
  CHECK(std::isnan(loss.item()));
  loss.backward();
  CHECK(values(layer.weight.grad()) == Numbers(6, 0));
  CHECK(values(layer.bias.grad()) == Numbers(3, 0));
}

TEST_CASE("losses refuse what would be silently wrong") {
  const Tensor logits = here(zeros({2, 3}));
  CHECK_ERROR(cross_entropy(logits, here(tensor({0, 3}))).item(),
              "[cross_entropy] the target of row 1 is 3");
  CHECK_ERROR(cross_entropy(logits, here(tensor({-1, 0}))).item(), "the target of row 0 is -1");
  CHECK_ERROR(cross_entropy(logits, here(tensor({0}))),
              "the logits have shape [2, 3] and the targets [1]");
  CHECK_ERROR(cross_entropy(logits, here(zeros({2}))), "the targets float32");
  CHECK_ERROR(mse_loss(zeros({4, 1}), zeros({4})), "the input has shape [4, 1] and the target [4]");
}
