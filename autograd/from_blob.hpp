#pragma once

/// \file
/// Makes a tensor of memory that the program has already, without copying it.

#include <functional>
#include <optional>

#include <lockstep/autograd/tensor.hpp>

namespace lockstep {

/// Options for `from_blob`.
struct BlobOptions {
  /// For each dimension, the distance in elements from one index to the next. By default the
  /// elements are in row-major order, with no gaps.
  std::optional<Shape> strides = {};
  Device device = {};  ///< Where the memory is; the CPU by default.
  /// Is called with the pointer when the last tensor that uses the memory has gone. On a GPU, the
  /// queued kernels finish first. It must not throw.
  std::function<void(void*)> deleter = {};
};

namespace detail {
Tensor view_memory(const char* op, void* address, DType dtype, bool is_const, const Shape& shape,
                   const BlobOptions& options);
}  // namespace detail

/// Returns a tensor whose elements are the memory at `pointer`. Its dtype is that of `T`, which is
/// `float`, `double`, `int64_t`, `uint8_t` or `bool`. The memory must stay valid for as long as the
/// tensor or a view of it is used. If `T` is const or the strides overlap, writing to it throws.
///
/// The program may change the memory between ops. An op that needs the values for backward keeps a
/// copy, so the gradient is that of the values which forward read.
///
/// Throws if the pointer is null, misaligned or on another device, or if the strides are negative
/// or do not suit the shape. The deleter is then not called.
template <class T>
Tensor from_blob(T* pointer, const Shape& shape, const BlobOptions& options = {}) {
  return detail::view_memory("from_blob", const_cast<std::remove_const_t<T>*>(pointer),
                             detail::dtype_stored_as<T>(), std::is_const_v<T>, shape, options);
}

}  // namespace lockstep
