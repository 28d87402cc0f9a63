#pragma once

#include <vector>

#include <lockstep/autograd/tensor.hpp>

namespace lockstep {

// Arithmetic broadcasts and promotes dtypes by PyTorch's rules. Division is always true division.
Tensor operator-(const Tensor& x);
Tensor operator+(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor operator-(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor operator*(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor operator/(const TensorOrScalar& a, const TensorOrScalar& b);

// Comparisons are elementwise, and give bool tensors.
Tensor operator==(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor operator!=(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor operator<(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor operator<=(const TensorOrScalar& a, const TensorOrScalar& b);
inline Tensor operator>(const TensorOrScalar& a, const TensorOrScalar& b) { return b < a; }
inline Tensor operator>=(const TensorOrScalar& a, const TensorOrScalar& b) { return b <= a; }

/// Whether the shapes are the same and all values are equal. Waits for the device.
bool equal(const Tensor& a, const Tensor& b);

inline Tensor relu(const Tensor& x) { return x.relu(); }
inline Tensor exp(const Tensor& x) { return x.exp(); }
inline Tensor log(const Tensor& x) { return x.log(); }
inline Tensor sqrt(const Tensor& x) { return x.sqrt(); }
inline Tensor square(const Tensor& x) { return x.square(); }

inline Tensor sum(const Tensor& x) { return x.sum(); }
inline Tensor sum(const Tensor& x, const Dims& dims, bool keepdim = false) {
  return x.sum(dims, keepdim);
}
Tensor sum(const Tensor& x, std::integral auto dim, bool keepdim = false) {
  return x.sum(dim, keepdim);
}
inline Tensor mean(const Tensor& x) { return x.mean(); }
inline Tensor mean(const Tensor& x, const Dims& dims, bool keepdim = false) {
  return x.mean(dims, keepdim);
}
Tensor mean(const Tensor& x, std::integral auto dim, bool keepdim = false) {
  return x.mean(dim, keepdim);
}
inline Tensor argmax(const Tensor& x) { return x.argmax(); }
inline Tensor argmax(const Tensor& x, std::int64_t dim, bool keepdim = false) {
  return x.argmax(dim, keepdim);
}

inline Tensor reshape(const Tensor& x, const Shape& shape) { return x.reshape(shape); }
inline Tensor flatten(const Tensor& x, std::int64_t start_dim = 0, std::int64_t end_dim = -1) {
  return x.flatten(start_dim, end_dim);
}
inline Tensor transpose(const Tensor& x, std::int64_t dim0, std::int64_t dim1) {
  return x.transpose(dim0, dim1);
}

/// The product of a [..., k] with a matrix b [k, n] or a vector b [k].
inline Tensor matmul(const Tensor& a, const Tensor& b) { return a.matmul(b); }
/// input weightᵀ + bias, for input [..., in], weight [out, in] and bias [out].
Tensor linear(const Tensor& input, const Tensor& weight, const Tensor& bias = {});

/// Joins tensors of one dtype along an existing dimension.
Tensor cat(const std::vector<Tensor>& tensors, std::int64_t dim = 0);
/// Joins tensors of one dtype and shape along a new dimension.
Tensor stack(const std::vector<Tensor>& tensors, std::int64_t dim = 0);

}  // namespace lockstep
