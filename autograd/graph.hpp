#pragma once

// The autograd graph. A Tensor is a handle to a TensorImpl, which holds the elements and a Node.
// The node is either a leaf, such as a parameter, or the record of the op that made the tensor.

#include <functional>
#include <memory>
#include <vector>

#include <lockstep/autograd/batch_rows.hpp>
#include <lockstep/autograd/dim_marks.hpp>
#include <lockstep/autograd/grad_mode.hpp>
#include <lockstep/autograd/saved_tensor.hpp>
#include <lockstep/autograd/tensor.hpp>
#include <lockstep/core/slab_allocator.hpp>

namespace lockstep::detail {

class BackwardStep;
class ShardSpec;
class StateWatch;
struct LossTerms;
struct PassStart;
struct Placement;
struct SummedGradient;

/// A user's gradient hook. Removing it only sets the flag, so that a hook may remove itself.
struct Hook {
  std::function<Tensor(const Tensor&)> call;
  bool removed = false;
};
using Hooks = std::vector<std::shared_ptr<Hook>>;

/// Follows what happens to one leaf's gradient. DistributedDataParallel attaches one to each
/// parameter, and that is all that autograd knows of it.
class LeafObserver {
 public:
  /// Called before a backward pass runs its first node, if the pass will reach the leaf.
  virtual void on_expected(const PassStart& pass) = 0;
  /// Called when that pass has added to the leaf's gradient and has run the leaf's hooks.
  virtual void on_ready() = 0;
  /// Called when the gradient is cleared, as `zero_grad` does.
  virtual void on_cleared() = 0;
  /// Returns whether the gradient still has to be reduced before an optimizer may use it.
  virtual bool grad_is_partial() const = 0;
  /// Returns the tensor that ends up with the gradient. That is the leaf, or a shard of it.
  virtual const Tensor& grad_holder() const = 0;
  /// Calls `closure`, which runs backward and returns this rank's loss. Returns the loss of all
  /// ranks, whose gradient the leaf then has. Throws if the closure's loss is not that of its
  /// passes.
  virtual double loss_over_ranks(const std::function<Tensor()>& closure) const = 0;

 protected:
  ~LeafObserver() = default;
};

/// The state of a tensor that no recorded op made. Only leaves keep a gradient.
struct Leaf : SlabAllocated {
  bool requires_grad = false;
  Tensor grad;
  Hooks post_accumulate_hooks;
  int registrations = 0;  ///< How many modules hold it as a parameter. A tied weight has several.
  LeafObserver* observer = nullptr;
  Array destination;  ///< If this is defined, a new gradient is written into its memory.

  // These serve the checks that everything which is stepped is synchronised.
  std::weak_ptr<TensorImpl> tensor;        ///< The leaf's own tensor.
  bool is_local = false;                   ///< See `dist::mark_local`.
  std::shared_ptr<SummedGradient> summed;  ///< See summed_gradient.hpp.
  std::uint64_t step_settings = 0;         ///< For a shard, a hash of its steps' update rules.
};

/// One tensor's place in the graph. It is either a leaf or the op that made the tensor.
struct Node : SlabAllocated {
  template <class T>
  using List = std::vector<T, SlabAllocator<T>>;

  const char* op = "leaf";
  // These describe the tensor. The engine converts each gradient to them, which undoes
  // broadcasting and type promotion.
  Shape shape;
  DType dtype = DType::Float32;
  Device device;

  List<std::shared_ptr<Node>> inputs;  ///< An input that needs no gradient is null.
  List<SavedTensor> saved;
  bool saved_were_freed = false;
  bool communicates = false;  ///< Marks a differentiable collective. The engine does not read it.
  std::function<void(BackwardStep&)> backward;  ///< The op's backward rule.
  Hooks hooks;
  std::unique_ptr<Leaf> leaf;
  Node* next_to_free = nullptr;  ///< See `free_node` in graph.cpp.

  /// Copies the shape, dtype and device of `tensor`.
  void describe(const Array& tensor);
  bool requires_grad() const { return !leaf || leaf->requires_grad; }
};

/// What all copies of one Tensor handle share.
struct TensorImpl {
  explicit TensorImpl(Array data = {}) : data(std::move(data)) {}

  Array data;
  std::shared_ptr<Node> node;  ///< Read it through `node_of`, which keeps a view's up to date.
  std::shared_ptr<const ShardSpec> shard_spec;  ///< Set if `data` is a shard of a larger tensor.
  std::shared_ptr<const Placement> placement;   ///< Set if it was computed from such a shard.
  std::shared_ptr<StateWatch> watch;  ///< Set for a state dict's tensor, and for its views.
  /// If `data` is borrowed, as a gradient in a bucket is, this is a copy of the lender's token.
  std::shared_ptr<void> loan;
  /// Marks a gradient that plain backward has summed over the ranks, where PyTorch would average
  /// it.
  bool is_sum_over_ranks = false;
  bool may_lack_values = false;  ///< See skipped_parameters.hpp.

  // batch_rows.hpp and loss_terms.hpp explain these.
  BatchRows rows = BatchRows::Unknown;
  std::int8_t moved_rows_dim = -1;  ///< Where rows with the mark `Moved` lie, or -1 if unknown.
  bool is_scaled = false;           ///< Its last op multiplied or divided it by a constant.
  bool is_masked = false;  ///< Its size depends on the values of a mask, as that of `x[mask]` does.
  std::shared_ptr<const LossTerms> loss_terms;
  DimMarks dim_marks;

  // in_place.cpp explains these.
  std::shared_ptr<TensorImpl> base;  ///< For a view, this is the tensor that owns the elements.
  bool detached_view = false;        ///< The view was made under a NoGradGuard.
  /// Counts the writes that have replaced `node`. A view keeps the count of its base that it saw.
  std::uint64_t rewrites = 0;
};

/// Gives the library the private parts of Tensor and TensorOrScalar.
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
  /// Returns null if `value` is a number.
  static const Tensor* tensor(const TensorOrScalar& value) { return value.tensor_; }
  static Scalar number(const TensorOrScalar& value) { return value.number_; }
};

/// Throws the error for an undefined tensor that was given to `op`.
[[noreturn]] void refuse_undefined(const char* op);

// The next three functions throw if the tensor is undefined. The message starts with `op`.
inline TensorImpl& impl_of(const char* op, const Tensor& tensor) {
  if (!tensor.defined()) refuse_undefined(op);
  return *TensorAccess::impl(tensor);
}
inline const Array& array_of(const char* op, const Tensor& tensor) {
  return impl_of(op, tensor).data;
}
/// Makes the tensor a leaf if it has no node yet. Throws if a recorded op made it.
Leaf& leaf_of(const char* op, const Tensor& tensor);
/// Removes the marks of the batch from a leaf that becomes a parameter or a buffer. It may have
/// been made from a batch, but it outlives that.
void forget_batch(const Tensor& leaf);

/// Returns a tensor that views `array` and has no history.
inline Tensor wrap(Array array) {
  return TensorAccess::handle(
      std::allocate_shared<TensorImpl>(SlabAllocator<TensorImpl>(), std::move(array)));
}

/// Returns whether nothing else refers to this tensor or its memory, so that it may be overwritten.
inline bool is_sole_owner(const Tensor& tensor) {
  const std::shared_ptr<TensorImpl>& impl = TensorAccess::impl(tensor);
  return impl.use_count() == 1 && !impl->node && impl->data.owns_storage_alone();
}

/// Moves a leaf and its gradient to another device or dtype. All its handles see the change.
void move_leaf(const char* op, const Tensor& tensor, Device device, DType dtype);

/// Returns the tensor's node, which is null if it has no history.
const std::shared_ptr<Node>& node_of(TensorImpl& impl);
/// Returns a node without inputs, for an op that gave `result`.
std::shared_ptr<Node> make_node(const char* op, const Array& result);

/// Returns whether an op on this tensor must be recorded. It is false for a null or undefined one.
bool needs_grad(const Tensor* tensor);
/// Adds to `unrecorded_uses` if `tensor` needs a gradient. Its values are about to leave the graph.
inline void note_unrecorded_use(const Tensor& tensor) {
  if (needs_grad(&tensor)) ++unrecorded_uses();
}

}  // namespace lockstep::detail
