#pragma once

#include <mutex>
#include <vector>

#include <lockstep/core/array.hpp>
#include <lockstep/core/cuda/runtime.hpp>
#include <lockstep/core/kernels/bad_index.hpp>

namespace lockstep::detail::cuda {

/// Carries errors from kernels to the host. A kernel cannot throw, so it writes a `BadIndex` to
/// device memory. The host throws it the next time that it reads from the GPU.
///
/// The rank that saves a model may not be the one whose kernel failed. So every reduction across
/// ranks also computes the maximum of their error flags, and a save checks that maximum first.
class KernelErrors {
 public:
  explicit KernelErrors(CudaStream& compute);

  /// The device memory that kernels write their error to.
  BadIndex* slot() const { return slot_; }
  /// This rank's error flag: an int32 on the GPU that is nonzero while an error is unreported.
  const void* flag() const { return &slot_->kind; }
  /// Registers the array to which one group's reductions write the maximum of the ranks' flags.
  /// `check_other_ranks` reads it for as long as it lives.
  void watch_other_ranks(const Array& flags);

  /// Waits for the compute stream. If a kernel has reported an error, clears it and throws it.
  void check();
  /// If any group's latest reduction carried an error flag, clears it and throws. The compute
  /// stream must already have waited for the collectives.
  void check_other_ranks(const char* op);

 private:
  void read(void* host, const void* on_gpu, std::size_t bytes);
  void clear();

  CudaStream& compute_;
  BadIndex* slot_ = nullptr;
  std::mutex mutex_;
  std::vector<std::weak_ptr<Storage>> group_flags_;
};

}  // namespace lockstep::detail::cuda
