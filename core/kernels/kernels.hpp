#pragma once

// Computation on arrays, on any device. These functions sit between the ops and `Backend`. They
// allocate results, broadcast, and reduce each call to one of the simple cases that a backend
// handles. They do not check shapes, because the ops have done so.

#include <initializer_list>

#include <lockstep/core/array.hpp>
#include <lockstep/core/kernels/bad_index.hpp>
#include <lockstep/core/kernels/formula.hpp>

namespace lockstep::detail::kernels {

/// Throws an error that names `op` if the arrays are on different devices.
void require_same_device(const char* op, const Array& a, const Array& b);
/// Throws an error that names `op` if `number` is outside the range of `dtype`.
void require_fits(const char* op, Scalar number, DType dtype);

/// Returns a new array with `value` in every element.
Array full(const Shape& shape, Scalar value, DType dtype, Device device = {});
/// Sets every element of `out` to `value`.
void fill(Scalar value, const Array& out);
/// Returns the int64 array 0, 1, ..., count - 1.
Array iota(std::int64_t count, Device device);

/// Returns a new array with a copy of `host`, which holds contiguous elements of type `dtype`.
Array from_host(const void* host, const Shape& shape, DType dtype, Device device = {});
/// Copies the elements to `host` in row-major order. It waits for the device.
void to_host(const Array& in, void* host);

/// Copies `in` to `out`. It broadcasts, and converts the dtype and device. The two may overlap.
void copy(const Array& in, const Array& out);
/// Returns a contiguous copy.
Array clone(const Array& in);

/// Returns `in` if it is contiguous, or else a contiguous copy.
Array contiguous(const Array& in);
/// Returns `in` if it has that dtype and device, or else a converted copy.
Array to(const Array& in, DType dtype, Device device);
/// Returns `in` if it has that dtype, or else a converted copy on the same device.
inline Array to(const Array& in, DType dtype) { return to(in, dtype, in.device()); }
/// Returns a view with that shape if the strides allow one, or else a copy.
Array reshape(const Array& in, const Shape& shape);

/// Applies a formula elementwise, computing in `dtype`. The inputs are broadcast to the shape of
/// `out`, and may overlap it.
void map(const Formula& formula, DType dtype, std::initializer_list<Operand> inputs,
         const Array& out);

/// Computes target = F(target, other) in place.
template <class F>
void update(const Array& target, const Operand& other) {
  map({F{}}, target.dtype(), {target, other}, target);
}

/// The backward of broadcasting: sums `in` down to `shape`. Returns `in` itself if it has that
/// shape already. Otherwise a sum of bfloat16 is float32, and a sum of integers is int64. The sum
/// is written to `destination` if that is defined and has the right dtype and device. The order of
/// the additions, and so the last bits, may depend on the strides of `in`.
Array sum_to(const Array& in, const Shape& shape, const Array& destination = {});
/// Returns the index along `dim` of the largest or the smallest element. The result keeps that
/// dimension, with size 1.
Array arg_extreme(const Array& in, std::size_t dim, bool largest);
/// Returns the p-norm of all elements of a floating-point array, as a scalar. `p` may be infinity.
/// The result for bfloat16 is float32. It overflows only if the norm itself is out of range.
Array norm(const Array& in, double p);

/// Returns a b + bias, for two matrices or two batches of matrices with the same floating-point
/// dtype. It writes the result to `out` if that is defined, and applies ReLU to it if `then_relu`.
Array matmul(const Array& a, const Array& b, const Array& bias = {}, Array out = {},
             bool then_relu = false);

/// Returns in[rows[0]], in[rows[1]] and so on, stacked. `rows` is int64 with one dimension. `op` is
/// the op to name in the error for an index out of range.
Array gather_rows(const Array& in, const Array& rows, BadIndex::Kind op = BadIndex::kIndexSelect);
/// Picks elements along `dim`, as PyTorch's `gather` does. `index` is int64, and has the sizes of
/// `in` in every other dimension.
Array gather(const Array& in, std::size_t dim, const Array& index);
/// The backward of `gather`, whose input had that `shape`. The result for bfloat16 is float32.
Array scatter_add(const Array& in, std::size_t dim, const Array& index, const Shape& shape);

}  // namespace lockstep::detail::kernels
