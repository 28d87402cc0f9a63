#pragma once

#include "support/support.hpp"

namespace test {

/// Runs every vectorised or threaded kernel, and returns the results. The sizes are large enough to
/// use several threads, and are not multiples of the vector width.
inline lockstep::StateDict run_kernels(lockstep::Device device) {
  using namespace lockstep;
  manual_seed(0);
  const Tensor a = randn({301, 517}, {.device = device}).requires_grad_();
  const Tensor row = randn({517}, {.device = device});
  const Tensor mixed = (relu(a * row + 0.5) / (square(a) + 1).sqrt()).transpose(0, 1);
  const Tensor loss = cross_entropy(mixed, mixed.detach().argmax(1)) + mixed.sum();
  loss.backward();
  optim::SGD optimizer({a}, {.lr = 0.1, .momentum = 0.9, .weight_decay = 0.01, .nesterov = true});
  optimizer.step();
  optimizer.step();
  const Tensor wide = a.detach().to(DType::Float64);
  return {{"mixed", mixed},
          {"loss", loss},
          {"stepped", a},
          {"rows", a.sum(1)},
          {"columns", a.sum(0)},
          {"bytes", (a * 50).to(DType::UInt8) / 255},
          {"product", matmul(wide, wide.transpose(0, 1).slice(1, 0, 70))}};
}

}  // namespace test
