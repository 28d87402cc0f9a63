// The solution of exercise 4: ring all-reduce from send and recv

#include "exercise.hpp"

using namespace course;

/// Overwrites `data`, a float32 vector of the same length on every rank, with its sum over the
/// ranks. A rank may send only to the next one in the ring, and may call no collective.
void ring_all_reduce(const Tensor& data, const ProcessGroup& world) {
  const int ranks = world.size(), rank = world.rank();
  const int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
  const auto chunk = [&](int index) {
    const std::int64_t k = (index + 2 * ranks) % ranks, length = data.numel();
    return data.slice(0, k * length / ranks, (k + 1) * length / ranks);
  };

  // The first N - 1 hops are a reduce-scatter, and the others are an all-gather.
  for (int hop = 0; hop < 2 * (ranks - 1); ++hop) {
    const Work sending = world.send_async(chunk(rank - hop), next);
    const Tensor target = chunk(rank - hop - 1);
    const Tensor arrived = empty_like(target);
    world.recv(arrived, previous);
    target.copy_(hop < ranks - 1 ? target + arrived : arrived);
    sending.wait();
  }
}

int main(int argc, char** argv) { return run_checks(checks::ring(ring_all_reduce), argc, argv); }
