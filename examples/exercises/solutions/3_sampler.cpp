// The solution of exercise 3: a distributed sampler

#include <numeric>
#include <random>

#include "exercise.hpp"

using namespace course;

/// Returns the samples that `rank`, of `ranks` ranks, trains on in `epoch`, in their order. The
/// data set has the samples 0 to `size - 1`.
std::vector<std::int64_t> indices_for_rank(std::int64_t size, int rank, int ranks,
                                           std::uint64_t seed, std::int64_t epoch) {
  std::vector<std::int64_t> order(size);
  std::iota(order.begin(), order.end(), 0);
  // Every rank makes the same generator, so all agree on the order without communicating.
  std::mt19937_64 generator(seed + epoch);
  std::shuffle(order.begin(), order.end(), generator);

  std::vector<std::int64_t> mine;
  for (std::int64_t at = rank; at < size; at += ranks) mine.push_back(order[at]);
  return mine;
}

int main(int argc, char** argv) {
  return run_checks(checks::sampler(indices_for_rank), argc, argv);
}
