#pragma once

// What a loss was divided by.
//
// A loss is usually a few sums or means over the batch, which the program scales and adds up:
//
//   cross_entropy(z, y) + 0.1 * (errors * mask).sum() / mask.sum()
//
// To combine the ranks' losses, data parallelism must know each term's divisor. So a sum or a mean
// notes it in its result, and arithmetic on single numbers passes those notes on.

#include <optional>
#include <vector>

#include <lockstep/autograd/graph.hpp>
#include <lockstep/core/kernels/formula.hpp>

namespace lockstep::detail {

/// One sum or mean in a loss, with what it has been multiplied and divided by since.
struct LossTerm {
  enum class Kind : std::uint8_t {
    Mean,
    Sum,
    LossSum,    ///< A loss function's `Reduction::Sum`.
    ScaledSum,  ///< A sum of scaled elements, such as `(x / n).sum()`, which may really be a mean.
  };
  struct Factor {
    Operand value;
    bool divides = false;
    bool is_count = false;    ///< It was computed from the batch, as `mask.sum()` is.
    bool is_scaling = false;  ///< False for a minus sign and for a learned weight.
    /// For a count such as `mask.sum().clamp_min(1)`, this is the sum itself. If that is 0, the
    /// term has no items.
    Array unguarded = {};
  };

  Kind kind = Kind::Mean;
  Array value;  ///< The sum or the mean itself.
  Array count;  ///< A mean's divisor, if that is not the number of its elements.
  std::vector<Factor> factors;

  // These describe the tensor that was summed.
  BatchRows rows = BatchRows::Unknown;
  std::int64_t length = 0;  ///< The size of its first dimension.
  std::int64_t elements = 0;
  bool is_masked = false;  ///< A mask has set its size.
  bool is_chosen = false;  ///< That mask is known to have chosen from a part of a batch.

  // These are null if the term needs no gradient.
  const Node* reduction = nullptr;  ///< The node of the sum or the mean.
  const Node* top = nullptr;        ///< The last node before other terms are added to it.

  bool is_sum() const { return kind != Kind::Mean; }
  /// Returns whether the divisor depends on the batch's values, and not only on its shape.
  bool has_data_divisor() const;
  /// Returns whether the term is a sum that the program has divided by something.
  bool is_divided_sum() const;
  /// Returns whether the program has scaled the term.
  bool is_scaled() const;
  /// Returns what the sum of the elements was divided by, in float64 on `device`.
  Tensor divisor(Device device) const;
  /// Returns the term's weight among the parts of a batch, where this part has `items` items. That
  /// is its divisor, or 0 if a mask has chosen nothing and the divisor only guards against that.
  Tensor weight(Device device, double items) const;
  /// Returns the product of all factors, which turns `value` into the term's part of the loss.
  Tensor scale(Device device) const;
};

/// The terms of a tensor of one element.
struct LossTerms {
  static constexpr std::size_t kMost = 63;

  std::vector<LossTerm> terms;
  bool has_rest = false;  ///< Something else has been added to the terms.
  bool is_lost = false;   ///< There were too many terms, or one came twice, so none is kept.
  bool is_stack = false;  ///< The tensor is a stack of losses, and the terms are those of its sum.
  /// Names an op, such as sqrt, that was applied to a mean over the batch. Null if there is none.
  const char* nonlinear_op = nullptr;
  /// The version of the tensor's storage whose value the terms add up to. It is empty if an operand
  /// had been overwritten. The terms then still describe the gradient, but not the value.
  std::optional<std::uint64_t> version = 0;
};

/// Returns the terms of `tensor`, or null if nothing is known about it.
const LossTerms* terms_of(const Tensor& tensor);

/// Notes that `result` is the sum or the mean of all of `input`, and returns it. `count` is the
/// divisor of a mean that does not divide by the number of elements.
Tensor note_reduction(Tensor result, const Tensor& input, LossTerm::Kind kind, Array count = {});
/// Notes that `result` is the stack of `inputs`, and returns it.
Tensor note_stack(Tensor result, const std::vector<Tensor>& inputs);
/// Notes that `result` has the values of `input`, as a copy or a view does, and returns it.
Tensor note_copy(Tensor result, const Tensor& input);
/// Notes that `result` is `functor` of `a` and `b`, and returns it. A unary op has no `b`.
Tensor note_arithmetic(Tensor result, const char* op, const functors::Any& functor,
                       const TensorOrScalar& a, const TensorOrScalar& b = 0);

}  // namespace lockstep::detail
