#pragma once

#include <lockstep/core/backend.hpp>
#include <lockstep/core/bad_index.hpp>
#include <lockstep/core/cuda/blas.hpp>
#include <lockstep/core/cuda/memory.hpp>
#include <lockstep/core/cuda/runtime.hpp>

namespace lockstep::detail::cuda {

/// One GPU's back end. Each kernel is defined in the .cu file that is named after its kind.
class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(int index);
  static CudaBackend& of(Device device) { return static_cast<CudaBackend&>(backend(device)); }

  Gpu& gpu() { return gpu_; }
  CachingAllocator& allocator() override { return allocator_; }
  CudaStream& compute_stream() override { return compute_; }
  /// All groups' collectives share it, which gives their communicators one order.
  CudaStream& collective_stream() { return collectives_; }

  void upload(const void* host, const Array& out) override;
  void download(const Array& in, void* host) override;
  void fill(Scalar value, const Array& out) override;
  void copy(const Array& in, const Array& out) override;
  void gather_rows(const Array& in, const Array& rows, const Array& out) override;
  void map(const Formula& formula, DType dtype, std::span<const Operand> inputs,
           const Array& out) override;
  void sum(const Array& in, const Array& out) override;
  void argmax(const Array& in, const Array& out) override;
  void matmul(const Array& a, const Array& b, const Array& bias, const Array& out) override;
  void cross_entropy(const Array& logits, const Array& labels, const Array& losses,
                     const Array& slopes) override;
  void sgd_step(const SgdRule<double>& rule, std::span<const SgdSlot> slots) override;

  /// Enough blocks to fill the GPU. Kernels loop over whatever is beyond that.
  std::int64_t max_blocks() const { return max_blocks_; }

 private:
  void forget_bad_index();

  Gpu gpu_;
  CudaStream compute_{gpu_};
  CudaStream collectives_{gpu_, CudaStream::Priority::High};
  DeviceAllocator allocator_{gpu_};
  Uploader uploader_{gpu_, compute_};
  Blas blas_{compute_};
  std::int64_t max_blocks_ = 0;
  /// On the GPU. A kernel cannot throw, so it notes the fault here, and the next download does.
  BadIndex* bad_index_ = nullptr;
};

}  // namespace lockstep::detail::cuda
