#pragma once

// What stands behind a Tensor, and how an op records itself for backward.

#include <functional>
#include <initializer_list>
#include <memory>
#include <span>
#include <vector>

#include <lockstep/autograd/grad_mode.hpp>
#include <lockstep/autograd/tensor.hpp>
#include <lockstep/core/array.hpp>

namespace lockstep::detail {

class BackwardStep;
class ShardSpec;

struct Hook {
  std::function<Tensor(const Tensor&)> call;
  bool removed = false;
};
using Hooks = std::vector<std::shared_ptr<Hook>>;

/// Where the gradients of a tensor that no op made end up.
struct Leaf {
  bool requires_grad = false;
  Tensor grad;
  Hooks post_accumulate_hooks;
  int registrations = 0;  ///< As a parameter. A tied weight has several.

  // The rest belongs to whoever synchronises this gradient between ranks.
  Array destination;                  ///< If defined, a new gradient is written here.
  std::function<void()> on_expected;  ///< A pass that will reach this leaf is starting.
  std::function<void()> on_ready;     ///< That pass is done with `grad`, hooks included.
  bool sits_out = false;              ///< This pass adds nothing to `grad`.
  bool grad_is_partial = false;       ///< `grad` is only this rank's part. Clearing it ends that.
  Tensor shard;  ///< If defined, this view of the leaf gets its share of the gradient instead.
};

/// A value kept for backward, with the version that it had then.
struct Saved {
  Array array;
  std::uint64_t version = 0;
};

/// One tensor's place in the graph: either a leaf, or the op that made it.
struct Node {
  const char* op = "leaf";
  // The engine brings each gradient to these, which undoes broadcasting and promotion.
  Shape shape;
  DType dtype = DType::Float32;
  Device device;

  std::vector<std::shared_ptr<Node>> inputs;  ///< Null where an input needs no gradient.
  std::vector<Saved> saved;
  bool saved_were_freed = false;
  bool communicates = false;  ///< Its backward exchanges gradients with other ranks.
  std::function<void(BackwardStep&)> backward;
  Hooks hooks;
  std::unique_ptr<Leaf> leaf;

  Node* next_to_free = nullptr;

  void describe(const Array& tensor);
  bool requires_grad() const { return !leaf || leaf->requires_grad; }
};

struct TensorImpl {
  explicit TensorImpl(Array data = {}) : data(std::move(data)) {}

  Array data;
  std::shared_ptr<Node> node;  ///< Read it through `node_of`, which keeps a view's up to date.
  std::shared_ptr<const ShardSpec> piece;  ///< Set when the other ranks hold the rest of it.

  // See in_place.cpp.
  std::shared_ptr<TensorImpl> base;  ///< For a view, the tensor that owns the elements.
  bool detached_view = false;        ///< It was cut under a NoGradGuard, so it has no history.
  std::uint64_t rewrites = 0;  ///< How often `node` was replaced; in a view, the base's last seen.
};

struct TensorAccess {
  static const std::shared_ptr<TensorImpl>& impl(const Tensor& tensor) { return tensor.impl_; }
  static Tensor handle(std::shared_ptr<TensorImpl> impl) {
    Tensor tensor;
    tensor.impl_ = std::move(impl);
    return tensor;
  }
  static Tensor registered(Tensor tensor) {
    tensor.registered_ = true;
    return tensor;
  }
  /// Null for a number.
  static const Tensor* tensor(const TensorOrScalar& value) { return value.tensor_; }
  static Scalar number(const TensorOrScalar& value) { return value.number_; }
};

// These throw, in the name of `op`, when the tensor is undefined.
TensorImpl& impl_of(const char* op, const Tensor& tensor);
inline const Array& array_of(const char* op, const Tensor& tensor) {
  return impl_of(op, tensor).data;
}
/// Also throws when a recorded op made the tensor.
Leaf& leaf_of(const char* op, const Tensor& tensor);

/// A tensor with no history.
Tensor wrap(Array array);
/// Gives a leaf and its gradient another device or dtype, in a way that all its handles see.
void move_leaf(const char* op, const Tensor& tensor, Device device, DType dtype);

const std::shared_ptr<Node>& node_of(TensorImpl& impl);
std::shared_ptr<Node> make_node(const char* op, const Array& result);
/// Whether an op on this tensor must be recorded now. False for null and for undefined.
bool needs_grad(const Tensor* tensor);

/// What an op's backward function is given.
class BackwardStep {
 public:
  /// The gradient of the op's result.
  virtual const Array& grad() const = 0;
  virtual const Array& saved(std::size_t index) const = 0;
  virtual const Shape& input_shape(std::size_t input) const = 0;
  /// False when nobody needs that input's gradient; then do not compute it.
  virtual bool wants(std::size_t input) const = 0;
  /// Contiguous memory, like the input, to compute its gradient in, which saves a copy; often
  /// undefined.
  virtual Array destination(std::size_t input) = 0;
  /// `gradient` may still have a broadcast shape, or another dtype or device.
  virtual void give(std::size_t input, Array gradient) = 0;
  /// The sum of what the input has been given, or zeros, to add to in place. For a gradient that is
  /// 0 in most places, this saves making and adding those zeros.
  virtual const Array& running_total(std::size_t input) = 0;

 protected:
  ~BackwardStep() = default;
};

Node& attach_node(const char* op, const Tensor& result, std::span<const Tensor* const> inputs,
                  std::initializer_list<Array> saved);

/// Makes an op's result a tensor and, if any input needs a gradient, records `backward` for it.
/// `backward` must get at arrays through `saved`, never by capture: that is what frees them after
/// the pass and notices changes in place.
template <class Backward>
Tensor record(const char* op, Array result, std::span<const Tensor* const> inputs,
              std::initializer_list<Array> saved, Backward&& backward) {
  Tensor tensor = wrap(std::move(result));
  if (is_floating_point(tensor.dtype()) && std::ranges::any_of(inputs, needs_grad)) {
    attach_node(op, tensor, inputs, saved).backward = std::forward<Backward>(backward);
  }
  return tensor;
}

template <class Backward>
Tensor record(const char* op, Array result, std::initializer_list<const Tensor*> inputs,
              std::initializer_list<Array> saved, Backward&& backward) {
  return record(op, std::move(result), std::span(inputs.begin(), inputs.size()), saved,
                std::forward<Backward>(backward));
}

}  // namespace lockstep::detail
