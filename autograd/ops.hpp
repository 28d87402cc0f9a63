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

struct AllcloseOptions {
  double rtol = 1e-5;
  double atol = 1e-8;
  bool equal_nan = false;
};
/// Whether |a - b| <= atol + rtol |b| everywhere, after broadcasting. Waits for the device.
bool allclose(const Tensor& a, const Tensor& b, const AllcloseOptions& options = {});

// For bool tensors.
Tensor operator&(const Tensor& a, const Tensor& b);
Tensor operator|(const Tensor& a, const Tensor& b);
Tensor operator~(const Tensor& x);

Tensor isnan(const Tensor& x);
Tensor isfinite(const Tensor& x);
/// `a` where the bool `condition` is true, and else `b`. All three are broadcast.
Tensor where(const Tensor& condition, const TensorOrScalar& a, const TensorOrScalar& b);
Tensor maximum(const Tensor& a, const Tensor& b);
Tensor minimum(const Tensor& a, const Tensor& b);

inline Tensor relu(const Tensor& x) { return x.relu(); }
inline Tensor exp(const Tensor& x) { return x.exp(); }
inline Tensor log(const Tensor& x) { return x.log(); }
inline Tensor sqrt(const Tensor& x) { return x.sqrt(); }
inline Tensor square(const Tensor& x) { return x.square(); }
inline Tensor abs(const Tensor& x) { return x.abs(); }
inline Tensor sin(const Tensor& x) { return x.sin(); }
inline Tensor cos(const Tensor& x) { return x.cos(); }
inline Tensor tanh(const Tensor& x) { return x.tanh(); }
inline Tensor sigmoid(const Tensor& x) { return x.sigmoid(); }
/// The exact form, with erf.
Tensor gelu(const Tensor& x);
Tensor silu(const Tensor& x);
Tensor softplus(const Tensor& x);
Tensor leaky_relu(const Tensor& x, double negative_slope = 0.01);
Tensor pow(const TensorOrScalar& base, const TensorOrScalar& exponent);
inline Tensor clamp(const Tensor& x, const TensorOrScalar& min, const TensorOrScalar& max) {
  return x.clamp(min, max);
}
inline Tensor softmax(const Tensor& x, std::int64_t dim) { return x.softmax(dim); }
inline Tensor log_softmax(const Tensor& x, std::int64_t dim) { return x.log_softmax(dim); }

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
inline Tensor var(const Tensor& x, const Dims& dims = {}, const VarianceOptions& options = {}) {
  return x.var(dims, options);
}
Tensor var(const Tensor& x, std::integral auto dim, const VarianceOptions& options = {}) {
  return x.var(dim, options);
}
inline Tensor max(const Tensor& x) { return x.max(); }
inline ValuesAndIndices max(const Tensor& x, std::int64_t dim, bool keepdim = false) {
  return x.max(dim, keepdim);
}
inline Tensor min(const Tensor& x) { return x.min(); }
inline ValuesAndIndices min(const Tensor& x, std::int64_t dim, bool keepdim = false) {
  return x.min(dim, keepdim);
}
inline Tensor argmin(const Tensor& x) { return x.argmin(); }
inline Tensor argmin(const Tensor& x, std::int64_t dim, bool keepdim = false) {
  return x.argmin(dim, keepdim);
}
inline Tensor argmax(const Tensor& x) { return x.argmax(); }
inline Tensor argmax(const Tensor& x, std::int64_t dim, bool keepdim = false) {
  return x.argmax(dim, keepdim);
}

inline Tensor permute(const Tensor& x, const Dims& order) { return x.permute(order); }
inline Tensor squeeze(const Tensor& x, std::int64_t dim) { return x.squeeze(dim); }
inline Tensor unsqueeze(const Tensor& x, std::int64_t dim) { return x.unsqueeze(dim); }
inline std::vector<Tensor> split(const Tensor& x, std::int64_t size, std::int64_t dim = 0) {
  return x.split(size, dim);
}
inline Tensor index_select(const Tensor& x, std::int64_t dim, const Tensor& index) {
  return x.index_select(dim, index);
}
inline Tensor gather(const Tensor& x, std::int64_t dim, const Tensor& index) {
  return x.gather(dim, index);
}
inline Tensor tril(const Tensor& x, std::int64_t diagonal = 0) { return x.tril(diagonal); }
inline Tensor triu(const Tensor& x, std::int64_t diagonal = 0) { return x.triu(diagonal); }
inline Tensor reshape(const Tensor& x, const Shape& shape) { return x.reshape(shape); }
inline Tensor flatten(const Tensor& x, std::int64_t start_dim = 0, std::int64_t end_dim = -1) {
  return x.flatten(start_dim, end_dim);
}
inline Tensor transpose(const Tensor& x, std::int64_t dim0, std::int64_t dim1) {
  return x.transpose(dim0, dim1);
}

/// [..., m, k] times [..., k, n], where the leading dimensions are broadcast. Either may be a
/// vector.
inline Tensor matmul(const Tensor& a, const Tensor& b) { return a.matmul(b); }
/// input weightᵀ + bias, for input [..., in], weight [out, in] and bias [out].
Tensor linear(const Tensor& input, const Tensor& weight, const Tensor& bias = {});
/// The rows of `weight` [count, width] that `indices` name, as [..., width].
Tensor embedding(const Tensor& indices, const Tensor& weight);
/// Brings the last dimensions, which are `normalized_shape`, to mean 0 and variance 1. Then
/// multiplies by `weight` and adds `bias`, where those are defined.
Tensor layer_norm(const Tensor& input, const Shape& normalized_shape, const Tensor& weight = {},
                  const Tensor& bias = {}, double eps = 1e-5);
/// Zeros each element with chance `p`, and scales up the others to keep the mean. Ranks get
/// different masks. For a loader's batch, with its samples outermost, they are together the mask
/// that one rank would get.
Tensor dropout(const Tensor& input, double p = 0.5, bool training = true);

/// Joins tensors along an existing dimension.
Tensor cat(const std::vector<Tensor>& tensors, std::int64_t dim = 0);
/// Joins tensors of one shape along a new dimension.
Tensor stack(const std::vector<Tensor>& tensors, std::int64_t dim = 0);

namespace detail {
/// relu(linear(...)), with one pass less over the result.
Tensor linear_relu(const Tensor& input, const Tensor& weight, const Tensor& bias);
}  // namespace detail

}  // namespace lockstep
