#pragma once

/// \file
/// The `Tensor` class: a multi-dimensional array that records its history for backward.

#include <concepts>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <lockstep/autograd/hooks.hpp>
#include <lockstep/core/device.hpp>
#include <lockstep/core/dtype.hpp>
#include <lockstep/core/scalar.hpp>
#include <lockstep/core/shape.hpp>

namespace lockstep {

namespace detail {
struct TensorImpl;
struct TensorAccess;

/// A type that can name a dimension. A bool cannot, since it would be meant as an option.
template <class T>
concept Dimension = std::integral<T> && !std::same_as<T, bool>;
}  // namespace detail

class MaskedCopy;
class TensorOrScalar;
struct ValuesAndIndices;

/// Options for `Tensor::backward`.
struct BackwardOptions {
  /// Keeps the values that the ops saved, so that backward can run through the same graph again.
  bool retain_graph = false;
};

/// Options for `Tensor::var` and `Tensor::std`.
struct VarianceOptions {
  /// The sum of squared deviations of n elements is divided by n - `correction`. Use 1 for the
  /// variance of a sample and 0 for that of a population.
  double correction = 1;
  bool keepdim = false;  ///< Keeps each reduced dimension, with size 1.
};

/// What `Tensor::pad` puts in the new positions.
enum class PadMode : std::uint8_t {
  Constant,   ///< One given value.
  Reflect,    ///< The mirror image of the elements, without repeating the one at the edge.
  Replicate,  ///< The element at the edge.
  Circular    ///< The elements of the opposite side.
};

/// Options for `Tensor::pad`.
struct PadOptions {
  PadMode mode = PadMode::Constant;  ///< What fills the new positions.
  Scalar value = 0;                  ///< The value for `PadMode::Constant`.
};

/// A multi-dimensional array on a device, together with the record of how it was computed.
///
/// A `Tensor` is a cheap handle. Copies of it share the elements, the gradient and the history;
/// `clone()` copies the elements. As with a pointer, `const` protects the handle and not the
/// elements.
///
/// These rules hold for the methods below and for the functions of ops.hpp. A call that breaks one
/// throws `Error`.
///
/// **Undefined tensors.** A default-constructed tensor is undefined. It may be copied, assigned,
/// printed, and tested with `defined` and `is_same`. As an argument it is accepted only where it
/// stands for "none".
///
/// **Dimensions.** A `dim` argument of a tensor with n dimensions must lie in [-n, n), and a
/// negative one counts from the end. A tensor has at most 8 dimensions.
///
/// **Devices.** All tensors in one op must be on one device. As an exception, elementwise ops
/// accept a CPU tensor with no dimensions beside a GPU tensor.
///
/// **Broadcasting.** Elementwise ops align their operands' shapes at the last dimension. Each pair
/// of sizes must be equal, or one of the two must be 1 or missing, and that operand is then
/// repeated.
///
/// **Promotion.** When dtypes differ, floating-point wins over integer, and integer over bool.
/// Within one of those kinds, a tensor with dimensions wins over a tensor without, which wins over
/// a C++ number; otherwise the wider dtype wins. So `x * 0.5` keeps the dtype of a floating-point
/// `x`, and is float32 for an integer `x`. A comparison first rounds both sides to that dtype.
///
/// **Gradients.** An op is recorded for backward if its result is floating-point, one of its inputs
/// requires a gradient, and no `NoGradGuard` is active.
class Tensor {
 public:
  /// Makes an undefined tensor.
  Tensor() noexcept {}  // NOLINT(modernize-use-equals-default): GCC rejects `= {}` below with it.
  /// Makes another handle to the same tensor. No elements are copied.
  Tensor(const Tensor& other) : impl_(other.impl_) {}
  /// Takes over the other handle, which becomes undefined.
  Tensor(Tensor&&) noexcept = default;
  /// Makes this handle refer to `other`. No elements are copied; use `copy_` for that.
  ///
  /// Throws if this handle came from a module's `add_parameter` or `add_buffer` and `other` is a
  /// different tensor, because the module would go on training and saving the old one.
  Tensor& operator=(Tensor other) &;
  ~Tensor() = default;

  /// Returns whether this handle refers to a tensor.
  bool defined() const { return impl_ != nullptr; }
  /// Returns whether both handles refer to the same tensor. A view is a different tensor.
  bool is_same(const Tensor& other) const { return impl_ == other.impl_; }
  /// Returns the size of each dimension, outermost first.
  Shape shape() const;
  /// Returns the number of dimensions, which is 0 for a scalar.
  std::int64_t dim() const;
  /// Returns the size of dimension `dim`.
  std::int64_t size(std::int64_t dim) const;
  /// Returns the number of elements.
  std::int64_t numel() const;
  /// Returns the type of the elements.
  DType dtype() const;
  /// Returns the device that holds the elements.
  Device device() const;
  /// Returns whether the elements lie in memory in row-major order, with no gaps.
  bool is_contiguous() const;
  /// Returns, for each dimension, the distance in elements from one index to the next.
  Shape strides() const;

  // Reading values.

  /// Waits for the device and returns the only element. Throws unless there is exactly one.
  double item() const;
  /// Does the same, and converts the element to `T`. An int64 stays exact. Throws if `T` is an
  /// integer type and the element is outside its range.
  template <class T>
    requires std::is_arithmetic_v<T>
  T item() const {
    if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
      return static_cast<T>(
          whole_item(std::numeric_limits<T>::min(), std::numeric_limits<T>::max()));
    } else {
      return static_cast<T>(item());
    }
  }
  /// Waits for the device and returns all elements in row-major order, converted to `T`.
  template <class T>
  std::vector<T> to_vector() const;

  // The elements' memory. It stays valid for as long as this tensor or a view of it lives.

  /// Returns the address of the first element, on the tensor's device. `strides()` says where the
  /// others are. Throws unless `T` is the dtype's type or `void`, which suits any dtype.
  ///
  /// Make `T` const if you only read. Otherwise backward has to keep its own copy of the values
  /// that it needs, in case they are overwritten. A write through the pointer is not recorded. On a
  /// GPU, this does not wait, so queue your kernel on `current_cuda_stream`.
  template <class T>
  T* data() const {
    std::optional<DType> wanted;
    if constexpr (!std::is_void_v<T>) wanted = detail::dtype_stored_as<T>();
    return static_cast<T*>(expose("data", wanted, std::is_const_v<T>, /*as_span=*/false));
  }
  /// Returns the elements of a contiguous CPU tensor, and throws for any other. The rules for `T`
  /// are those of `data`.
  template <class T>
  std::span<T> span() const {
    void* first =
        expose("span", detail::dtype_stored_as<T>(), std::is_const_v<T>, /*as_span=*/true);
    return {static_cast<T*>(first), static_cast<std::size_t>(numel())};
  }

  // Gradients.

  /// Returns whether backward computes a gradient for this tensor.
  bool requires_grad() const;
  /// Sets whether this leaf requires a gradient, and returns it. Throws if the setting would change
  /// on a tensor that is not a leaf or not floating-point.
  Tensor requires_grad_(bool required = true) const;
  /// Returns true unless a recorded op made this tensor. Only leaves keep their gradient.
  bool is_leaf() const;
  /// Returns the gradient that has accumulated in this leaf, or an undefined tensor if it has none.
  Tensor grad() const;
  /// Replaces this leaf's gradient; an undefined `gradient` clears it. Throws if this tensor is not
  /// a leaf, or if `gradient` has another shape, dtype or device.
  void set_grad(const Tensor& gradient) const;
  /// Runs a backward pass from this tensor, and adds the result to the `grad()` of every leaf that
  /// it depends on and that requires a gradient.
  ///
  /// `gradient` is the gradient of the loss with respect to this tensor, and must have its shape.
  /// It may be left out if this tensor has one element, and is then 1. Throws if this tensor does
  /// not require a gradient, or if a value that an op saved has since been changed in place or
  /// freed by an earlier pass.
  void backward(const Tensor& gradient = {}, BackwardOptions options = {}) const;
  /// Returns a tensor that shares these elements but has no history and requires no gradient.
  Tensor detach() const;

  /// Calls `hook(gradient)` in each backward pass, once this tensor's gradient is complete. The
  /// hook may return a tensor to replace the gradient. Throws if this tensor does not require a
  /// gradient.
  template <std::invocable<const Tensor&> Hook>
  HookHandle register_hook(Hook hook) const;
  /// Calls `hook(*this)` each time a backward pass has added to this leaf's `grad()`. Throws unless
  /// this tensor is a leaf that requires a gradient.
  HookHandle register_post_accumulate_grad_hook(std::function<void(const Tensor&)> hook) const;

  // Copies. Gradients flow back through all of them.

  /// Returns a contiguous copy with its own elements.
  Tensor clone() const;
  /// Returns this tensor if it is contiguous, and a contiguous copy otherwise.
  Tensor contiguous() const;
  /// Returns a copy converted to `dtype`, or this tensor if it has that dtype already.
  Tensor to(DType dtype) const;
  /// Returns a copy on `device`, or this tensor if it is there already.
  Tensor to(Device device) const;
  /// Returns a copy on `device` with `dtype`, or this tensor if nothing has to change.
  Tensor to(Device device, DType dtype) const;

  // Views. A view shares this tensor's elements, so a write to one shows in the other.

  /// Returns a view with another shape, in which one size may be -1 and is then inferred. Throws if
  /// the number of elements differs, or if their layout in memory would need a copy.
  Tensor view(const Shape& shape) const;
  /// Works like `view`, but returns a copy where no view is possible.
  Tensor reshape(const Shape& shape) const;
  /// Merges the dimensions from `start_dim` to `end_dim`, inclusive, into one. Like `reshape`, it
  /// copies only if it must. Throws if `start_dim` comes after `end_dim`.
  Tensor flatten(std::int64_t start_dim = 0, std::int64_t end_dim = -1) const;
  /// Returns a view without the dimensions of size 1.
  Tensor squeeze() const;
  /// Returns a view without dimension `dim` if its size is 1, and of the same shape otherwise.
  Tensor squeeze(std::int64_t dim) const;
  /// Returns a view with a new dimension of size 1, which is dimension `dim` of the result.
  Tensor unsqueeze(std::int64_t dim) const;
  /// Returns a view that is broadcast to `shape`, in which -1 keeps a size. Throws if this tensor
  /// does not broadcast to it. A view that repeats elements cannot be written to.
  Tensor expand(const Shape& shape) const;
  /// Returns a view whose dimension i is dimension `order[i]` of this tensor. Throws unless `order`
  /// names each dimension once.
  Tensor permute(const Dims& order) const;
  /// Returns a view with the two dimensions swapped.
  Tensor transpose(std::int64_t dim0, std::int64_t dim1) const;
  /// Returns a view of the positions from `start` up to but not including `end` along `dim`, `step`
  /// apart. Negative bounds count from the end, and bounds out of range are clamped. Throws if
  /// `step` is less than 1.
  Tensor slice(std::int64_t dim, std::int64_t start, std::int64_t end = INT64_MAX,
               std::int64_t step = 1) const;
  /// Returns a view of position `index` along `dim`, without that dimension. A negative `index`
  /// counts from the end. Throws if it is out of range.
  Tensor select(std::int64_t dim, std::int64_t index) const;
  /// Returns `select(0, index)`.
  Tensor operator[](std::int64_t index) const { return select(0, index); }
  /// Splits the tensor along `dim` into views of `size` each; the last may be smaller. Throws if
  /// `size` is less than 1.
  std::vector<Tensor> split(std::int64_t size, std::int64_t dim = 0) const;
  /// Splits the tensor along `dim` into views of the given sizes. Throws if a size is negative, or
  /// if they do not add up to the size of that dimension.
  std::vector<Tensor> split_with_sizes(const std::vector<std::int64_t>& sizes,
                                       std::int64_t dim = 0) const;
  /// Splits the tensor along `dim` into at most `count` views. Their size is `size(dim) / count`
  /// rounded up; the last may be smaller. Throws if `count` is less than 1.
  std::vector<Tensor> chunk(std::int64_t count, std::int64_t dim = 0) const;

  // Choosing elements. These return copies.

  /// Returns the slices along `dim` at the positions in `index`, an int64 tensor with one
  /// dimension. An index outside [0, `size(dim)`) throws; on a GPU, the error comes at a later wait
  /// for the device.
  Tensor index_select(std::int64_t dim, const Tensor& index) const;
  /// Picks one element along `dim` for each entry of the int64 tensor `index`, whose shape the
  /// result takes. For `dim` 1, `result[i][j]` is `(*this)[i][index[i][j]]`.
  ///
  /// `index` must have as many dimensions as this tensor, and be no larger in any of them except
  /// `dim`. An index out of range throws as in `index_select`.
  Tensor gather(std::int64_t dim, const Tensor& index) const;
  /// Returns the entries where the bool tensor `mask` is true, in row-major order. `mask` must have
  /// the shape of this tensor's leading dimensions, which become one dimension in the result. The
  /// result's size depends on the mask's values, so this waits for the device.
  MaskedCopy operator[](const Tensor& mask) const;
  /// Returns a copy that has `value` wherever `mask` is true. `mask` must be bool and broadcast to
  /// this tensor's shape. Throws if `value` is outside the range of the dtype.
  Tensor masked_fill(const Tensor& mask, Scalar value) const;
  /// Returns the lower triangle of the last two dimensions, with zeros above the given diagonal.
  /// The main diagonal is 0, and those above it are positive. Throws on fewer than two dimensions.
  Tensor tril(std::int64_t diagonal = 0) const;
  /// Returns the upper triangle, with zeros below the given diagonal. The rules are those of
  /// `tril`.
  Tensor triu(std::int64_t diagonal = 0) const;
  /// Returns a copy with new positions at the ends of its last dimensions. `amounts` has a pair
  /// (before, after) for each, starting from the last: {left, right, top, bottom} for images. A
  /// negative amount cuts positions off.
  Tensor pad(const std::vector<std::int64_t>& amounts, const PadOptions& options = {}) const;
  /// Returns the elements in order along `dim`, and the positions that they came from. Equal
  /// elements keep their order, and NaN counts as the largest.
  ValuesAndIndices sort(std::int64_t dim = -1, bool descending = false) const;
  /// A bool is not a dimension.
  void sort(std::same_as<bool> auto dim, bool descending = false) const = delete;
  /// Returns the first `k` entries of `sort(dim, largest)`. Throws unless `k` lies in
  /// [0, `size(dim)`].
  ValuesAndIndices topk(std::int64_t k, std::int64_t dim = -1, bool largest = true) const;
  /// Draws `count` positions from each row of this vector or matrix of weights, each with a
  /// probability in proportion to its weight, and returns them as int64. Without `replacement`, no
  /// position is drawn twice. Throws if a weight is negative or not finite, or if a row has too few
  /// above 0. It waits for the device. The rows of a batch draw for each sample, as `rand` does.
  Tensor multinomial(std::int64_t count, bool replacement = false) const;

  // Mathematics. ops.hpp has the operators, and most of these methods again as free functions.

  /// Returns max(x, 0) for each element x. Throws on a bool tensor.
  Tensor relu() const;
  /// Returns e to the power of each element. Integers give float32.
  Tensor exp() const;
  /// Returns the natural logarithm of each element. Integers give float32.
  Tensor log() const;
  /// Returns the square root of each element. Integers give float32.
  Tensor sqrt() const;
  /// Returns the square of each element. Throws on a bool tensor.
  Tensor square() const;
  /// Returns the absolute value of each element. Throws on a bool tensor.
  Tensor abs() const;
  /// Returns the sine of each element, taken in radians. Integers give float32.
  Tensor sin() const;
  /// Returns the cosine of each element, taken in radians. Integers give float32.
  Tensor cos() const;
  /// Returns the hyperbolic tangent of each element. Integers give float32.
  Tensor tanh() const;
  /// Returns 1 / (1 + exp(-x)) for each element x. Integers give float32.
  Tensor sigmoid() const;
  /// Raises each element to the power `exponent`. Two integers give an integer. So a negative
  /// exponent throws if it is a number, and the result is truncated towards 0 if it is in a tensor.
  /// Throws if both operands are bool.
  Tensor pow(const TensorOrScalar& exponent) const;
  /// Limits each element to the range from `min` to `max`. Where `min` exceeds `max`, `max` wins.
  Tensor clamp(const TensorOrScalar& min, const TensorOrScalar& max) const;
  /// Raises each element that is below `min` to `min`. A NaN on either side gives NaN.
  Tensor clamp_min(const TensorOrScalar& min) const;
  /// Lowers each element that is above `max` to `max`. A NaN on either side gives NaN.
  Tensor clamp_max(const TensorOrScalar& max) const;
  /// Returns exp(x) divided by its sum along `dim`, computed so that large values do not overflow.
  /// Throws unless the tensor is floating-point.
  Tensor softmax(std::int64_t dim) const;
  /// Returns the logarithm of `softmax(dim)`, and stays accurate where that rounds to 0. Throws
  /// unless the tensor is floating-point.
  Tensor log_softmax(std::int64_t dim) const;
  /// Returns the matrix product of this tensor, [..., m, k], and `other`, [..., k, n], as
  /// [..., m, n]. The leading dimensions are broadcast. Either operand may be a vector [k], and the
  /// result then lacks m or n. Throws unless the shapes fit and both operands have the same
  /// floating-point dtype.
  Tensor matmul(const Tensor& other) const;
  /// Returns the sum of all elements, as a scalar. Integers and bools give int64.
  Tensor sum() const;
  /// Sums over `dims`, or over all dimensions if it is empty. The summed dimensions are dropped, or
  /// with `keepdim` kept with size 1. Throws if a dimension is named twice.
  Tensor sum(const Dims& dims, bool keepdim = false) const;
  /// Sums over dimension `dim`, which is dropped unless `keepdim` is set.
  Tensor sum(detail::Dimension auto dim, bool keepdim = false) const {
    return sum(Dims{static_cast<std::int64_t>(dim)}, keepdim);
  }
  /// Returns the running sums along `dim`. Integers and bools give int64.
  Tensor cumsum(std::int64_t dim) const;
  /// Returns the mean of all elements, as a scalar. Throws unless the tensor is floating-point.
  Tensor mean() const;
  /// Averages a floating-point tensor over `dims`. `dims` and `keepdim` work as in `sum`.
  Tensor mean(const Dims& dims, bool keepdim = false) const;
  /// Averages a floating-point tensor over `dim`, which is dropped unless `keepdim` is set.
  Tensor mean(detail::Dimension auto dim, bool keepdim = false) const {
    return mean(Dims{static_cast<std::int64_t>(dim)}, keepdim);
  }
  /// Returns the variance over `dims`, or over all dimensions if it is empty. Throws unless the
  /// tensor is floating-point.
  Tensor var(const Dims& dims = {}, const VarianceOptions& options = {}) const;
  /// Returns the variance of a floating-point tensor over dimension `dim`.
  Tensor var(detail::Dimension auto dim, const VarianceOptions& options = {}) const {
    return var(Dims{static_cast<std::int64_t>(dim)}, options);
  }
  /// Returns the variance of all elements, with a correction of 1 if `unbiased` is true and else 0.
  Tensor var(std::same_as<bool> auto unbiased) const {
    return var(Dims{}, {.correction = unbiased ? 1.0 : 0.0});
  }
  /// Returns the standard deviation, which is the square root of `var(dims, options)`. Where it is
  /// 0, its gradient is 0.
  Tensor std(const Dims& dims = {}, const VarianceOptions& options = {}) const;
  /// Returns the standard deviation of a floating-point tensor over dimension `dim`.
  Tensor std(detail::Dimension auto dim, const VarianceOptions& options = {}) const {
    return std(Dims{static_cast<std::int64_t>(dim)}, options);
  }
  /// Returns the standard deviation of all elements, which is the square root of `var(unbiased)`.
  Tensor std(std::same_as<bool> auto unbiased) const {
    return std(Dims{}, {.correction = unbiased ? 1.0 : 0.0});
  }
  /// Returns the largest element as a scalar, or NaN if there is a NaN. Elements that tie share the
  /// gradient equally. Throws on an empty tensor.
  Tensor max() const;
  /// Returns the smallest element as a scalar. The rules are those of `max()`.
  Tensor min() const;
  /// Returns the largest elements along `dim` and their positions. The first NaN wins, or else the
  /// first of equal elements. `dim` is dropped unless `keepdim` is set. Throws if its size is 0.
  ValuesAndIndices max(std::int64_t dim, bool keepdim = false) const;
  /// Returns the smallest elements along `dim` and their positions, by the rules of `max(dim)`.
  ValuesAndIndices min(std::int64_t dim, bool keepdim = false) const;
  /// Returns the position of the largest element in the flattened tensor, as an int64 scalar.
  Tensor argmax() const;
  /// Returns the position of the smallest element in the flattened tensor, as an int64 scalar.
  Tensor argmin() const;
  /// Returns the `indices` of `max(dim, keepdim)`.
  Tensor argmax(std::int64_t dim, bool keepdim = false) const;
  /// Returns the `indices` of `min(dim, keepdim)`.
  Tensor argmin(std::int64_t dim, bool keepdim = false) const;
  /// A bool is not a dimension.
  void max(std::same_as<bool> auto dim, bool keepdim = false) const = delete;
  /// A bool is not a dimension.
  void min(std::same_as<bool> auto dim, bool keepdim = false) const = delete;
  /// A bool is not a dimension.
  void argmax(std::same_as<bool> auto dim, bool keepdim = false) const = delete;
  /// A bool is not a dimension.
  void argmin(std::same_as<bool> auto dim, bool keepdim = false) const = delete;
  /// Returns a bool scalar that says whether any element is nonzero.
  Tensor any() const;
  /// Returns a bool scalar that says whether every element is nonzero.
  Tensor all() const;

  // In-place changes.

  /// Overwrites the elements with those of `source`, and returns this tensor. `source` must
  /// broadcast to this shape, and may have any dtype and device.
  ///
  /// All in-place methods are differentiable. They throw on a view that repeats elements. They also
  /// throw on a leaf that requires a gradient, or a view of one, unless a `NoGradGuard` is active.
  Tensor copy_(const Tensor& source) const;
  /// Sets every element to `value`, and returns this tensor. Throws where `copy_` would, and if
  /// `value` is outside the range of the dtype.
  Tensor fill_(Scalar value) const;
  /// Sets every element to 0, and returns this tensor. See `copy_` for what throws.
  Tensor zero_() const { return fill_(0); }
  /// Adds `other` in place, and returns this tensor. Throws where `copy_` would, and if the result
  /// is of a higher kind than this tensor, such as floating-point for an integer tensor.
  Tensor operator+=(const TensorOrScalar& other) const;
  /// Subtracts `other` in place, by the rules of `+=`. Throws on a bool tensor.
  Tensor operator-=(const TensorOrScalar& other) const;
  /// Multiplies by `other` in place, by the rules of `+=`.
  Tensor operator*=(const TensorOrScalar& other) const;
  /// Divides by `other` in place, by the rules of `+=`. This tensor must be floating-point.
  Tensor operator/=(const TensorOrScalar& other) const;

 private:
  friend struct detail::TensorAccess;

  void copy_to_host(void* host, DType dtype) const;
  std::int64_t whole_item(std::int64_t least, std::uint64_t most) const;
  void* expose(const char* op, std::optional<DType> wanted, bool is_const, bool as_span) const;
  HookHandle add_gradient_hook(std::function<Tensor(const Tensor&)> hook) const;

  std::shared_ptr<detail::TensorImpl> impl_;
  /// Whether `add_parameter` or `add_buffer` returned this handle, which forbids assigning another
  /// tensor to it. A move keeps the flag, and a copy does not.
  bool registered_ = false;
};

/// The result of `x[mask]`. It is an ordinary tensor, except that `x[mask] += 1` and the like do
/// not compile, since they would change only this copy. Use `masked_fill` or `where` for those.
class MaskedCopy : public Tensor {
 public:
  /// Makes another handle to `tensor`.
  MaskedCopy(Tensor tensor) : Tensor(std::move(tensor)) {}
  /// Makes another handle to the same tensor.
  MaskedCopy(const MaskedCopy&) = default;
  /// Makes this variable refer to another tensor.
  MaskedCopy& operator=(const MaskedCopy&) & = default;

  /// \cond
  Tensor copy_(const Tensor& source) const& { return Tensor::copy_(source); }
  Tensor fill_(Scalar value) const& { return Tensor::fill_(value); }
  Tensor zero_() const& { return Tensor::zero_(); }
  Tensor operator+=(const TensorOrScalar& other) const& { return Tensor::operator+=(other); }
  Tensor operator-=(const TensorOrScalar& other) const& { return Tensor::operator-=(other); }
  Tensor operator*=(const TensorOrScalar& other) const& { return Tensor::operator*=(other); }
  Tensor operator/=(const TensorOrScalar& other) const& { return Tensor::operator/=(other); }
  // x[mask] is a copy, so x would not change. Use x.copy_(where(mask, values, x)).
  void copy_(const Tensor&) && = delete;
  void fill_(Scalar) && = delete;
  void zero_() && = delete;
  void operator+=(const TensorOrScalar&) && = delete;
  void operator-=(const TensorOrScalar&) && = delete;
  void operator*=(const TensorOrScalar&) && = delete;
  void operator/=(const TensorOrScalar&) && = delete;
  /// \endcond
};

/// The result of `max`, `min`, `sort` or `topk` along a dimension.
struct ValuesAndIndices {
  Tensor values;   ///< The chosen elements.
  Tensor indices;  ///< Their positions along that dimension, as int64.
};

/// The parameter type of ops that take either a tensor or a number; both convert to it implicitly.
/// It holds only a pointer to the tensor, so do not store one.
class TensorOrScalar {
 public:
  /// Refers to `tensor`, which must outlive this object.
  TensorOrScalar(const Tensor& tensor) : tensor_(&tensor) {}
  /// Holds a copy of `number`.
  template <class T>
    requires std::is_arithmetic_v<T>
  TensorOrScalar(T number) : number_(number) {}

 private:
  friend struct detail::TensorAccess;

  const Tensor* tensor_ = nullptr;
  Scalar number_;
};

/// Waits for the device and prints the tensor, as in `tensor([1.5, 2.5])`. A tensor of more than
/// 1000 elements shows only the first and last 3 entries of each dimension.
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

template <class T>
std::vector<T> Tensor::to_vector() const {
  static_assert(std::is_arithmetic_v<T>, "to_vector<T>() needs a number type");
  constexpr DType kDType = detail::dtype_for<T>();
  // std::vector<bool> packs its bits and has no data(), so booleans are copied as bytes first.
  using Stored = std::conditional_t<
      kDType == DType::Int64, std::int64_t,
      std::conditional_t<kDType == DType::Float64, double,
                         std::conditional_t<kDType == DType::Float32, float, std::uint8_t>>>;
  std::vector<Stored> values(static_cast<std::size_t>(numel()));
  copy_to_host(values.data(), kDType);
  if constexpr (std::is_same_v<T, Stored>) {
    return values;
  } else {
    return std::vector<T>(values.begin(), values.end());
  }
}

template <std::invocable<const Tensor&> Hook>
HookHandle Tensor::register_hook(Hook hook) const {
  if constexpr (std::is_void_v<std::invoke_result_t<Hook, const Tensor&>>) {
    return add_gradient_hook([hook = std::move(hook)](const Tensor& gradient) mutable {
      hook(gradient);
      return Tensor();
    });
  } else {
    return add_gradient_hook(std::move(hook));
  }
}

}  // namespace lockstep
