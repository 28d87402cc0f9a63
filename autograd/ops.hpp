#pragma once

/// \file
/// Operators and free functions on tensors, which follow the rules that `Tensor` gives for
/// broadcasting, promotion, devices and errors.

#include <vector>

#include <lockstep/autograd/tensor.hpp>

namespace lockstep {

/// Negates each element. Throws on a bool tensor.
Tensor operator-(const Tensor& x);
/// Adds elementwise. In this and the other binary operators, one operand may be a number.
Tensor operator+(const TensorOrScalar& a, const TensorOrScalar& b);
/// Subtracts elementwise. Throws if both operands are bool.
Tensor operator-(const TensorOrScalar& a, const TensorOrScalar& b);
/// Multiplies elementwise. For the matrix product, see `matmul`.
Tensor operator*(const TensorOrScalar& a, const TensorOrScalar& b);
/// Divides elementwise. This is true division: two integers give float32.
Tensor operator/(const TensorOrScalar& a, const TensorOrScalar& b);

/// Returns a bool tensor that is true where `a` equals `b`. For a single `bool`, see `equal`.
Tensor operator==(const TensorOrScalar& a, const TensorOrScalar& b);
/// Returns a bool tensor that is true where `a` differs from `b`.
Tensor operator!=(const TensorOrScalar& a, const TensorOrScalar& b);
/// Returns a bool tensor that is true where `a` is less than `b`.
Tensor operator<(const TensorOrScalar& a, const TensorOrScalar& b);
/// Returns a bool tensor that is true where `a` is less than or equal to `b`.
Tensor operator<=(const TensorOrScalar& a, const TensorOrScalar& b);
/// Returns a bool tensor that is true where `a` is greater than `b`.
inline Tensor operator>(const TensorOrScalar& a, const TensorOrScalar& b) { return b < a; }
/// Returns a bool tensor that is true where `a` is greater than or equal to `b`.
inline Tensor operator>=(const TensorOrScalar& a, const TensorOrScalar& b) { return b <= a; }

/// Returns whether the tensors have the same shape and equal values. Their dtypes may differ, and
/// NaN equals nothing. Waits for the device.
bool equal(const Tensor& a, const Tensor& b);

/// Options for `allclose`.
struct AllcloseOptions {
  double rtol = 1e-5;      ///< The tolerance relative to the magnitude of `b`.
  double atol = 1e-8;      ///< The absolute tolerance.
  bool equal_nan = false;  ///< Counts two NaNs in the same place as close.
};
/// Returns whether `abs(a - b) <= atol + rtol * abs(b)` holds everywhere, after broadcasting. An
/// infinity is close only to itself. Waits for the device.
bool allclose(const Tensor& a, const Tensor& b, const AllcloseOptions& options = {});

/// Returns the elementwise logical AND. Throws unless both tensors are bool.
Tensor operator&(const Tensor& a, const Tensor& b);
/// Returns the elementwise logical OR. Throws unless both tensors are bool.
Tensor operator|(const Tensor& a, const Tensor& b);
/// Returns the elementwise logical NOT. Throws unless the tensor is bool.
Tensor operator~(const Tensor& x);

/// Returns a bool tensor that is true where `x` is NaN.
Tensor isnan(const Tensor& x);
/// Returns a bool tensor that is true where `x` is neither NaN nor infinite.
Tensor isfinite(const Tensor& x);
/// Returns `a` where `condition` is true and `b` elsewhere. All three are broadcast together.
/// Throws unless `condition` is bool, or if a number is outside the range of the result's dtype.
Tensor where(const Tensor& condition, const TensorOrScalar& a, const TensorOrScalar& b);
/// Returns the larger of each pair of elements, or NaN if either is NaN. Where the two are equal,
/// each gets half of the gradient. Where either is NaN, both get all of it.
Tensor maximum(const Tensor& a, const Tensor& b);
/// Returns the smaller of each pair of elements, by the rules of `maximum`.
Tensor minimum(const Tensor& a, const Tensor& b);

/// Returns max(x, 0) elementwise; see `Tensor::relu`.
inline Tensor relu(const Tensor& x) { return x.relu(); }
/// Returns e to the power of each element; see `Tensor::exp`.
inline Tensor exp(const Tensor& x) { return x.exp(); }
/// Returns the natural logarithm of each element; see `Tensor::log`.
inline Tensor log(const Tensor& x) { return x.log(); }
/// Returns the square root of each element; see `Tensor::sqrt`.
inline Tensor sqrt(const Tensor& x) { return x.sqrt(); }
/// Returns the square of each element; see `Tensor::square`.
inline Tensor square(const Tensor& x) { return x.square(); }
/// Returns the absolute value of each element; see `Tensor::abs`.
inline Tensor abs(const Tensor& x) { return x.abs(); }
/// Returns the sine of each element; see `Tensor::sin`.
inline Tensor sin(const Tensor& x) { return x.sin(); }
/// Returns the cosine of each element; see `Tensor::cos`.
inline Tensor cos(const Tensor& x) { return x.cos(); }
/// Returns the hyperbolic tangent of each element; see `Tensor::tanh`.
inline Tensor tanh(const Tensor& x) { return x.tanh(); }
/// Returns 1 / (1 + exp(-x)) elementwise; see `Tensor::sigmoid`.
inline Tensor sigmoid(const Tensor& x) { return x.sigmoid(); }
/// Returns x Φ(x) elementwise, where Φ is the standard normal distribution function. This is the
/// exact form with erf, not the tanh approximation. Integers give float32.
Tensor gelu(const Tensor& x);
/// Returns the approximation of `gelu` by tanh, which GPT-2 uses. Integers give float32.
Tensor gelu_tanh(const Tensor& x);
/// Returns `x * sigmoid(x)`. Integers give float32.
Tensor silu(const Tensor& x);
/// Returns log(1 + exp(x)) elementwise, without overflow. Integers give float32.
Tensor softplus(const Tensor& x);
/// Returns `x` where it is positive, and `x * negative_slope` elsewhere.
Tensor leaky_relu(const Tensor& x, double negative_slope = 0.01);
/// Raises `base` to the power `exponent` elementwise; see `Tensor::pow`. Throws if both are
/// numbers.
Tensor pow(const TensorOrScalar& base, const TensorOrScalar& exponent);
/// Limits each element to the range from `min` to `max`; see `Tensor::clamp`.
inline Tensor clamp(const Tensor& x, const TensorOrScalar& min, const TensorOrScalar& max) {
  return x.clamp(min, max);
}
/// Returns exp(x) divided by its sum along `dim`; see `Tensor::softmax`.
inline Tensor softmax(const Tensor& x, std::int64_t dim) { return x.softmax(dim); }
/// Returns the logarithm of the softmax along `dim`; see `Tensor::log_softmax`.
inline Tensor log_softmax(const Tensor& x, std::int64_t dim) { return x.log_softmax(dim); }

/// Returns the sum of all elements; see `Tensor::sum`.
inline Tensor sum(const Tensor& x) { return x.sum(); }
/// Sums over `dims`; see `Tensor::sum`.
inline Tensor sum(const Tensor& x, const Dims& dims, bool keepdim = false) {
  return x.sum(dims, keepdim);
}
/// Sums over dimension `dim`; see `Tensor::sum`.
Tensor sum(const Tensor& x, detail::Dimension auto dim, bool keepdim = false) {
  return x.sum(dim, keepdim);
}
/// Returns the mean of all elements; see `Tensor::mean`.
inline Tensor mean(const Tensor& x) { return x.mean(); }
/// Averages over `dims`; see `Tensor::mean`.
inline Tensor mean(const Tensor& x, const Dims& dims, bool keepdim = false) {
  return x.mean(dims, keepdim);
}
/// Averages over dimension `dim`; see `Tensor::mean`.
Tensor mean(const Tensor& x, detail::Dimension auto dim, bool keepdim = false) {
  return x.mean(dim, keepdim);
}
/// Returns the variance over `dims`, or over all dimensions if it is empty; see `Tensor::var`.
inline Tensor var(const Tensor& x, const Dims& dims = {}, const VarianceOptions& options = {}) {
  return x.var(dims, options);
}
/// Returns the variance over dimension `dim`; see `Tensor::var`.
Tensor var(const Tensor& x, detail::Dimension auto dim, const VarianceOptions& options = {}) {
  return x.var(dim, options);
}
/// Returns the variance of all elements, with or without the correction; see `Tensor::var`.
Tensor var(const Tensor& x, std::same_as<bool> auto unbiased) { return x.var(unbiased); }
/// Returns the largest element; see `Tensor::max`.
inline Tensor max(const Tensor& x) { return x.max(); }
/// Returns the largest elements along `dim` and their positions; see `Tensor::max`.
inline ValuesAndIndices max(const Tensor& x, std::int64_t dim, bool keepdim = false) {
  return x.max(dim, keepdim);
}
/// Returns the smallest element; see `Tensor::min`.
inline Tensor min(const Tensor& x) { return x.min(); }
/// Returns the smallest elements along `dim` and their positions; see `Tensor::min`.
inline ValuesAndIndices min(const Tensor& x, std::int64_t dim, bool keepdim = false) {
  return x.min(dim, keepdim);
}
/// Returns the position of the smallest element in the flattened tensor; see `Tensor::argmin`.
inline Tensor argmin(const Tensor& x) { return x.argmin(); }
/// Returns the positions of the smallest elements along `dim`; see `Tensor::argmin`.
inline Tensor argmin(const Tensor& x, std::int64_t dim, bool keepdim = false) {
  return x.argmin(dim, keepdim);
}
/// Returns the position of the largest element in the flattened tensor; see `Tensor::argmax`.
inline Tensor argmax(const Tensor& x) { return x.argmax(); }
/// Returns the positions of the largest elements along `dim`; see `Tensor::argmax`.
inline Tensor argmax(const Tensor& x, std::int64_t dim, bool keepdim = false) {
  return x.argmax(dim, keepdim);
}
/// A bool is not a dimension.
void max(const Tensor& x, std::same_as<bool> auto dim, bool keepdim = false) = delete;
/// A bool is not a dimension.
void min(const Tensor& x, std::same_as<bool> auto dim, bool keepdim = false) = delete;
/// A bool is not a dimension.
void argmax(const Tensor& x, std::same_as<bool> auto dim, bool keepdim = false) = delete;
/// A bool is not a dimension.
void argmin(const Tensor& x, std::same_as<bool> auto dim, bool keepdim = false) = delete;

/// Returns a view with the dimensions in the given order; see `Tensor::permute`.
inline Tensor permute(const Tensor& x, const Dims& order) { return x.permute(order); }
/// Returns a view without dimension `dim`, if its size is 1; see `Tensor::squeeze`.
inline Tensor squeeze(const Tensor& x, std::int64_t dim) { return x.squeeze(dim); }
/// Returns a view with a new dimension of size 1; see `Tensor::unsqueeze`.
inline Tensor unsqueeze(const Tensor& x, std::int64_t dim) { return x.unsqueeze(dim); }
/// Splits `x` along `dim` into views of `size` each; see `Tensor::split`.
inline std::vector<Tensor> split(const Tensor& x, std::int64_t size, std::int64_t dim = 0) {
  return x.split(size, dim);
}
/// Returns the slices along `dim` at the positions in `index`; see `Tensor::index_select`.
inline Tensor index_select(const Tensor& x, std::int64_t dim, const Tensor& index) {
  return x.index_select(dim, index);
}
/// Picks one element along `dim` for each entry of `index`; see `Tensor::gather`.
inline Tensor gather(const Tensor& x, std::int64_t dim, const Tensor& index) {
  return x.gather(dim, index);
}
/// Returns the lower triangle of the last two dimensions; see `Tensor::tril`.
inline Tensor tril(const Tensor& x, std::int64_t diagonal = 0) { return x.tril(diagonal); }
/// Returns the upper triangle of the last two dimensions; see `Tensor::triu`.
inline Tensor triu(const Tensor& x, std::int64_t diagonal = 0) { return x.triu(diagonal); }
/// Returns the same elements in another shape; see `Tensor::reshape`.
inline Tensor reshape(const Tensor& x, const Shape& shape) { return x.reshape(shape); }
/// Merges the dimensions from `start_dim` to `end_dim` into one; see `Tensor::flatten`.
inline Tensor flatten(const Tensor& x, std::int64_t start_dim = 0, std::int64_t end_dim = -1) {
  return x.flatten(start_dim, end_dim);
}
/// Returns a view with the two dimensions swapped; see `Tensor::transpose`.
inline Tensor transpose(const Tensor& x, std::int64_t dim0, std::int64_t dim1) {
  return x.transpose(dim0, dim1);
}

/// Returns the matrix product of [..., m, k] and [..., k, n]; see `Tensor::matmul`.
inline Tensor matmul(const Tensor& a, const Tensor& b) { return a.matmul(b); }
/// Returns input weightᵀ + bias. The shapes are [..., in] for `input`, [out, in] for `weight`,
/// [out] for the optional `bias` and [..., out] for the result. Throws unless the shapes fit and
/// all three have the same floating-point dtype.
Tensor linear(const Tensor& input, const Tensor& weight, const Tensor& bias = {});
/// Looks up one row of `weight`, [count, width], for each entry of the int64 tensor `indices`,
/// [...], and returns them as [..., width]. An index outside [0, count) throws as in
/// `Tensor::index_select`.
Tensor embedding(const Tensor& indices, const Tensor& weight);
/// Normalises `input` to mean 0 and variance 1 over its last dimensions, whose sizes must be
/// `normalized_shape`. It then multiplies by `weight` and adds `bias`, which are optional and have
/// that shape. `eps` is added to the variance. Throws if a shape does not fit, `input` is not
/// floating-point or `eps` is negative.
Tensor layer_norm(const Tensor& input, const Shape& normalized_shape, const Tensor& weight = {},
                  const Tensor& bias = {}, double eps = 1e-5);
/// Sets each element to 0 with probability `p`, and divides the others by 1 - `p` to keep the mean.
/// Returns `input` itself if `training` is false. Throws unless `input` is floating-point and `p`
/// lies in [0, 1].
///
/// Ranks get different masks. If dimension 0 of `input` holds the samples of a loader's batch, the
/// ranks' masks together equal the mask that a single rank would get for the global batch.
/// Throws if a mask has chosen `input` from a part of a batch, as in `x[mask]`.
Tensor dropout(const Tensor& input, double p = 0.5, bool training = true);

/// Concatenates tensors along the existing dimension `dim`, in the widest of their dtypes. Throws
/// if the list is empty, or if their sizes differ in any other dimension.
Tensor cat(const std::vector<Tensor>& tensors, std::int64_t dim = 0);
/// Stacks tensors along a new dimension, which is dimension `dim` of the result. Throws if the list
/// is empty, or if their shapes differ.
Tensor stack(const std::vector<Tensor>& tensors, std::int64_t dim = 0);

namespace detail {
/// Computes `relu(linear(...))` as one fused op, which saves a pass over the result.
Tensor linear_relu(const Tensor& input, const Tensor& weight, const Tensor& bias);
/// Returns the binary cross-entropy of each logit and its target, without any checks.
Tensor bce_of_logits(const Tensor& logits, const Tensor& targets);
}  // namespace detail

}  // namespace lockstep
