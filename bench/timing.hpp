#pragma once

// How every C++ program here times its work. peers/serving.py does the same in Python.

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

/// The seconds for one call: the median of 5 batches of calls, each of about 0.1 s or more. The
/// batches that find that length are the warm-up.
///
/// `any(flag)` waits until all ranks have finished their work, and says whether any gave true.
template <class Work, class Any>
double seconds_for(const Work& work, const Any& any) {
  const auto batch = [&](std::int64_t calls) {
    any(false);
    const auto start = std::chrono::steady_clock::now();
    for (std::int64_t i = 0; i < calls; ++i) work();
    any(false);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  batch(4);  // Enough for a graph to be captured.
  if (std::getenv("LOCKSTEP_BENCH_ONCE") != nullptr) return batch(1);  // For a rehearsal.
  std::int64_t calls = 1;
  while (any(batch(calls) < 0.07)) calls *= 2;
  std::array<double, 5> times{};
  for (double& time : times) time = batch(calls) / static_cast<double>(calls);
  std::ranges::sort(times);
  return times[2];
}

template <class Work>
double seconds_for(const Work& work) {
  return seconds_for(work, [](bool flag) { return flag; });
}

/// The arguments from `first` on.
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
