// The solution of exercise 1: average the gradients by hand

#include "exercise.hpp"

using namespace course;

/// Overwrites every rank's parameters with rank 0's.
void broadcast_parameters(const std::vector<Tensor>& parameters, const ProcessGroup& world) {
  for (const Tensor& parameter : parameters) world.broadcast(parameter.detach(), 0);
}

/// Replaces each parameter's gradient with the mean of that gradient over the ranks. A parameter
/// without a gradient keeps none.
void average_gradients(const std::vector<Tensor>& parameters, const ProcessGroup& world) {
  for (const Tensor& parameter : parameters) {
    if (!parameter.grad().defined()) continue;
    world.all_reduce(parameter.grad());
    parameter.grad() /= world.size();
  }
}

int main(int argc, char** argv) {
  return run_checks(checks::averaging(broadcast_parameters, average_gradients), argc, argv);
}
