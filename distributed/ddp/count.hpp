#pragma once

// Counts of items. A count that a GPU has computed stays there, because reading it would make the
// host wait, and would keep a StepGraph from capturing the step.

#include <lockstep/core/array.hpp>
#include <lockstep/distributed/process_group.hpp>

namespace lockstep::detail {

/// The count of one backward pass.
struct Count {
  double on_host = 0;
  Tensor on_gpu = {};  ///< If this is defined, it is the count, in float64, and `on_host` is 1.

  /// Reads `value` if it is on the CPU, and otherwise leaves it on its GPU.
  static Count of(const Tensor& value);
  Tensor to_tensor(Device device) const;
};

/// The part of an accumulation's counts that the host has not seen. The reducer adds up `on_host`,
/// and this class adds up what is missing from that.
class GpuCount {
 public:
  bool is_empty() const { return is_empty_; }
  void clear() { is_empty_ = true; }
  void add(const Count& count);
  /// Replaces the part by its total over the ranks. This is a collective.
  void all_reduce(const dist::ProcessGroup& world);
  /// Returns the part, which waits for the GPU.
  double read() const { return is_empty_ ? 0 : total_.item(); }
  /// Divides `values` by the whole count over `so_far`, given the host's part of that count.
  void divide(const Array& values, double on_host, int so_far) const;

 private:
  Tensor total_;  ///< Every accumulation uses the same memory, so that a graph can be replayed.
  bool is_empty_ = true;
};

}  // namespace lockstep::detail
