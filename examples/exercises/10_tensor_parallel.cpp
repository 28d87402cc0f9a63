// Exercise 10: a column-parallel and a row-parallel layer
//
// The task is in docs/exercises/10-tensor-parallel.md. Grade it with ./run exercise 10.

#include "exercise.hpp"

using namespace course;

/// Marks the place where `x`, which is the same on every rank, enters a computation that is split
/// over the ranks. It returns a tensor with the values of `x`. Work out what backward must do.
Tensor copy_to_ranks(const Tensor& x, const ProcessGroup& world) { todo(); }

/// Returns the sum of the ranks' terms, from which every rank goes on to compute the same loss.
/// Work out what backward must do.
Tensor sum_over_ranks(const Tensor& term, const ProcessGroup& world) { todo(); }

/// Returns `linear(tanh(linear(x, up_weight, up_bias)), down_weight, down_bias)` for the whole
/// layers, of which `mine` holds this rank's part. `x` and the result are the same on every rank.
Tensor parallel_mlp(const Tensor& x, const SplitMlp& mine, const ProcessGroup& world) { todo(); }

// Leave this as it is. It hands your answer to the checks.
int main(int argc, char** argv) {
  return run_checks(checks::tensor_parallel(parallel_mlp), argc, argv);
}
