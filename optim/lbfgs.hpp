#pragma once

/// \file
/// The L-BFGS optimizer.

#include <deque>
#include <functional>
#include <optional>

#include <lockstep/optim/optimizer.hpp>

namespace lockstep::optim {

/// How `LBFGS` chooses the length of a move.
enum class LineSearch : std::uint8_t {
  None,        ///< It takes the learning rate. That is cheap, but may diverge.
  StrongWolfe  ///< It searches for a length at which the loss is lower and the slope is flatter.
};

/// The settings of `LBFGS`. The defaults are PyTorch's.
struct LBFGSOptions {
  double lr = 1;               ///< The length of a move, or the first that the line search tries.
  std::int64_t max_iter = 20;  ///< The most moves in one step.
  /// A step starts no new move once it has called the closure this often. The default is 1.25 times
  /// `max_iter`.
  std::optional<std::int64_t> max_eval = {};
  double tolerance_grad = 1e-7;  ///< A step ends when no element of the gradient is above this.
  /// A step ends when a move changes the loss, or every parameter, by less than this.
  double tolerance_change = 1e-9;
  /// How many moves are remembered. Each takes twice the memory of the parameters.
  std::int64_t history_size = 100;
  LineSearch line_search_fn = LineSearch::None;  ///< See `LineSearch`.
};

/// Limited-memory BFGS. It estimates the loss's curvature from how the gradient has changed over
/// the last moves. That suits a loss that is the same function in every step, as with a full batch.
///
///     optimizer.step([&] {
///       optimizer.zero_grad();
///       const Tensor loss = mse_loss(model(x), y);
///       model.backward(loss, x.size(0));
///       return loss;
///     });
///
/// Under `DistributedDataParallel`, it uses the loss of the global batch, so all ranks make the
/// same moves. A closure that averages the gradients itself must return the averaged loss.
class LBFGS : public Optimizer {
 public:
  /// Throws if an option is out of range, or if a parameter is not a floating-point leaf.
  explicit LBFGS(const std::vector<Tensor>& parameters, const LBFGSOptions& options = {});

  /// Makes up to `max_iter` moves, and returns the loss from before them as a float64 on the CPU.
  /// `closure` must clear the gradients, compute the loss, run backward, and return the loss.
  ///
  /// Throws if the parameters are sharded, are bfloat16, or differ in dtype or device. It also
  /// throws if a move ends where the loss or the gradient is not finite. After an exception, the
  /// parameters are those of the last completed move.
  Tensor step(const std::function<Tensor()>& closure);
  /// Throws, because this optimizer needs a closure.
  void step() override;

  /// Returns the learning rate and the remembered moves.
  StateDict state_dict() const override;
  /// Restores a state from `state_dict`. Throws if it does not fit, and then changes nothing.
  void load_state_dict(const StateDict& state) override;

 private:
  /// A move of all parameters as one vector, and the change in the gradient that it caused.
  struct Pair {
    Tensor move, grad_change;
    Tensor curvature;  ///< Their dot product.
  };

  void remember(const Tensor& grad);
  Tensor direction_for(const Tensor& grad) const;

  LBFGSOptions options_;
  std::deque<Pair> history_;
  Tensor last_move_, grad_before_move_;  ///< They are undefined until the first move.
};

}  // namespace lockstep::optim
