#include <lockstep/distributed/checkpoint/lost_state.hpp>
#include <lockstep/optim/ema_status.hpp>
#include <lockstep/optim/optimizer_state.hpp>

namespace lockstep::detail {
namespace {

/// Returns the optimizers, schedules and moving averages of the tracked tensors whose state the
/// program has not asked for. An optimizer that is saved elsewhere is left out with its schedules,
/// since this checkpoint is then not the one that the run resumes from.
std::vector<std::shared_ptr<SaveStatus>> unsaved_parts(const TrackedObjects& objects,
                                                       const TrackedTensors& tensors) {
  std::vector<std::shared_ptr<SaveStatus>> parts;
  for (const std::shared_ptr<OptimizerState>& optimizer : optimizers_of_this_thread()) {
    const bool is_tracked = std::ranges::any_of(
        objects, [&](const auto& entry) { return entry.second.optimizer == optimizer->owner; });
    if (!is_tracked) {
      if (optimizer->status.is_saved || !tensors.are_trained_by(*optimizer)) continue;
      const bool keeps_averages = std::ranges::any_of(
          optimizer->groups, [](const auto& group) { return !group.average_names.empty(); });
      if (keeps_averages || optimizer->status.has_state)
        parts.emplace_back(optimizer, &optimizer->status);
    }
    for (const auto& known : optimizer->schedule_statuses) {
      std::shared_ptr<SaveStatus> schedule = known.lock();
      if (schedule && !schedule->is_saved) parts.push_back(std::move(schedule));
    }
  }
  const auto is_held = [&](const Tensor& tensor) { return !tensors.name_of(tensor).empty(); };
  for (const auto& [status, sources] : emas_of_this_thread()) {
    if (!status->is_saved && std::ranges::any_of(sources, is_held)) parts.push_back(status);
  }
  return parts;
}

}  // namespace

void require_no_accumulation(const TrackedObjects& objects, const TrackedTensors& tensors) {
  const auto check = [](const std::string& name, const Tensor& parameter) {
    const LeafObserver* observer = observer_of(parameter);
    if (observer == nullptr || !observer->grad_is_partial()) return;
    fail(
        "[Checkpoint] {} is in the middle of an accumulation under no_sync, whose gradients a "
        "resumed run would lack; save after the optimizer's step",
        quote(name));
  };
  for (const auto& [name, tensor] : tensors.all()) check(name, tensor);
  for (const auto& [name, tracked] : objects) {
    if (tracked.optimizer == nullptr) continue;
    for (const Tensor& parameter : tracked.parameters()) check(name, parameter);
  }
}

void require_parameters_saved(const TrackedObjects& objects, const TrackedTensors& tensors,
                              const StateDict& state) {
  for (const auto& [name, tracked] : objects) {
    if (tracked.optimizer == nullptr) continue;
    const OptimizerState& optimizer = *OptimizerAccess::state(*tracked.optimizer);
    if (!tensors.are_trained_by(optimizer)) continue;  // The weights are saved elsewhere.
    for (std::size_t i = 0; i < optimizer.parameters.size(); ++i) {
      const Tensor& parameter = optimizer.parameters[i];
      const bool is_trained = optimizer.progress[i].steps > 0 || parameter.grad().defined();
      if (!is_trained || shard_spec_of(parameter) || !tensors.name_of(parameter).empty()) continue;
      // An object of the user's may return a copy of the parameter.
      const auto is_copy = [&](const NamedTensor& saved) {
        return have_same_bits(saved.second, parameter);
      };
      if (std::ranges::any_of(state, is_copy)) continue;
      fail(
          "[Checkpoint] {} trains its parameter {}, of shape {}, which is not tracked, so a "
          "resumed "
          "run would start it afresh; track that tensor too",
          quote(name), i, parameter.shape());
    }
  }
}

// A break that ends an epoch looks like one that stops the job, until the next epoch starts. So the
// evidence is an earlier epoch that was left where it was saved, or where this one is now.
void require_epochs_ended(const TrackedObjects& objects,
                          const std::map<std::string, data::LoaderPosition>& saved) {
  for (const auto& [name, tracked] : objects) {
    if (tracked.loader == nullptr) continue;
    const std::optional<data::LoaderPosition> left = tracked.loader->left_early_at();
    const data::LoaderPosition now = tracked.loader->position();
    if (!left || now.samples == 0) continue;
    if (left->samples == now.samples || (saved.contains(name) && saved.at(name) == *left)) {
      fail(
          "[Checkpoint] the program left epoch {} of {} early and went on to another, but a "
          "resumed "
          "run would continue inside the epoch; call end_epoch() on the loader after the break",
          left->epoch, quote(name));
    }
  }
}

std::string left_out_of_save(const TrackedObjects& objects, const TrackedTensors& tensors,
                             bool resumes) {
  std::string kinds;
  for (const std::shared_ptr<SaveStatus>& part : unsaved_parts(objects, tensors)) {
    if (!part->has_state) continue;
    // A program may bring a schedule to its position by itself, which shows only when it resumes.
    if (resumes && part->kind != std::string_view(kScheduleKind)) {
      fail(
          "[Checkpoint] the {} has state that a resumed run would lack, because it is not tracked; "
          "track it too",
          part->kind);
    }
    kinds += message("{}\n", part->kind);
  }
  return kinds;
}

void mark_lost(const TrackedObjects& objects, const TrackedTensors& tensors,
               const std::string& left_out) {
  for (const std::shared_ptr<SaveStatus>& part : unsaved_parts(objects, tensors)) {
    if (!part->has_state && left_out.find(part->kind) != std::string::npos) part->is_lost = true;
  }
}

}  // namespace lockstep::detail
