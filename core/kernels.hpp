#pragma once

// Computing on arrays, on any device. These functions allocate results, broadcast, and hand the
// back end the simple cases that it is promised. The ops above them check the user's shapes.

#include <initializer_list>
#include <span>

#include <lockstep/core/array.hpp>
#include <lockstep/core/formula.hpp>
#include <lockstep/core/sgd_rule.hpp>

namespace lockstep::detail::kernels {

void require_same_device(const char* op, const Array& a, const Array& b);

Array full(const Shape& shape, Scalar value, DType dtype, Device device = {});
void fill(Scalar value, const Array& out);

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

/// Sums away the dimensions that broadcasting from `shape` would have added or stretched.
Array sum_to(const Array& in, const Shape& shape);
Array argmax(const Array& in, std::size_t dim);

/// a b + bias, for matrices of one floating-point dtype. Writes into `out` if that is defined.
Array matmul(const Array& a, const Array& b, const Array& bias = {}, Array out = {});

Array gather_rows(const Array& in, const Array& rows);

struct CrossEntropy {
  Array losses;  ///< One for each row.
  Array slopes;  ///< Each loss's derivative by its row of logits, if asked for.
};
CrossEntropy cross_entropy(const Array& logits, const Array& labels, bool with_slopes);

void sgd_step(const SgdRule<double>& rule, std::span<const SgdSlot> slots);

}  // namespace lockstep::detail::kernels
