// The solution of exercise 10: a column-parallel and a row-parallel layer

#include "exercise.hpp"

using namespace course;

/// Marks the place where `x`, which is the same on every rank, enters a computation that is split
/// over the ranks. It returns a tensor with the values of `x`. Work out what backward must do.
Tensor copy_to_ranks(const Tensor& x, const ProcessGroup& world) {
  return custom_op(
      "copy_to_ranks", {x}, [&](OpContext&) { return x.clone(); },
      [world](const OpContext&, const Tensor& grad) {
        // Each rank has only the term of the gradient that comes through its own hidden units.
        const Tensor total = grad.clone();
        world.all_reduce(total);
        return std::vector{total};
      });
}

/// Returns the sum of the ranks' terms, from which every rank goes on to compute the same loss.
/// Work out what backward must do.
Tensor sum_over_ranks(const Tensor& term, const ProcessGroup& world) {
  return custom_op(
      "sum_over_ranks", {term},
      [&](OpContext&) {
        Tensor sum = term.clone();
        world.all_reduce(sum);
        return sum;
      },
      // The gradient of a sum is also the gradient of each term, and every rank has it already.
      [](const OpContext&, const Tensor& grad) { return std::vector{grad}; });
}

/// Returns `linear(tanh(linear(x, up_weight, up_bias)), down_weight, down_bias)` for the whole
/// layers, of which `mine` holds this rank's part. `x` and the result are the same on every rank.
Tensor parallel_mlp(const Tensor& x, const SplitMlp& mine, const ProcessGroup& world) {
  const Tensor hidden = tanh(linear(copy_to_ranks(x, world), mine.up_weight, mine.up_bias));
  return sum_over_ranks(linear(hidden, mine.down_weight), world) + mine.down_bias;
}

int main(int argc, char** argv) {
  return run_checks(checks::tensor_parallel(parallel_mlp), argc, argv);
}
