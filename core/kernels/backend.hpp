#pragma once

#include <functional>
#include <span>

#include <lockstep/core/allocator.hpp>
#include <lockstep/core/array.hpp>
#include <lockstep/core/kernels/bad_index.hpp>
#include <lockstep/core/kernels/cross_entropy.hpp>
#include <lockstep/core/kernels/dropout_mask.hpp>
#include <lockstep/core/kernels/formula.hpp>
#include <lockstep/core/kernels/step_rules.hpp>
#include <lockstep/core/stream.hpp>

namespace lockstep::detail {

using PinnedBuffer = std::shared_ptr<std::byte[]>;

/// Everything that one device must provide. Kernels are queued on its compute stream.
///
/// The caller, mostly kernels.cpp, prepares their arguments: all are on this
/// device, outputs are allocated and not empty, and arrays are contiguous unless a comment says
/// "strided".
class Backend {
 public:
  virtual ~Backend() = default;

  virtual CachingAllocator& allocator() = 0;
  virtual Stream& compute_stream() = 0;

  /// Makes a graph of the work that `queue` queues on the calling thread, and runs none of it.
  virtual std::unique_ptr<DeviceGraph> capture(const std::function<void()>& queue) = 0;

  /// The host memory may be reused as soon as this returns.
  virtual void upload(const void* host, const Array& out) = 0;
  /// Host memory that the device can copy from in the background. Any thread may ask for it.
  virtual PinnedBuffer pinned_buffer(std::int64_t bytes) = 0;
  /// Copies one batch, whose arrays lie back to back in `from`, beside the kernels that are queued
  /// next. Until the compute stream has waited for the result, `out` must be kept and left alone.
  virtual Event upload_ahead(PinnedBuffer from, std::span<const Array> out) = 0;
  /// The only call here that waits for the device. A GPU reports an earlier kernel's error here.
  virtual void download(const Array& in, void* host) = 0;

  /// Strided.
  virtual void fill(Scalar value, const Array& out) = 0;
  /// 0, 1, 2, ... in int64.
  virtual void iota(const Array& out) = 0;
  /// Strided, of one shape. Converts the dtype.
  virtual void copy(const Array& in, const Array& out) = 0;
  /// Strided, of one shape. The inputs have `dtype`; one of them may be `out` itself.
  virtual void map(const Formula& formula, DType dtype, std::span<const Operand> inputs,
                   const Array& out) = 0;

  /// Both reduce the middle of [outer, n, inner], in an order that the shape alone decides.
  virtual void sum(const Array& in, const Array& out) = 0;
  virtual void arg_extreme(const Array& in, bool largest, const Array& out) = 0;

  /// out = a b + bias, for a [batch, m, k] and b [batch, k, n] with k > 0, each row- or
  /// column-major. `bias` is [n], or undefined. From bfloat16, `out` may be float32.
  virtual void matmul(const Array& a, const Array& b, const Array& bias, const Array& out) = 0;

  // An index or a label out of range is an error.

  /// out[i] = in[rows[i]], where `in` is strided. `op` is who gets the blame.
  virtual void gather_rows(const Array& in, const Array& rows, const Array& out,
                           BadIndex::Kind op) = 0;
  /// out[o, j, i] = in[o, index[o, j, i], i], where `index` is strided.
  virtual void gather(const Array& in, const Array& index, const Array& out) = 0;
  /// The opposite: out[o, index[o, j, i], i] += in[o, j, i], in the order of j.
  virtual void scatter_add(const Array& in, const Array& index, const Array& out) = 0;
  virtual void cross_entropy(const CrossEntropyJob& job) = 0;

  /// For matrices of float32 or float64. The arrays are a `Row`'s, and two may be undefined.
  virtual void map_rows(const rows::Any& formula, const Array& x, const Array& g, const Array& out,
                        const Array& factors) = 0;
  virtual void dropout(const DynamicArg<DropoutMask>& mask, const Array& in, const Array& out) = 0;
  /// Steps all the parameters in one call, so that a GPU can do it in one launch.
  virtual void optimizer_step(const StepRule& rule, std::span<const StepSlot> slots) = 0;
};

// Back ends are never destroyed, so a tensor in a static variable can outlive `main`.
Backend& cpu_backend();
Backend& cuda_backend(int index);
/// Throws, with the reason, unless that GPU can be used. Makes no context on it.
void require_gpu(int index);

/// That GPU's back end, or the one that defers its kernels for the calling thread's `Recording`.
Backend& gpu_backend(Device device);

inline Backend& backend(Device device) {
  return device.is_cpu() ? cpu_backend() : gpu_backend(device);
}

/// Waits for the GPUs that this process has used, and throws if a kernel found an index out of
/// range that no read has reported yet.
void check_kernels();
/// The same, and also throws if a rank that took part in a reduction with this one had such an
/// error. `op` names the save that this prevents.
void check_kernels_of_all_ranks(const char* op);

}  // namespace lockstep::detail
