// One device: tensors, backward, step
//
// Fits a line to points, first with bare tensors and then with a layer and an optimizer.

#include "lesson.hpp"

using namespace lesson;

constexpr int kSteps = 40;
constexpr double kLearningRate = 0.1;

int main() {
  manual_seed(0);
  const Tensor x = randn({100, 1});
  const Tensor y = 2 * x - 1;

  const Tensor w = zeros({1, 1}).requires_grad_();
  const Tensor b = zeros({1}).requires_grad_();
  bool matches_calculus = true;

  std::printf("Fitting w x + b to points on the line 2 x - 1.\n\n");
  std::printf("step       loss        w        b   dloss/dw   dloss/db\n");
  for (int step = 0; step < kSteps; ++step) {
    const Tensor error = x * w + b - y;
    const Tensor loss = square(error).mean();
    loss.backward();

    matches_calculus &= distance(w.grad(), (2 * error * x).mean()) < kRounding &&
                        distance(b.grad(), (2 * error).mean()) < kRounding;
    if (step % 5 == 0) {
      std::printf("%4d %10.6f %8.4f %8.4f %10.4f %10.4f\n", step, loss.item(), w.item(), b.item(),
                  w.grad().item(), b.grad().item());
    }

    const NoGradGuard no_grad;  // The step is not part of the function that we differentiate.
    for (const Tensor& parameter : {w, b}) {
      parameter -= kLearningRate * parameter.grad();
      parameter.set_grad({});  // Otherwise the next backward would add to it.
    }
  }

  nn::Linear model(zeros({1, 1}).requires_grad_(), zeros({1}).requires_grad_());
  optim::SGD optimizer(model.parameters(), {.lr = kLearningRate});
  for (int step = 0; step < kSteps; ++step) {
    optimizer.zero_grad();
    mse_loss(model(x), y).backward();
    optimizer.step();
  }

  std::printf("\nby hand:        w = %.6f, b = %.6f\n", w.item(), b.item());
  std::printf("Linear and SGD: w = %.6f, b = %.6f\n\n", model.weight.item(), model.bias.item());
  claim(matches_calculus, "backward gives the derivatives that calculus does");
  claim(distance(pack({w, b}), tensor({2.0F, -1.0F})) < 0.01, "the steps find the line");
  claim(distance(pack({w, b}), pack(model.parameters())) < kRounding,
        "a layer and an optimizer do the same as the bare tensors");
  return exit_code;
}
