// The solution of exercise 2: weigh uneven batches

#include "exercise.hpp"

using namespace course;

/// This rank's `loss` and its gradients are means over `count` rows. Gives every parameter the
/// gradient of the mean loss over all ranks' rows, and returns that loss.
///
/// If `count` is 0, the parameters have no gradients, and `loss` is NaN. If it is 0 on every rank,
/// the function returns 0 and sets no gradient.
double average_uneven(const std::vector<Tensor>& parameters, double loss, std::int64_t count,
                      const ProcessGroup& world) {
  const double total = world.sum(count);
  if (total == 0) return 0;
  const double weight = count / total;
  for (const Tensor& parameter : parameters) {
    // A rank without rows adds zeros, because every rank must join every collective.
    if (count == 0) parameter.set_grad(zeros_like(parameter));
    parameter.grad() *= weight;
    world.all_reduce(parameter.grad());
  }
  return world.sum(count == 0 ? 0 : loss * weight);
}

int main(int argc, char** argv) {
  return run_checks(checks::uneven_batches(average_uneven), argc, argv);
}
