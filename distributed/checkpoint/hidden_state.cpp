#include <cstring>

#include <lockstep/autograd/checksum.hpp>
#include <lockstep/distributed/checkpoint/hidden_state.hpp>
#include <lockstep/optim/adam.hpp>
#include <lockstep/optim/lbfgs.hpp>
#include <lockstep/optim/optimizer_state.hpp>
#include <lockstep/optim/sgd.hpp>

namespace lockstep::detail {
namespace {

bool can_be_tried(const optim::Optimizer& optimizer, const TrackedTensors& tensors) {
  const std::type_info& rule = OptimizerAccess::rule_type(optimizer);
  if (rule == typeid(optim::SGD) || rule == typeid(optim::Adam) || rule == typeid(optim::AdamW) ||
      rule == typeid(optim::LBFGS))
    return false;
  // A step on a shard also writes the whole parameter, which can be put back only if it is tracked.
  return std::ranges::none_of(
      OptimizerAccess::state(optimizer)->parameters, [&](const Tensor& parameter) {
        return shard_spec_of(parameter) && tensors.name_of(parameter).empty();
      });
}

bool is_unchanged(const StateDict& now, const StateDict& before) {
  return std::ranges::equal(now, before, [](const NamedTensor& a, const NamedTensor& b) {
    return a.first == b.first && have_same_bits(a.second, b.second);
  });
}

/// Takes steps with an optimizer, and undoes each as far as a checkpoint could.
class TrialSteps {
 public:
  TrialSteps(optim::Optimizer& optimizer, const TrackedObjects& objects)
      : optimizer_(optimizer), state_(*OptimizerAccess::state(optimizer)), groups_(state_.groups) {
    for (const auto& [name, tracked] : objects)
      snapshots_.emplace_back(&tracked, snapshot_on_cpu(tracked.get()));
    for (const Tensor& parameter : state_.parameters) {
      const Tensor values = wrap(array_of("Checkpoint", parameter));
      if (parameter.requires_grad())
        parameters_.push_back(
            {parameter, values, values.to(Device::cpu()).clone(), parameter.grad()});
    }
  }

  /// Steps with every element of the gradients equal to `gradient`, and returns the checksums of
  /// the new parameters. It returns none if the step throws, as one that needs more preparation
  /// may.
  std::vector<std::uint64_t> step(double gradient) {
    constexpr double kRate = 0.01;  // The program's own rate may be 0 at the moment.
    for (std::size_t group = 0; group < groups_.size(); ++group) state_.set_lr(kRate, group);
    for (const Parameter& parameter : parameters_)
      leaf_of("Checkpoint", parameter.tensor).grad = full_like(parameter.values, gradient);
    std::vector<std::uint64_t> checksums;
    try {
      optimizer_.step();
      for (const Parameter& parameter : parameters_)
        checksums.push_back(checksum(parameter.values));
    } catch (const std::exception&) {
      checksums.clear();
    }
    undo();
    return checksums;
  }

 private:
  struct Parameter {
    Tensor tensor;
    Tensor values;  ///< The tensor's elements, without its place in the graph.
    Tensor saved_values;
    Tensor saved_grad;
  };

  void undo() {
    for (const Parameter& parameter : parameters_) {
      parameter.values.copy_(parameter.saved_values);
      leaf_of("Checkpoint", parameter.tensor).grad = parameter.saved_grad;
    }
    for (const auto& [tracked, snapshot] : snapshots_) {
      // Loading a state can have an effect of its own, as on a loader.
      if (!is_unchanged(tracked->get(), snapshot)) tracked->set(snapshot_on_cpu(snapshot));
    }
    state_.groups = groups_;
  }

  optim::Optimizer& optimizer_;
  OptimizerState& state_;
  std::vector<OptimizerState::Group> groups_;
  std::vector<std::pair<const Tracked*, StateDict>> snapshots_;
  std::vector<Parameter> parameters_;
};

std::vector<std::uint32_t> words_of(std::span<const std::byte> memory) {
  std::vector<std::uint32_t> words(memory.size() / sizeof(std::uint32_t));
  if (!words.empty()) std::memcpy(words.data(), memory.data(), std::span(words).size_bytes());
  return words;
}

/// `memory` holds the optimizer's own bytes, if its class is known. A member that counts the steps
/// may change no result until much later, so it is found by having gone up by their number.
void require_repeatable_step(optim::Optimizer& optimizer, const TrackedObjects& objects,
                             const std::string& name, const char* remedy,
                             std::span<const std::byte> memory = {}) {
  TrialSteps trial(optimizer, objects);
  const std::vector<std::uint32_t> before = words_of(memory);
  const std::vector<std::uint64_t> first = trial.step(1);
  // A large gradient of the other sign also shows in a rule that uses only its momentum's sign.
  trial.step(-1000);
  const bool repeats = trial.step(1) == first;
  const auto is_no_counter = [](std::uint32_t old, std::uint32_t now) { return now - old != 3; };
  if (repeats && std::ranges::equal(before, words_of(memory), is_no_counter)) return;
  fail(
      "[Checkpoint] {} has state that a resumed run would lack; {}. The trial steps that showed "
      "this have changed that state, so do not train on",
      name, remedy);
}

}  // namespace

void require_no_hidden_state(const TrackedObjects& objects, const TrackedTensors& tensors,
                             bool resumes) {
  for (const auto& [name, tracked] : objects) {
    optim::Optimizer* optimizer = tracked.optimizer;
    if (optimizer != nullptr && can_be_tried(*optimizer, tensors))
      require_repeatable_step(*optimizer, objects, quote(name),
                              "override state_dict and load_state_dict to hold all of it",
                              tracked.memory);
  }
  if (!resumes) return;
  for (const std::shared_ptr<OptimizerState>& state : optimizers_of_this_thread()) {
    if (!state->status.is_saved && tensors.are_trained_by(*state) &&
        can_be_tried(*state->owner, tensors))
      require_repeatable_step(*state->owner, objects, "an optimizer that is not tracked",
                              "track it too");
  }
}

}  // namespace lockstep::detail
