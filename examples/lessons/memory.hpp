#pragma once

// Two ways to count bytes: ask the allocator, or add up an optimizer's tensors.

#include <cstdio>
#include <utility>

#include <lockstep/lockstep.hpp>

namespace lesson {

/// Measures the memory that tensors use. The allocator counts for the whole process, so do not use
/// this while ranks are running as threads.
class MemoryMeter {
 public:
  /// Prints and returns how many more bytes are in use than at the last call or `reset`.
  double growth(const char* what) {
    const double gained = now() - std::exchange(before_, now());
    std::printf("  %-16s %6.0f kB\n", what, gained / 1e3);
    return gained;
  }
  void reset() { before_ = now(); }

 private:
  static double now() { return static_cast<double>(lockstep::memory_stats().allocated_bytes); }

  double before_ = now();
};

/// Returns the bytes in an optimizer's running averages, without step counts and learning rates.
inline double state_bytes(const lockstep::optim::Optimizer& optimizer) {
  double bytes = 0;
  for (const auto& [name, tensor] : optimizer.state_dict()) {
    if (tensor.dtype() == lockstep::DType::Float32) bytes += 4.0 * tensor.numel();
  }
  return bytes;
}

}  // namespace lesson
