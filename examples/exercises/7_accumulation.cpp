// Exercise 7: accumulation without sync
//
// The task is in docs/exercises/7-accumulation.md. Grade it with ./run exercise 7.

#include "exercise.hpp"

using namespace course;

/// Adds up the gradients of several micro-batches, and communicates only after the last.
class GradientAccumulator {
 public:
  GradientAccumulator(const std::vector<Tensor>& parameters, const ProcessGroup& world)
      : parameters_(parameters), world_(world) {}

  /// Runs the backward pass of `loss`, which is a mean over `count` rows. If `sync` is true, this
  /// is the step's last micro-batch. Every parameter then gets the gradient of the mean loss over
  /// all rows of the step, on all ranks.
  void backward(const Tensor& loss, std::int64_t count, bool sync) { todo(); }

 private:
  // Add any members that you need.
  std::vector<Tensor> parameters_;
  ProcessGroup world_;
};

// Leave this as it is. It hands your answer to the checks.
int main(int argc, char** argv) {
  return run_checks(checks::accumulation<GradientAccumulator>(), argc, argv);
}
