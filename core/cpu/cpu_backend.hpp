#pragma once

#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/page_heap.hpp>

namespace lockstep::detail::cpu {

/// Allocates host memory, aligned to a cache line.
class HostAllocator final : public CachingAllocator {
 public:
  HostAllocator() : CachingAllocator(Device::cpu(), &large_blocks_) {}

 private:
  void* system_allocate(std::int64_t bytes) override;
  void system_release(void* block) override;

  PageHeap large_blocks_;
};

/// The CPU's backend. Its kernels are defined in the other files of this folder, one file for each
/// kind of kernel.
class CpuBackend final : public Backend {
 public:
  CachingAllocator& allocator() override { return allocator_; }
  Stream& compute_stream() override { return stream_; }

  // Only a GPU has graphs and pinned memory.
  std::unique_ptr<DeviceGraph> capture(const std::function<void()>& /*queue*/) override {
    refuse();
  }
  PinnedBuffer pinned_buffer(std::int64_t /*bytes*/) override { refuse(); }
  Event upload_async(PinnedBuffer /*from*/, std::span<const Array> /*out*/) override { refuse(); }

  void upload(const void* host, const Array& out) override;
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

 private:
  [[noreturn]] static void refuse();

  HostAllocator allocator_;
  ImmediateStream stream_;
};

}  // namespace lockstep::detail::cpu
