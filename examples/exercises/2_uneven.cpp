// Exercise 2: weigh uneven batches
//
// The task is in docs/exercises/2-uneven.md. Grade it with ./run exercise 2.

#include "exercise.hpp"

using namespace course;

/// This rank's `loss` and its gradients are means over `count` rows. Gives every parameter the
/// gradient of the mean loss over all ranks' rows, and returns that loss.
///
/// If `count` is 0, the parameters have no gradients, and `loss` is NaN. If it is 0 on every rank,
/// the function returns 0 and sets no gradient.
double average_uneven(const std::vector<Tensor>& parameters, double loss, std::int64_t count,
                      const ProcessGroup& world) {
  todo();
}

// Leave this as it is. It hands your answer to the checks.
int main(int argc, char** argv) {
  return run_checks(checks::uneven_batches(average_uneven), argc, argv);
}
