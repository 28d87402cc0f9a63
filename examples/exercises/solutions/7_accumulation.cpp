// The solution of exercise 7: accumulation without sync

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
  void backward(const Tensor& loss, std::int64_t count, bool sync) {
    // Until the total is known, the gradients hold the sum over this rank's rows.
    (loss * count).backward();
    rows_ += count;
    if (!sync) return;

    const double total = world_.sum(rows_);
    for (const Tensor& parameter : parameters_) {
      world_.all_reduce(parameter.grad());
      parameter.grad() /= total;
    }
    rows_ = 0;
  }

 private:
  std::vector<Tensor> parameters_;
  ProcessGroup world_;
  std::int64_t rows_ = 0;
};

int main(int argc, char** argv) {
  return run_checks(checks::accumulation<GradientAccumulator>(), argc, argv);
}
