#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <memory>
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
}  // namespace detail

class TensorOrScalar;
struct ValuesAndIndices;

struct BackwardOptions {
  bool retain_graph = false;  ///< Keep the saved values, for another backward through this graph.
};

struct VarianceOptions {
  double correction = 1;
  bool keepdim = false;
};

/// A cheap handle to elements on a device, and to the record of how they were computed.
///
/// Copies of a handle share everything; `clone()` copies the elements. As with a pointer, `const`
/// protects the handle and not the elements.
class Tensor {
 public:
  /// An undefined tensor.
  Tensor() noexcept {}  // NOLINT(modernize-use-equals-default): GCC rejects `= {}` below with it.
  Tensor(const Tensor& other) : impl_(other.impl_) {}
  Tensor(Tensor&&) noexcept = default;
  /// Throws on a handle that a module's `add_parameter` or `add_buffer` returned, since the module
  /// would go on training and saving the old tensor.
  Tensor& operator=(Tensor other) &;
  ~Tensor() = default;

  bool defined() const { return impl_ != nullptr; }
  /// Whether both handles are the same tensor.
  bool is_same(const Tensor& other) const { return impl_ == other.impl_; }
  Shape shape() const;
  std::int64_t dim() const;
  std::int64_t size(std::int64_t dim) const;
  std::int64_t numel() const;
  DType dtype() const;
  Device device() const;
  bool is_contiguous() const;

  // Reading values waits for the device.

  /// The value of a tensor with one element.
  double item() const;
  /// All elements, last dimension fastest, converted to `T`.
  template <class T>
  std::vector<T> to_vector() const;

  // Gradients.

  bool requires_grad() const;
  Tensor requires_grad_(bool required = true) const;
  /// True unless a recorded op made this tensor. Only leaves keep a gradient.
  bool is_leaf() const;
  /// Undefined when there is none.
  Tensor grad() const;
  /// An undefined `gradient` clears it.
  void set_grad(const Tensor& gradient) const;
  /// Adds this tensor's derivative to the `grad()` of every leaf that it depends on. `gradient`
  /// may be left out when this tensor has one element.
  void backward(const Tensor& gradient = {}, BackwardOptions options = {}) const;
  /// The same elements with no history.
  Tensor detach() const;

  /// Calls `hook(gradient)` once this tensor's gradient is complete in a backward pass. A tensor
  /// that the hook returns is used in its place.
  template <std::invocable<const Tensor&> Hook>
  HookHandle register_hook(Hook hook) const;
  /// Calls `hook(*this)` after a backward pass has added to this leaf's `grad()`.
  HookHandle register_post_accumulate_grad_hook(std::function<void(const Tensor&)> hook) const;

  // Copies. `to` and `contiguous` return this very tensor when nothing has to change.

  Tensor clone() const;
  Tensor contiguous() const;
  Tensor to(DType dtype) const;
  Tensor to(Device device) const;
  Tensor to(Device device, DType dtype) const;

  // Views share this tensor's elements. `reshape` and `flatten` copy only when they must.

  Tensor view(const Shape& shape) const;
  Tensor reshape(const Shape& shape) const;
  Tensor flatten(std::int64_t start_dim = 0, std::int64_t end_dim = -1) const;
  /// Without the dimensions of size 1.
  Tensor squeeze() const;
  Tensor squeeze(std::int64_t dim) const;
  Tensor unsqueeze(std::int64_t dim) const;
  Tensor expand(const Shape& shape) const;
  Tensor permute(const Dims& order) const;
  Tensor transpose(std::int64_t dim0, std::int64_t dim1) const;
  /// Python's `start:end:step` along `dim`.
  Tensor slice(std::int64_t dim, std::int64_t start, std::int64_t end = INT64_MAX,
               std::int64_t step = 1) const;
  Tensor select(std::int64_t dim, std::int64_t index) const;
  Tensor operator[](std::int64_t index) const { return select(0, index); }
  /// Parts of `size` along `dim`; the last may be smaller.
  std::vector<Tensor> split(std::int64_t size, std::int64_t dim = 0) const;
  std::vector<Tensor> split_with_sizes(const std::vector<std::int64_t>& sizes,
                                       std::int64_t dim = 0) const;
  /// At most `count` parts, of equal size but for the last.
  std::vector<Tensor> chunk(std::int64_t count, std::int64_t dim = 0) const;

  // Choosing elements. Indices are int64, and do not count from the end.

  /// The slices along `dim` that `index`, which has one dimension, names.
  Tensor index_select(std::int64_t dim, const Tensor& index) const;
  /// For dim 1: result[i][j] = this[i][index[i][j]].
  Tensor gather(std::int64_t dim, const Tensor& index) const;
  /// With `value` wherever the bool `mask`, which is broadcast, is true.
  Tensor masked_fill(const Tensor& mask, Scalar value) const;
  /// Zeros above that diagonal of the last two dimensions; for `triu`, below it.
  Tensor tril(std::int64_t diagonal = 0) const;
  Tensor triu(std::int64_t diagonal = 0) const;

  // Mathematics. ops.hpp has the operators, and these again as free functions.

  Tensor relu() const;
  Tensor exp() const;
  Tensor log() const;
  Tensor sqrt() const;
  Tensor square() const;
  Tensor abs() const;
  Tensor sin() const;
  Tensor cos() const;
  Tensor tanh() const;
  Tensor sigmoid() const;
  Tensor pow(const TensorOrScalar& exponent) const;
  Tensor clamp(const TensorOrScalar& min, const TensorOrScalar& max) const;
  Tensor clamp_min(const TensorOrScalar& min) const;
  Tensor clamp_max(const TensorOrScalar& max) const;
  Tensor softmax(std::int64_t dim) const;
  Tensor log_softmax(std::int64_t dim) const;
  Tensor matmul(const Tensor& other) const;
  Tensor sum() const;
  Tensor sum(const Dims& dims, bool keepdim = false) const;
  Tensor sum(std::integral auto dim, bool keepdim = false) const {
    return sum(Dims{static_cast<std::int64_t>(dim)}, keepdim);
  }
  Tensor mean() const;
  Tensor mean(const Dims& dims, bool keepdim = false) const;
  Tensor mean(std::integral auto dim, bool keepdim = false) const {
    return mean(Dims{static_cast<std::int64_t>(dim)}, keepdim);
  }
  /// Over `dims`, or all of them. The squares are divided by their number less `correction`.
  Tensor var(const Dims& dims = {}, const VarianceOptions& options = {}) const;
  Tensor var(std::integral auto dim, const VarianceOptions& options = {}) const {
    return var(Dims{static_cast<std::int64_t>(dim)}, options);
  }
  Tensor std(const Dims& dims = {}, const VarianceOptions& options = {}) const;
  Tensor std(std::integral auto dim, const VarianceOptions& options = {}) const {
    return std(Dims{static_cast<std::int64_t>(dim)}, options);
  }
  // A NaN counts as the largest and as the smallest. Of equal elements, the first is named.
  Tensor max() const;
  Tensor min() const;
  ValuesAndIndices max(std::int64_t dim, bool keepdim = false) const;
  ValuesAndIndices min(std::int64_t dim, bool keepdim = false) const;
  /// Without `dim`: the position in the flattened tensor.
  Tensor argmax() const;
  Tensor argmin() const;
  Tensor argmax(std::int64_t dim, bool keepdim = false) const;
  Tensor argmin(std::int64_t dim, bool keepdim = false) const;
  /// Whether any element, or every one, is not 0; as a bool tensor.
  Tensor any() const;
  Tensor all() const;

  // In-place changes. They are differentiable, but a leaf that requires a gradient may be changed
  // only under a NoGradGuard.

  Tensor copy_(const Tensor& source) const;
  Tensor fill_(Scalar value) const;
  Tensor zero_() const { return fill_(0); }
  Tensor operator+=(const TensorOrScalar& other) const;
  Tensor operator-=(const TensorOrScalar& other) const;
  Tensor operator*=(const TensorOrScalar& other) const;
  Tensor operator/=(const TensorOrScalar& other) const;

 private:
  friend struct detail::TensorAccess;

  void copy_to_host(void* host, DType dtype) const;
  HookHandle add_gradient_hook(std::function<Tensor(const Tensor&)> hook) const;

  std::shared_ptr<detail::TensorImpl> impl_;
  bool registered_ = false;  ///< This handle is a module's member. Moves carry it; copies do not.
};

struct ValuesAndIndices {
  Tensor values;
  Tensor indices;
};

/// The parameter type of ops that take a tensor or a number. It only refers to the tensor, so do
/// not keep one.
class TensorOrScalar {
 public:
  TensorOrScalar(const Tensor& tensor) : tensor_(&tensor) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  TensorOrScalar(T number) : number_(number) {}

 private:
  friend struct detail::TensorAccess;

  const Tensor* tensor_ = nullptr;
  Scalar number_;
};

/// Prints the values as PyTorch does.
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

template <class T>
std::vector<T> Tensor::to_vector() const {
  static_assert(std::is_arithmetic_v<T>, "to_vector<T>() needs a number type");
  constexpr DType kDType = detail::dtype_for<T>();
  // std::vector<bool> packs its bits, so booleans travel as bytes.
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
