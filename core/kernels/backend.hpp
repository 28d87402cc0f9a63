#pragma once

#include <functional>
#include <optional>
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

// Each job is defined in the header of its family of kernels, in this folder.
struct AttentionJob;
struct ConvolutionJob;
struct FusedAttentionJob;
struct NormalizationJob;
struct PoolJob;
struct ResampleJob;
struct ScanJob;
struct SortJob;
struct UnfoldJob;

/// Pinned (page-locked) host memory, which a GPU can copy from while the host does other work.
using PinnedBuffer = std::shared_ptr<std::byte[]>;

/// Everything that a device must provide: memory, a stream, copies to and from the host, and
/// kernels. Each kernel is queued on the compute stream.
///
/// The kernels check no shapes. Their caller, usually kernels.cpp, makes sure that every array is
/// on this device, that outputs are allocated and not empty, and that arrays are contiguous unless
/// a comment says that they may be strided.
class Backend {
 public:
  virtual ~Backend() = default;

  /// The allocator of this device's memory.
  virtual CachingAllocator& allocator() = 0;
  /// The stream that kernels are queued on.
  virtual Stream& compute_stream() = 0;

  /// Calls `queue`, and returns a graph of the work that it queues from this thread. None of that
  /// work runs until the graph is launched. Throws on the CPU.
  virtual std::unique_ptr<DeviceGraph> capture(const std::function<void()>& queue) = 0;

  /// Copies host memory to `out`. The caller may reuse the host memory as soon as this returns.
  virtual void upload(const void* host, const Array& out) = 0;
  /// Returns a buffer of at least `bytes` for `upload_async`. Any thread may call it. Both throw on
  /// the CPU.
  virtual PinnedBuffer pinned_buffer(std::int64_t bytes) = 0;
  /// Starts copying a batch to `out`, whose arrays lie back to back in `from`. The copy overlaps
  /// with the kernels that are queued next. The caller must keep `out` alive and unused until the
  /// compute stream has waited for the returned event.
  virtual Event upload_async(PinnedBuffer from, std::span<const Array> out) = 0;
  /// Copies `in` to host memory, and so waits for the kernels queued before it. On a GPU, it throws
  /// if one of those found an index or a target out of range.
  virtual void download(const Array& in, void* host) = 0;

  /// Sets every element of `out`, which may be strided, to `value`.
  virtual void fill(Scalar value, const Array& out) = 0;
  /// Fills the int64 array `out` with 0, 1, 2 and so on.
  virtual void iota(const Array& out) = 0;
  /// Copies `in` to `out`, converting the dtype. They have the same shape, and may be strided.
  virtual void copy(const Array& in, const Array& out) = 0;
  /// Applies `formula` elementwise. The input arrays have `dtype` and the shape of `out`, and one
  /// of them may be `out` itself. All may be strided. On a GPU, a bfloat16 array may take the place
  /// of a float32 one.
  virtual void map(const Formula& formula, DType dtype, std::span<const Operand> inputs,
                   const Array& out) = 0;

  /// Sums `in`, of shape [outer, n, inner], over n. The order of the additions depends only on the
  /// shape, so every run gives the same bits.
  virtual void sum(const Array& in, const Array& out) = 0;
  /// Finds the index along n of the largest or the smallest element of `in`, whose shape is [outer,
  /// n, inner].
  virtual void arg_extreme(const Array& in, bool largest, const Array& out) = 0;

  /// Computes out = a b + bias, and applies ReLU to it if `then_relu`. `a` is [batch, m, k] and `b`
  /// is [batch, k, n], with k > 0. Each may be row-major or column-major. `bias` is [n], or
  /// undefined. If the inputs are bfloat16, `out` may be float32, provided that there is no bias.
  virtual void matmul(const Array& a, const Array& b, const Array& bias, bool then_relu,
                      const Array& out) = 0;

  // In the next five kernels, an index or a target out of range is an error. The CPU throws at
  // once. A GPU throws later, from `download` or `check_kernels`.

  /// Computes out[i] = in[rows[i]]. `in` may be strided. `op` is the op that an error names.
  virtual void gather_rows(const Array& in, const Array& rows, const Array& out,
                           BadIndex::Kind op) = 0;
  /// Computes out[o, j, i] = in[o, index[o, j, i], i]. `index` may be strided.
  virtual void gather(const Array& in, const Array& index, const Array& out) = 0;
  /// The backward of `gather`: out[o, index[o, j, i], i] += in[o, j, i], in order of j. A GPU skips
  /// a bad index here, since `gather` has reported it.
  virtual void scatter_add(const Array& in, const Array& index, const Array& out) = 0;
  /// Computes each row's loss and, if the job asks for it, the gradient. On a GPU, the logits may
  /// be bfloat16 if there is no label smoothing. The other arrays are then float32.
  virtual void cross_entropy(const CrossEntropyJob& job) = 0;
  /// Checks that the float32 or float64 `targets` lie in [0, 1], give or take `tolerance`.
  virtual void check_probabilities(const Array& targets, double tolerance) = 0;

  /// Applies `formula` to each row of a float32 or float64 matrix. `Row` describes the arrays. `g`,
  /// `out` and `factors` are undefined if the formula does not use them.
  virtual void map_rows(const rows::Any& formula, const Array& x, const Array& g, const Array& out,
                        const Array& factors) = 0;
  /// Applies the dropout mask to `in`. `in` and `out` are both contiguous, or both channels-last
  /// with each image inside one of the mask's samples.
  virtual void dropout(const DynamicArg<DropoutMask>& mask, const Array& in, const Array& out) = 0;
  /// Updates all the parameters in one call, so that a GPU can handle many in each launch.
  virtual void optimizer_step(const StepRule& rule, std::span<const StepSlot> slots) = 0;

  /// Copies the patches of images into the columns of a matrix (im2col), or adds them back.
  virtual void unfold(const UnfoldJob& job) = 0;
  /// Computes max or average pooling, or its gradient.
  virtual void pool(const PoolJob& job) = 0;
  /// Resizes images by interpolation, or computes the gradient of that.
  virtual void resample(const ResampleJob& job) = 0;
  /// Computes one step of a normalisation or of its gradient.
  virtual void normalize(const NormalizationJob& job) = 0;
  /// Turns a block of attention's scores into weights, and finds their gradients.
  virtual void attend(const AttentionJob& job) = 0;
  /// Computes all of attention, or its gradients. The job says which inputs a device takes.
  virtual void attend_fused(const FusedAttentionJob& job) = 0;
  /// Sorts along one dimension.
  virtual void sort(const SortJob& job) = 0;
  /// Computes running sums along one dimension.
  virtual void scan(const ScanJob& job) = 0;

  /// Returns the bytes of workspace that this device's convolution library (oneDNN or cuDNN) needs
  /// for the job, or nothing if it cannot run the job. It reads only shapes, strides and dtypes.
  virtual std::optional<std::int64_t> convolution_workspace(const ConvolutionJob& job) = 0;
  /// Runs a job that `convolution_workspace` has accepted.
  virtual void convolve(const ConvolutionJob& job) = 0;
};

/// The CPU's backend. No backend is ever destroyed, so a tensor in a static variable can outlive
/// `main`.
Backend& cpu_backend();
/// That GPU's backend, which is made at the first call. Throws as `require_gpu` does.
Backend& cuda_backend(int index);
/// Throws, with the reason, if that GPU cannot be used. It creates no CUDA context.
void require_gpu(int index);
/// Returns the 16 bytes that identify that GPU in every process, whatever its number there.
std::string gpu_uuid(int index);
/// Selects that GPU, and returns the CUDA handle of its compute stream.
CUstream_st* cuda_stream(int index);
/// Returns the only device that can use the memory at `address`. It returns nothing for memory that
/// several can use, and if this process has not used a GPU yet.
std::optional<Device> device_of_address(const void* address);

/// Returns `cuda_backend` for that GPU. But while this thread's `GraphCapture` is deferring the
/// GPU's kernels, returns the backend that defers them.
Backend& gpu_backend(Device device);

/// The backend that this thread's kernels for `device` go to.
inline Backend& backend(Device device) {
  return device.is_cpu() ? cpu_backend() : gpu_backend(device);
}

/// Waits for the GPUs that this process has used. Throws if a kernel found an index out of range
/// and that has not been reported yet.
void check_kernels();
/// Like `check_kernels`, but also throws if another rank had such an error before a reduction that
/// it shared with this rank. Call it before saving a model. `op` names that save in the error.
void check_kernels_of_all_ranks(const char* op);

}  // namespace lockstep::detail
