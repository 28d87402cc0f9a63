#pragma once

/// \file
/// Functions that make new tensors, and the random number generator that some of them draw from.

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <vector>

#include <lockstep/autograd/tensor.hpp>

namespace lockstep {

/// The dtype, device and gradient setting of a new tensor. Every function that takes these options
/// throws `Error` if a size is negative, or if its values would be outside the range of the dtype.
struct TensorOptions {
  std::optional<DType> dtype = {};  ///< If unset, it is float32 unless the function says otherwise.
  Device device = {};               ///< Where the elements are stored; the CPU by default.
  /// Whether backward computes a gradient for the tensor. This needs a floating-point dtype.
  bool requires_grad = false;
  /// For `rand`, `randn` and `randint`: whether the first dimension counts the samples of the
  /// current batch. Each rank and micro-batch then gets its rows of the numbers that one rank would
  /// draw. If unset, it does if its size is this rank's number of rows, unless the ranks' seeds
  /// differ. If it is true and the size is another, the function throws.
  std::optional<bool> per_sample = {};
};

namespace detail {
Tensor copy_from_host(const void* values, std::int64_t count, DType dtype, const Shape& shape);
}

/// Copies `values`, in row-major order, into a CPU tensor of `shape`. One size may be -1, and is
/// then inferred. Throws if the number of values does not fit the shape.
///
/// The dtype follows `T`: `float` gives float32, `double` float64, `bool` bool, `uint8_t` uint8 and
/// any other integer int64.
template <class T>
  requires std::is_arithmetic_v<T>
Tensor tensor(const std::vector<T>& values, const Shape& shape = {-1}) {
  constexpr DType kDType = detail::dtype_for<T>();
  const auto copy = [&](const auto& stored) {
    return detail::copy_from_host(stored.data(), std::ssize(stored), kDType, shape);
  };
  if constexpr (kDType == DType::Bool) {
    return copy(std::vector<std::uint8_t>(values.begin(), values.end()));
  } else if constexpr (sizeof(T) == detail::element_size(kDType)) {
    return copy(values);
  } else {
    using Stored = std::conditional_t<kDType == DType::Int64, std::int64_t, double>;
    return copy(std::vector<Stored>(values.begin(), values.end()));
  }
}

/// Does the same for a braced list, as in `tensor({1.0F, 2.0F})`.
template <class T>
  requires std::is_arithmetic_v<T>
Tensor tensor(std::initializer_list<T> values, const Shape& shape = {-1}) {
  return tensor(std::vector<T>(values), shape);
}

/// Returns a tensor whose elements have no particular values, for the program to fill.
Tensor empty(const Shape& shape, const TensorOptions& options = {});
/// Returns a tensor filled with 0.
Tensor zeros(const Shape& shape, const TensorOptions& options = {});
/// Returns a tensor filled with 1.
Tensor ones(const Shape& shape, const TensorOptions& options = {});
/// Returns a tensor filled with `value`. By default the dtype follows the value: bool, int64 or
/// float32.
Tensor full(const Shape& shape, Scalar value, const TensorOptions& options = {});
/// Returns a contiguous `empty` tensor that has the shape, dtype and device of `like`.
Tensor empty_like(const Tensor& like);
/// Returns a tensor filled with 0 that has the shape, dtype and device of `like`.
Tensor zeros_like(const Tensor& like);
/// Returns a tensor filled with 1 that has the shape, dtype and device of `like`.
Tensor ones_like(const Tensor& like);
/// Returns a tensor filled with `value` that has the shape, dtype and device of `like`.
Tensor full_like(const Tensor& like, Scalar value);
/// Returns the identity matrix of shape [size, size].
Tensor eye(std::int64_t size, const TensorOptions& options = {});

/// Returns the vector `start`, `start + step` and so on, up to but not including `end`. By default
/// it is int64 if all three are integers. Throws if `step` is 0 or leads away from `end`.
Tensor arange(Scalar start, Scalar end, Scalar step = 1, const TensorOptions& options = {});
/// Returns `arange(0, end, 1, options)`.
Tensor arange(Scalar end, const TensorOptions& options = {});

/// Seeds the calling thread's random number generator. It then draws the same sequence as PyTorch's
/// CPU generator does after `torch.manual_seed(seed)`.
///
/// The main thread has seed 0 until it calls this. Any other thread gets a seed of its own, made
/// from the main thread's, at its first draw. That draw throws if a thread that was started later
/// has drawn already, so threads that draw at the same time must seed themselves.
void manual_seed(std::uint64_t seed);
/// Returns the state of the calling thread's generator as an int64 tensor. The state determines all
/// of the thread's later random numbers, including dropout masks.
Tensor get_rng_state();
/// Restores a state from `get_rng_state`. Throws if the tensor does not have the form of one.
void set_rng_state(const Tensor& state);
/// Returns numbers drawn uniformly from [0, 1). Throws unless the dtype is float32 or float64.
Tensor rand(const Shape& shape, const TensorOptions& options = {});
/// Returns numbers drawn from the normal distribution with mean 0 and variance 1. Throws unless the
/// dtype is float32 or float64.
Tensor randn(const Shape& shape, const TensorOptions& options = {});
/// Returns integers drawn uniformly from `low` up to but not including `high`, as int64 by default.
/// Throws unless `low` is less than `high`.
Tensor randint(std::int64_t low, std::int64_t high, const Shape& shape,
               const TensorOptions& options = {});
/// Returns the integers from 0 to `count - 1` in a random order, as int64 by default.
Tensor randperm(std::int64_t count, const TensorOptions& options = {});

}  // namespace lockstep
