#pragma once

/// \file
/// `EMA`, an exponential moving average of a model's weights.

#include <memory>
#include <vector>

#include <lockstep/autograd/state_dict.hpp>
#include <lockstep/autograd/tensor.hpp>

namespace lockstep {

namespace detail {
struct EmaState;
}  // namespace detail

namespace optim {

/// Options for `EMA`.
struct EMAOptions {
  double decay = 0.999;  ///< The share of the average that each update keeps, in [0, 1].
  /// Whether floating-point buffers, such as batch norm's statistics, are averaged too. Otherwise
  /// each update copies them, as it always does integer buffers.
  bool use_buffers = false;
};

/// An exponential moving average of a model's weights, which often predicts better than the latest
/// weights do:
///
///     optim::EMA ema(net, {.decay = 0.999});
///     for (...) { ...; optimizer.step(); ema.update(); }
///     {
///       const auto averaged = ema.swap_in();
///       evaluate(net);
///     }
///
/// It computes what PyTorch's `AveragedModel` does with `get_ema_multi_avg_fn`, but averages
/// bfloat16 weights in float32. The average of a shard is a shard, and no call is a collective.
class EMA {
 public:
  /// While this guard exists, the model holds the averaged weights and buffers.
  class [[nodiscard]] SwapGuard {
   public:
    /// Gives the model its own values back.
    ~SwapGuard();
    SwapGuard(const SwapGuard&) = delete;
    SwapGuard& operator=(const SwapGuard&) = delete;

   private:
    friend class EMA;
    explicit SwapGuard(std::shared_ptr<detail::EmaState> state) : state_(std::move(state)) {}

    std::shared_ptr<detail::EmaState> state_;
  };

  /// Follows the parameters and buffers of `model`, which is an `nn::Module`. Throws unless
  /// `options.decay` lies in [0, 1].
  template <class Model>
    requires requires(const Model& model) { model.named_parameters(), model.named_buffers(); }
  explicit EMA(const Model& model, const EMAOptions& options = {})
      : EMA(model.named_parameters(), model.named_buffers(), model.state_dict(), options) {}
  /// Takes over the other average.
  EMA(EMA&&) = default;
  EMA& operator=(EMA&&) = delete;

  /// Moves each average `1 - decay` of the way to the model's value. The first call copies the
  /// values, and until then the averages are the model's own. Throws while they are swapped in, or
  /// if the model has been sharded since the first call.
  void update();
  /// Changes the decay for later updates, as a warm-up does. Throws unless it lies in [0, 1].
  void set_decay(double decay);

  /// Puts the averages into the model, for evaluating or saving it, until the result is destroyed.
  /// Changes to the model in that time are lost. Throws if they are swapped in already.
  SwapGuard swap_in() const;

  /// Returns the number of updates as "n_averaged", and the averages under the model's names with
  /// "module." before them, as in PyTorch. They are shared, not copied. Throws while they are
  /// swapped in, since a checkpoint would then lack the model's own weights.
  StateDict state_dict() const;
  /// Restores a state from `state_dict`. Throws if its names or shapes do not fit, or while the
  /// averages are swapped in, and then changes nothing.
  void load_state_dict(const StateDict& state);

 private:
  EMA(const std::vector<NamedTensor>& parameters, const std::vector<NamedTensor>& buffers,
      const StateDict& names, const EMAOptions& options);

  std::shared_ptr<detail::EmaState> state_;
};

}  // namespace optim
}  // namespace lockstep
