#pragma once

#include <lockstep/core/cuda/blas.hpp>
#include <lockstep/core/cuda/kernel_errors.hpp>
#include <lockstep/core/cuda/memory.hpp>
#include <lockstep/core/cuda/runtime.hpp>
#include <lockstep/core/kernels/backend.hpp>

namespace lockstep::detail::cuda {

/// One GPU's backend. Its kernels are defined in this folder's .cu files, one file for each kind of
/// kernel.
class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(int index);
  /// That GPU's real backend, even while kernels are being deferred.
  static CudaBackend& of(Device device) {
    return static_cast<CudaBackend&>(cuda_backend(device.index()));
  }

  Gpu& gpu() { return gpu_; }
  KernelErrors& errors() { return errors_; }
  CachingAllocator& allocator() override { return allocator_; }
  /// A thread that is capturing a graph gets a separate stream, so that other threads' work stays
  /// out of the graph.
  CudaStream& compute_stream() override { return is_capturing() ? capturing_ : compute_; }
  /// The stream for the collectives, sends and receives of all groups. With one stream, the work of
  /// different NCCL communicators runs in the order in which it was queued.
  CudaStream& collective_stream() { return collectives_; }

  std::unique_ptr<DeviceGraph> capture(const std::function<void()>& queue) override;
  void upload(const void* host, const Array& out) override;
  PinnedBuffer pinned_buffer(std::int64_t bytes) override;
  Event upload_async(PinnedBuffer from, std::span<const Array> out) override;
  void download(const Array& in, void* host) override;
  void fill(Scalar value, const Array& out) override;
  void iota(const Array& out) override;
  void copy(const Array& in, const Array& out) override;
  void map(const Formula& formula, DType dtype, std::span<const Operand> inputs,
           const Array& out) override;
  void sum(const Array& in, const Array& out) override;
  void arg_extreme(const Array& in, bool largest, const Array& out) override;
  void matmul(const Array& a, const Array& b, const Array& bias, bool then_relu,
              const Array& out) override;
  void gather_rows(const Array& in, const Array& rows, const Array& out,
                   BadIndex::Kind op) override;
  void gather(const Array& in, const Array& index, const Array& out) override;
  void scatter_add(const Array& in, const Array& index, const Array& out) override;
  void cross_entropy(const CrossEntropyJob& job) override;
  void check_probabilities(const Array& targets, double tolerance) override;
  void map_rows(const rows::Any& formula, const Array& x, const Array& g, const Array& out,
                const Array& factors) override;
  void dropout(const DynamicArg<DropoutMask>& mask, const Array& in, const Array& out) override;
  void optimizer_step(const StepRule& rule, std::span<const StepSlot> slots) override;
  void unfold(const UnfoldJob& job) override;
  void pool(const PoolJob& job) override;
  void resample(const ResampleJob& job) override;
  void normalize(const NormalizationJob& job) override;
  void attend(const AttentionJob& job) override;
  void attend_fused(const FusedAttentionJob& job) override;
  void sort(const SortJob& job) override;
  void scan(const ScanJob& job) override;
  std::optional<std::int64_t> convolution_workspace(const ConvolutionJob& job) override;
  void convolve(const ConvolutionJob& job) override;

  /// The most blocks to launch, which is enough to fill the GPU. If there is more work than that,
  /// each block loops.
  std::int64_t max_blocks() const { return max_blocks_; }

 private:
  Gpu gpu_;
  CudaStream compute_{gpu_};
  CudaStream collectives_{gpu_, CudaStream::Priority::High};
  CudaStream copies_{gpu_};
  CudaStream capturing_{gpu_};
  DeviceAllocator allocator_{gpu_};
  Uploader uploader_{gpu_};
  BatchUploader batch_uploader_{gpu_};
  KernelErrors errors_{compute_};
  Blas blas_{gpu_};
  std::int64_t max_blocks_ = 0;
};

}  // namespace lockstep::detail::cuda
