#pragma once

#include <span>

#include <lockstep/core/allocator.hpp>
#include <lockstep/core/array.hpp>
#include <lockstep/core/formula.hpp>
#include <lockstep/core/sgd_rule.hpp>
#include <lockstep/core/stream.hpp>

namespace lockstep::detail {

/// Everything that one device must provide. Kernels are queued on its compute stream.
///
/// kernels.cpp is the only caller of the kernels, and prepares their arguments: all are on this
/// device, outputs are allocated and not empty, and arrays are contiguous unless a comment says
/// "strided".
class Backend {
 public:
  virtual ~Backend() = default;

  virtual CachingAllocator& allocator() = 0;
  virtual Stream& compute_stream() = 0;

  /// The host memory may be reused as soon as this returns.
  virtual void upload(const void* host, const Array& out) = 0;
  /// The only call here that waits for the device. A GPU reports an earlier kernel's error here.
  virtual void download(const Array& in, void* host) = 0;

  /// Strided.
  virtual void fill(Scalar value, const Array& out) = 0;
  /// Strided, of one shape. Converts the dtype.
  virtual void copy(const Array& in, const Array& out) = 0;
  /// Strided, of one shape. The inputs have `dtype`; one of them may be `out` itself.
  virtual void map(const Formula& formula, DType dtype, std::span<const Operand> inputs,
                   const Array& out) = 0;

  /// Both reduce the middle of [outer, n, inner], in an order that the shape alone decides.
  virtual void sum(const Array& in, const Array& out) = 0;
  virtual void argmax(const Array& in, const Array& out) = 0;

  /// out = a b + bias, for a [m, k] and b [k, n] with k > 0, each row- or column-major.
  /// `bias` is [n], or undefined.
  virtual void matmul(const Array& a, const Array& b, const Array& bias, const Array& out) = 0;

  /// out[i] = in[rows[i]], where `in` is strided. A row out of range is an error.
  virtual void gather_rows(const Array& in, const Array& rows, const Array& out) = 0;

  /// Each row's loss, and its derivative by that row's logits unless `slopes` is undefined.
  /// A label out of range is an error.
  virtual void cross_entropy(const Array& logits, const Array& labels, const Array& losses,
                             const Array& slopes) = 0;

  /// Steps all the parameters in one call, so that a GPU can do it in one launch.
  virtual void sgd_step(const SgdRule<double>& rule, std::span<const SgdSlot> slots) = 0;
};

// Back ends are never destroyed, so a tensor in a static variable can outlive `main`.
Backend& cpu_backend();
Backend& cuda_backend(int index);
/// Throws, with the reason, unless that GPU can be used. Makes no context on it.
void require_gpu(int index);

inline Backend& backend(Device device) {
  return device.is_cpu() ? cpu_backend() : cuda_backend(device.index());
}

}  // namespace lockstep::detail
