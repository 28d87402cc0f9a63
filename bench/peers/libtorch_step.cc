// Times an MLP's training step in LibTorch. compare/peers.py compiles it against PyTorch's wheel.
//
//     libtorch_step ROWS WIDTH WIDTH...
//
// To be as fast as LibTorch allows, it calls the ops without modules, and uses the fused SGD that
// torch::optim does not offer. The .cc suffix hides it from clang-tidy, which does not have the
// wheel's headers.

#include <cmath>

#include <ATen/ATen.h>
#include <c10/core/GradMode.h>

#include "../timing.hpp"

int main(int argc, char** argv) {
  const std::vector<std::int64_t> numbers = bench::numbers(argc, argv, 1);
  at::globalContext().setFlushDenormal(true);
  const at::Tensor inputs = at::rand({numbers.at(0), numbers.at(1)});
  const at::Tensor labels = at::randint(numbers.back(), {numbers[0]}, at::kLong);
  std::vector<at::Tensor> parameters;
  std::vector<at::Tensor> momenta;
  for (std::size_t i = 2; i < numbers.size(); ++i) {
    const double bound = 1 / std::sqrt(numbers[i - 1]);
    for (const at::Tensor& empty :
         {at::empty({numbers[i], numbers[i - 1]}), at::empty(numbers[i])}) {
      momenta.push_back(at::zeros_like(empty));
      parameters.push_back(empty.uniform_(-bound, bound).requires_grad_());
    }
  }

  bench::print_seconds(bench::seconds_for([&] {
    for (const at::Tensor& parameter : parameters) parameter.mutable_grad().reset();
    at::Tensor x = inputs;
    for (std::size_t i = 0; i < parameters.size(); i += 2)
      x = at::linear(i == 0 ? x : x.relu_(), parameters[i], parameters[i + 1]);
    at::cross_entropy_loss(x, labels).backward();

    const c10::NoGradGuard no_grad;
    std::vector<at::Tensor> gradients;
    for (const at::Tensor& parameter : parameters) gradients.push_back(parameter.grad());
    at::_fused_sgd_(parameters, gradients, momenta, /*weight_decay=*/0, /*momentum=*/0.9,
                    /*lr=*/0.001, /*dampening=*/0, /*nesterov=*/false, /*maximize=*/false,
                    /*is_first_step=*/false);
  }));
}
