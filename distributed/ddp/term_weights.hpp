#pragma once

#include <lockstep/autograd/loss_terms.hpp>
#include <lockstep/core/batch_record.hpp>
#include <lockstep/distributed/ddp/count.hpp>

namespace lockstep::detail {

/// Corrects the weights of a loss's terms.
///
/// The wrapper weighs each rank by its count. That gives the one-rank gradient for a term that was
/// divided by that count. Any other term needs a factor of its own, and this class works it out.
/// term_weights.cpp has the formulas.
class TermWeights {
 public:
  struct Term : LossTerm {
    bool is_summed = false;  ///< The ranks' values add up, instead of being averaged.
    Tensor factor = {};      ///< What to multiply its gradient by. Undefined stands for 1.

    /// Returns false for a bare `cross_entropy`, whose backward copes with a divisor of 0 itself.
    bool can_divide_by_zero() const { return !count.defined() || !factors.empty(); }
  };

  /// Takes the terms of `loss` that need a gradient. `loss` may be undefined.
  explicit TermWeights(const Tensor& loss);

  const std::vector<Term>& terms() const { return terms_; }
  /// Returns a hash of the kinds of the terms, which tells whether two ranks' terms correspond.
  std::uint32_t signature() const;

  /// Returns whether some term may need a factor, in a pass of `backward(loss, count)`.
  bool needs_factors(const Count& count) const;
  /// Returns the same for a plain `loss.backward()` on this rank's share of `batch`.
  bool needs_factors(const BatchRecord& batch) const;
  /// Returns whether the program may have weighed some term for the ranks itself.
  bool may_weigh_itself() const;

  /// What the ranks have agreed to exchange.
  struct Layout {
    std::int64_t terms;
    bool is_own;            ///< These are this rank's terms. If they are not, it has no items.
    bool compares_weights;  ///< Some rank has answered true to `may_weigh_itself`.
    bool is_counted;        ///< The program has given the counts.
    Device device;
  };
  /// Finds the factors by comparing the ranks' terms. This is a collective.
  void exchange(const Count& count, const Layout& layout, const dist::ProcessGroup& world);

  // The passes of an accumulation do not communicate, and so use the functions below.

  /// Finds the factors of a plain `loss.backward()` on a part of this rank's share of `batch`.
  void weigh_micro_batch(const BatchRecord& batch);
  /// Finds the factors of `backward(loss, count)` on one of `ranks`, and returns the count that the
  /// pass should have. Throws if the loss is a sum and the size of the global batch is not known.
  Count weigh_micro_batch(const Count& count, int ranks);
  /// Returns the terms' divisors in units of `count`, added up. Passes can share one sum of
  /// gradients only if this is the same in all of them. It is empty if any passes can.
  std::optional<double> divisor_ratio(const Count& count) const;
  /// Returns the same for a loss whose sums were divided by plain numbers, and else nothing. These
  /// ratios matter only if some pass has answered true to `has_foreign_divisors`.
  std::optional<double> plain_divisor_ratio(const Count& count) const;
  /// Returns another number for those sums. If it is the same in all passes, their divisors are
  /// only constants, as in `(x / count).sum() / 2`, and the ratios do not matter.
  double scale_of_means(const Count& count) const;
  /// Returns whether a sum was divided by a plain number that neither `count` nor its shape
  /// explains.
  bool has_foreign_divisors(const Count& count) const;

 private:
  bool follows(const Term& term, double count) const;
  std::vector<const Term*> terms_of_batch() const;

  std::vector<Term> terms_;
  Device device_;
};

}  // namespace lockstep::detail
