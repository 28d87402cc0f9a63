#pragma once

#include <mutex>
#include <vector>

#include <lockstep/core/array.hpp>
#include <lockstep/core/cuda/runtime.hpp>
#include <lockstep/core/kernels/bad_index.hpp>

namespace lockstep::detail::cuda {

/// A kernel cannot throw. It notes an index out of range in device memory, and the host throws when
/// it next reads from the GPU.
///
/// The rank that saves a model may not be the one whose kernel failed. So every reduction across
/// ranks also takes the maximum of the ranks' flags, and a save looks at the results.
class KernelErrors {
 public:
  explicit KernelErrors(CudaStream& compute);

  /// Where kernels report, on the GPU.
  BadIndex* slot() const { return slot_; }
  /// The int32 on the GPU that is not 0 while this rank has an error.
  const void* flag() const { return &slot_->kind; }
  /// `flags` is where one group's reductions leave that maximum. It counts while it lives.
  void watch_other_ranks(const Array& flags);

  /// Waits for the compute stream, and throws this rank's error, once.
  void check();
  /// Throws, once, if a group's latest reduction told of an error. The compute stream must have
  /// waited for the collectives.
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
