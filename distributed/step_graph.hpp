#pragma once

#include <array>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include <lockstep/distributed/process_group.hpp>

namespace lockstep {
namespace dist {

struct StepGraphOptions {
  bool enabled = true;  ///< If false, every call runs the step as it is.
};

}  // namespace dist

namespace detail {

/// The part of StepGraph that does not depend on the step's type.
class StepGraphBase {
 public:
  /// How many calls have launched a graph.
  std::int64_t replays() const;
  /// What keeps this rank's step from being replayed, or nothing.
  std::string obstacle() const;

 protected:
  using Body = std::function<Tensor(std::span<const Tensor> inputs)>;

  StepGraphBase(const dist::ProcessGroup& world, const dist::StepGraphOptions& options);
  StepGraphBase(StepGraphBase&&) noexcept;
  ~StepGraphBase();
  Tensor call(const Body& body, std::span<const Tensor> inputs);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace detail

namespace dist {

/// Runs a whole training step, all-reduce included, as one CUDA graph launch:
///
///     dist::StepGraph step(world, [&](const Tensor& x, const Tensor& y) {
///       optimizer.zero_grad();
///       const Tensor loss = cross_entropy(model(x), y);
///       model.backward(loss, x.size(0));
///       optimizer.step();
///       return loss;
///     });
///     for (const auto& [x, y] : loader.epoch(epoch)) mean.add(step(x, y), x.size(0));
///
/// Every call is one real step, and a collective. The first few run as they are, and so does any
/// whose shapes are unusual on some rank, and every call on the CPU.
///
/// The step's C++ runs at every call, and the graph is launched only if the step asks for exactly
/// the kernels that it holds. So a replay never uses an old number or branch. A step that reads
/// from the GPU, or whose numbers keep changing, gains nothing, and `obstacle` says why.
///
/// Two things throw: another thread using a tensor that the step is computing, and only some ranks
/// starting to read from their GPU between two of the step's collectives.
template <class Step>
class StepGraph : public detail::StepGraphBase {
 public:
  StepGraph(const ProcessGroup& world, Step step, const StepGraphOptions& options = {})
      : StepGraphBase(world, options), step_(std::move(step)) {}

  /// Returns the step's tensor, if it has one, without its history. It is the caller's to keep.
  template <std::same_as<Tensor>... Tensors>
  Tensor operator()(const Tensors&... inputs) {
    const std::array<Tensor, sizeof...(Tensors)> given{inputs...};
    return call(
        [this](std::span<const Tensor> used) {
          return run(used, std::index_sequence_for<Tensors...>{});
        },
        given);
  }

 private:
  template <std::size_t... I>
  Tensor run([[maybe_unused]] std::span<const Tensor> inputs,
             std::index_sequence<I...> /*places*/) {
    if constexpr (std::is_void_v<decltype(step_(inputs[I]...))>) {
      step_(inputs[I]...);
      return {};
    } else {
      return step_(inputs[I]...);
    }
  }

  Step step_;
};

}  // namespace dist
}  // namespace lockstep
