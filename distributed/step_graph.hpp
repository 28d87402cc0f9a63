#pragma once

/// \file
/// Captures a training step as a CUDA graph, and replays it.

#include <array>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include <lockstep/distributed/process_group.hpp>

namespace lockstep {
namespace dist {

/// The settings of a `StepGraph`.
struct StepGraphOptions {
  bool enabled = true;  ///< If false, every call just runs the step, and no graph is made.
};

}  // namespace dist

namespace detail {

/// The part of StepGraph that does not depend on the step's type.
class StepGraphBase {
 public:
  /// Returns the number of calls that have launched a graph.
  std::int64_t replays() const;
  /// Returns the reason why this rank's step is not replayed, or an empty string if there is none.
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

/// Runs a whole training step, including its all-reduces, as one launch of a CUDA graph:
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
/// Every call performs one real step, and all ranks must make it. The first few calls launch their
/// kernels as usual. So does a call whose inputs have unusual shapes on some rank, and so does
/// every call on the CPU.
///
/// The step's C++ code runs at every call, and the graph is replayed only if the step asks for
/// exactly the kernels that the graph holds. So a replay never uses a stale number or takes a stale
/// branch. A step that reads values from the GPU, or whose numbers keep changing, is not replayed,
/// and `obstacle` says why.
template <class Step>
class StepGraph : public detail::StepGraphBase {
 public:
  /// Wraps `step`, a callable that takes tensors and returns a tensor or nothing. The ranks of
  /// `world` must make their StepGraphs in the same order.
  StepGraph(const ProcessGroup& world, Step step, const StepGraphOptions& options = {})
      : StepGraphBase(world, options), step_(std::move(step)) {}

  /// Runs one step on `inputs`. Returns the step's result without its autograd history, or an
  /// undefined tensor if it has none. Later calls do not overwrite the result.
  ///
  /// Throws what the step throws. It also throws if another thread uses a tensor that the step is
  /// computing, or if only some ranks start to read from their GPU between two of the step's
  /// collectives.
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
             std::index_sequence<I...> /*indices*/) {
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
