#include <lockstep/autograd/in_place.hpp>
#include <lockstep/autograd/summed_gradient.hpp>
#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/trace.hpp>
#include <lockstep/optim/optimizer_state.hpp>
#include <lockstep/optim/step_settings.hpp>

namespace lockstep::detail {
namespace {

/// A batch is walked several times, so it should fit the cache.
constexpr std::size_t kMostInBatch = 512;

/// Returns the arrays that the kernel needs for parameter `index`. The running averages are created
/// on the first step.
StepSlot slot_for(const char* op, OptimizerState& state, std::size_t index) {
  const Array& values = writable(op, state.parameters[index]);
  OptimizerState::Progress& progress = state.progress[index];
  for (std::size_t i = 0; i < state.groups[progress.group].average_names.size(); ++i) {
    Array& average = progress.averages[i];
    if (!average.defined()) {
      average = kernels::full(values.shape(), 0, values.dtype(), values.device());
      state.status.has_state = true;
    }
    // The module may have changed its device or dtype since the last step.
    if (average.dtype() != values.dtype() || average.device() != values.device())
      average = kernels::to(average, values.dtype(), values.device());
    average.storage().bump_version(op);
  }
  return {kernels::contiguous(values), array_of(op, state.parameters[index].grad()),
          progress.averages};
}

}  // namespace

void OptimizerState::set_lr(double lr, std::size_t index) {
  Group& group = groups[index];
  // A program that scales the rate while a schedule has it at 0 sets it to 0 again. That must not
  // keep the schedule from raising it.
  if (lr > 0 || group.lr > 0) group.nonzero_lr = lr;
  group.lr = lr;
  group.is_scheduled = false;
  if (group.loaded) group.loaded = Rate{group.lr, group.nonzero_lr};
}

void step_in_batches(const char* op, const optim::Optimizer& optimizer,
                     const std::function<StepRule(const StepSettings&)>& rule_for) {
  const TraceScope traced("optimizer");
  OptimizerAccess::state(optimizer)->status.require_not_lost(op);
  const std::shared_ptr<OptimizerState>& state = OptimizerAccess::state(optimizer);
  require_reduced(op, state->parameters);
  require_divided(op, state->parameters);
  const auto key_of = [&](std::size_t i) {
    return std::tuple(state->progress[i].group, state->progress[i].steps,
                      state->parameters[i].device());
  };
  using Batch = std::vector<std::size_t>;  // Indices of parameters.
  std::vector<Batch> batches;
  std::ptrdiff_t first_of_group = 0;
  for (std::size_t i = 0; i < state->parameters.size(); ++i) {
    if (!state->parameters[i].grad().defined()) continue;
    if (state->parameters[i].dtype() == DType::BFloat16) {
      fail(
          "[{}] a parameter is bfloat16, which would round small steps away; keep it float32, and "
          "use an AutocastGuard",
          op);
    }
    // The parameters are ordered by group, so only the current group's batches need searching.
    if (!batches.empty() && state->progress[batches.back()[0]].group != state->progress[i].group)
      first_of_group = std::ssize(batches);
    const auto end = batches.rend() - first_of_group;
    const auto found = std::find_if(
        batches.rbegin(), end, [&](const Batch& known) { return key_of(known[0]) == key_of(i); });
    (found != end && found->size() < kMostInBatch ? *found : batches.emplace_back()).push_back(i);
  }

  for (const Batch& batch : batches) {
    std::vector<StepSlot> slots;
    slots.reserve(batch.size());
    for (const std::size_t member : batch) slots.push_back(slot_for(op, *state, member));
    for (const std::size_t member : batch) ++state->progress[member].steps;
    const OptimizerState::Progress& first = state->progress[batch[0]];
    const StepRule rule = rule_for({first.group, state->groups[first.group].lr, first.steps});
    backend(slots[0].parameter.device()).optimizer_step(rule, slots);
    for (std::size_t i = 0; i < slots.size(); ++i) {
      record_step_settings(state->parameters[batch[i]], rule);
      const Array& values = array_of(op, state->parameters[batch[i]]);
      // The kernel updated a contiguous copy of a strided parameter, so copy the result back.
      if (!values.is_contiguous()) kernels::copy(slots[i].parameter, values);
    }
  }
}

}  // namespace lockstep::detail
