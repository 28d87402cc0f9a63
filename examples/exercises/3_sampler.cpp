// Exercise 3: a distributed sampler
//
// The task is in docs/exercises/3-sampler.md. Grade it with ./run exercise 3.

#include <numeric>
#include <random>

#include "exercise.hpp"

using namespace course;

/// Returns the samples that `rank`, of `ranks` ranks, trains on in `epoch`, in their order. The
/// data set has the samples 0 to `size - 1`.
std::vector<std::int64_t> indices_for_rank(std::int64_t size, int rank, int ranks,
                                           std::uint64_t seed, std::int64_t epoch) {
  todo();
}

// Leave this as it is. It hands your answer to the checks.
int main(int argc, char** argv) {
  return run_checks(checks::sampler(indices_for_rank), argc, argv);
}
