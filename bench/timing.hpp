#pragma once

// The timing method that all C++ benchmarks share. peers/serving.py does the same in Python.

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <vector>

namespace bench {

/// How long a measurement goes on.
struct Effort {
  int first_calls = 4;  ///< Four calls are enough for a StepGraph to capture its step.
  int batches = 5;
};
/// For work that may take seconds.
inline constexpr Effort kBrief{.first_calls = 1, .batches = 3};

/// Returns the seconds for one call of `work`, as the median over some batches of calls. It first
/// doubles the batch size until a batch takes at least 0.07 s, which also serves as the warm-up.
///
/// `any(flag)` must wait until all ranks have finished their work, and return whether any of them
/// passed true.
template <class Work, class Any>
double seconds_for(const Work& work, const Any& any, Effort effort = {}) {
  const auto batch = [&](std::int64_t calls) {
    any(false);
    const auto start = std::chrono::steady_clock::now();
    for (std::int64_t i = 0; i < calls; ++i) work();
    any(false);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  batch(effort.first_calls);
  // `--rehearse` sets this variable, to check that a benchmark runs without timing it properly.
  if (std::getenv("LOCKSTEP_BENCH_ONCE") != nullptr) return batch(1);
  std::int64_t calls = 1;
  while (any(batch(calls) < 0.07)) calls *= 2;
  std::vector<double> times(effort.batches);
  for (double& time : times) time = batch(calls) / static_cast<double>(calls);
  std::ranges::sort(times);
  return times[times.size() / 2];
}

template <class Work>
double seconds_for(const Work& work) {
  return seconds_for(work, [](bool flag) { return flag; });
}

/// Parses the arguments from `first` on as positive integers. Throws if one is not.
inline std::vector<std::int64_t> numbers(int argc, char** argv, int first) {
  std::vector<std::int64_t> found;
  for (int i = first; i < argc; ++i) {
    char* end = nullptr;
    found.push_back(std::strtoll(argv[i], &end, 10));
    if (*end != '\0' || found.back() < 1)
      throw std::invalid_argument(std::string("not a count: ") + argv[i]);
  }
  return found;
}

inline void print_seconds(double seconds) { std::printf("%.12f\n", seconds); }

}  // namespace bench
