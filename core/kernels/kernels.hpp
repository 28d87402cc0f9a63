#pragma once

// Computing on arrays, on any device. These functions allocate results, broadcast, and hand the
// back end the simple cases that it is promised. The ops above them check the user's shapes.

#include <initializer_list>

#include <lockstep/core/array.hpp>
#include <lockstep/core/kernels/bad_index.hpp>
#include <lockstep/core/kernels/formula.hpp>

namespace lockstep::detail::kernels {

void require_same_device(const char* op, const Array& a, const Array& b);

Array full(const Shape& shape, Scalar value, DType dtype, Device device = {});
void fill(Scalar value, const Array& out);
/// 0 to count - 1, in int64.
Array iota(std::int64_t count, Device device);

/// `host` holds contiguous elements of the array's dtype.
Array from_host(const void* host, const Shape& shape, DType dtype, Device device = {});
void to_host(const Array& in, void* host);

/// Broadcasts, and converts dtype and device. The two may overlap.
void copy(const Array& in, const Array& out);
Array clone(const Array& in);

// These return `in`, or a view of it, where they can.
Array contiguous(const Array& in);
Array to(const Array& in, DType dtype, Device device);
inline Array to(const Array& in, DType dtype) { return to(in, dtype, in.device()); }
Array reshape(const Array& in, const Shape& shape);

/// Applies a formula elementwise, computing in `dtype`. Inputs are broadcast to `out`, which they
/// may overlap.
void map(const Formula& formula, DType dtype, std::initializer_list<Operand> inputs,
         const Array& out);

/// target = F(target, other)
template <class F>
void update(const Array& target, const Operand& other) {
  map({F{}}, target.dtype(), {target, other}, target);
}

/// Zeros where `condition` is false.
Array masked(const Array& condition, const Array& values);

/// Sums away the dimensions that broadcasting from `shape` would have added or stretched. A sum of
/// bfloat16 is float32, and one of integers int64. It is written to `place` if that fits it.
Array sum_to(const Array& in, const Shape& shape, const Array& place = {});
/// Where along `dim` the largest or smallest element is. That dimension stays, with size 1.
Array arg_extreme(const Array& in, std::size_t dim, bool largest);

/// a b + bias, for two matrices, or two batches of them, of one floating-point dtype. Writes into
/// `out` if that is defined.
Array matmul(const Array& a, const Array& b, const Array& bias = {}, Array out = {});

/// For int64 `rows` of one dimension.
Array gather_rows(const Array& in, const Array& rows, BadIndex::Kind op = BadIndex::kIndexSelect);
/// `index` is int64, with the shape of `in` in all dimensions but `dim`.
Array gather(const Array& in, std::size_t dim, const Array& index);
/// The backward of `gather` from an input of that `shape`.
Array scatter_add(const Array& in, std::size_t dim, const Array& index, const Shape& shape);

}  // namespace lockstep::detail::kernels
