#pragma once

// How a tensor relates to the one that a single rank would have computed in its place.
//
// A split or sharded parameter has a placement, and each op passes it on to its result. Softmax and
// dropout read it to give one rank's result. Any other op that combines the slices of the split
// dimension sees only this rank's. That is no mistake yet, because a collective may follow, as in a
// row-parallel layer. It becomes an error where the result is taken for the whole: as a loss, or in
// the update of a split tensor.
//
// An op may hide the split dimension, as a slice of it does. The result then has no placement, or
// one that only gives each rank its own dropout mask.

#include <optional>
#include <span>

#include <lockstep/autograd/graph.hpp>
#include <lockstep/core/batch_record.hpp>

namespace lockstep::detail {

struct Placement {
  /// A later kind is further from the whole tensor.
  enum class Kind : std::uint8_t {
    Split,    ///< Each rank has a slice of the tensor.
    Partial,  ///< Each rank has one term, and the tensor is the sum of the terms.
    Local,    ///< Each rank has some other function of its slice, such as the mean.
    Mixed,    ///< A slice has been combined with a partial or local tensor. No collective mends it.
  };

  Kind kind = Kind::Split;
  /// The tensor comes from a flat shard, or from a parameter of another pipeline stage. The slices
  /// then have no dimension, and the ranks do not share one loss.
  bool from_shard = false;

  // These describe a split tensor that does not come from a shard.
  std::size_t dim = 0;
  IndexRange own = {};
  /// A reshape has left this rank one slice, and `dim` may be the wrong one of two dimensions.
  bool is_ambiguous = false;
  /// Each rank has taken a part of its slice, such as the queries of a fused layer. The parts are
  /// taken to lie side by side along `dim`, which is a guess, so the placement is also ambiguous.
  bool is_part = false;
  std::function<void(const Tensor&)> sum_over_ranks = {};

  // These describe the other kinds.
  const char* op = "";  ///< The op that combined this rank's slices.
  /// The version of the tensor's storage. A later write, such as an all-reduce, ends the placement.
  std::uint64_t version = 0;
};

/// Returns false if the tensor is null or undefined, or surely has no placement.
inline bool may_have_placement(const Tensor* tensor) {
  const TensorImpl* impl = tensor != nullptr ? TensorAccess::impl(*tensor).get() : nullptr;
  return impl != nullptr && (impl->placement || impl->shard_spec);
}
/// Returns the tensor's placement, or null if it is whole as far as is known.
const Placement* placement_of(const Tensor& tensor);
/// Gives `tensor` a copy of `placement`, or takes its placement away if that is null.
Tensor with_placement(Tensor tensor, const Placement* placement);
/// Returns whether `placement` describes a tensor that is split along a dimension.
inline bool has_split_dim(const Placement* placement) {
  return placement != nullptr && placement->kind == Placement::Kind::Split &&
         !placement->from_shard;
}
/// Returns the dimension along which `x` is known to be split.
std::optional<std::size_t> split_dim_of(const Tensor& x);

// The rules. `record` applies the first to every op, and an op that is not elementwise then applies
// one of the others. A rule that returns a tensor returns `result`.

/// An op is taken to be elementwise if its inputs broadcast to its result, and else to combine all
/// their elements.
void place_result(const char* op, const Tensor& result, std::span<const Tensor* const> inputs);
/// `result` comes from a differentiable collective on `x`. Throws if `x` is mixed.
void place_communicated(const char* op, const Tensor& result, const Tensor& x);
/// Dimension d of `result` is dimension `order[d]` of `x`.
Tensor place_permuted(Tensor result, const Tensor& x, const Dims& order);
/// `result` is `x` with the dimensions `a` and `b` swapped.
Tensor place_transposed(Tensor result, const Tensor& x, std::size_t a, std::size_t b);
/// `result` has the elements of `x` in the same order.
Tensor place_reshaped(Tensor result, const Tensor& x);
/// `result` differs from `x` only along `dim`, which it may also have lost or gained.
Tensor place_indexed(Tensor result, const Tensor& x, std::size_t dim);
/// `result` combines the elements of `x` over `dims`, or over all dimensions if it is empty.
Tensor place_reduced(const char* op, Tensor result, const Tensor& x, const Dims& dims);
/// `result` is the matrix product of `a` and `b`, or of `a` and the transpose of `b`.
Tensor place_product(const char* op, Tensor result, const Tensor& a, const Tensor& b,
                     bool transposed);
/// `result` is `x`, normalised over the dimensions from `first` on.
Tensor place_normalized(const char* op, Tensor result, const Tensor& x, std::size_t first);

// The uses, which placement_uses.cpp defines.

/// Throws if `x` is mixed.
void require_unmixed(const char* op, const Tensor& x);
/// Throws unless a backward pass from `loss` gives the gradients of one rank.
void require_whole_loss(const Tensor& loss);
/// Throws if `target` is split, and `source` has combined only this rank's slices.
void require_whole_update(const char* op, const Tensor& target, const Tensor* source);

/// Applies `function` to a tensor of the whole shape that holds the split tensor `x`, and returns
/// this rank's slice of the result. The other slices are zeros, unless `gather` is set, which makes
/// this a collective.
Tensor apply_to_whole(const char* op, const Tensor& x, bool gather,
                      const std::function<Tensor(const Tensor&)>& function);

}  // namespace lockstep::detail
