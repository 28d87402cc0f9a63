// Exercise 1: average the gradients by hand
//
// The task is in docs/exercises/1-average.md. Grade it with ./run exercise 1.

#include "exercise.hpp"

using namespace course;

/// Overwrites every rank's parameters with rank 0's.
void broadcast_parameters(const std::vector<Tensor>& parameters, const ProcessGroup& world) {
  todo();
}

/// Replaces each parameter's gradient with the mean of that gradient over the ranks. A parameter
/// without a gradient keeps none.
void average_gradients(const std::vector<Tensor>& parameters, const ProcessGroup& world) { todo(); }

// Leave this as it is. It hands your answer to the checks.
int main(int argc, char** argv) {
  return run_checks(checks::averaging(broadcast_parameters, average_gradients), argc, argv);
}
