#include <algorithm>
#include <map>
#include <vector>

#include <lockstep/core/batch_record.hpp>
#include <lockstep/core/thread_state.hpp>

namespace lockstep::detail {

BatchStack& batch_stack() {
  thread_local const ThreadState<BatchStack> stack;
  return *stack;
}

IndexRange even_range(std::int64_t whole, std::int64_t index, std::int64_t parts) {
  const std::int64_t first = index * (whole / parts) + std::min(index, whole % parts);
  return {first, whole / parts + (index < whole % parts ? 1 : 0), whole};
}

ThreadRole& thread_role() {
  thread_local ThreadRole role;
  return role;
}

std::shared_ptr<const BatchFrame> push_batch_frame(const BatchFrame& frame) {
  std::erase_if(batch_stack(), [](const auto& entry) { return entry.expired(); });
  auto pushed = std::make_shared<const BatchFrame>(frame);
  batch_stack().push_back(pushed);
  return pushed;
}

BatchFrame current_batch(const BatchQuery& query) {
  BatchFrame current;
  // The candidates of the three rules. Those of training loaders are keyed by their number of
  // replicas, and an entry is empty if several loaders have that number.
  std::optional<BatchRecord> evaluation, scope;
  std::map<int, std::optional<BatchRecord>> training;
  for (const auto& entry : batch_stack()) {
    const auto frame = entry.lock();
    if (!frame) continue;
    if (frame->rows) current.rows = frame->rows;
    if (frame->replica) current.replica = frame->replica;

    const std::optional<BatchRecord>& batch = frame->batch;
    if (!batch || (query.replicas && batch->replicas != *query.replicas)) continue;
    evaluation = frame->source == BatchSource::EvaluationLoader ? batch : std::nullopt;
    if (frame->source == BatchSource::Scope) scope = batch;
    if (frame->source != BatchSource::TrainingLoader) continue;
    if (!training.emplace(batch->replicas, batch).second) training[batch->replicas].reset();
  }
  // Each rule overrides the ones that are applied before it.
  for (const auto& [replicas, batch] : training) {
    if (batch && (query.replicas || replicas <= thread_role().ranks)) current.batch = batch;
  }
  if (scope) current.batch = scope;
  if (evaluation && query.evaluation) current.batch = evaluation;
  return current;
}

std::vector<std::shared_ptr<const BatchFrame>> open_batch_frames() {
  std::vector<std::shared_ptr<const BatchFrame>> frames;
  std::shared_ptr<const BatchFrame> scope;
  for (const auto& entry : batch_stack()) {
    const auto frame = entry.lock();
    if (!frame || !frame->batch) continue;
    if (frame->source == BatchSource::Scope) scope = frame;
    if (frame->source == BatchSource::TrainingLoader) frames.push_back(frame);
  }
  if (scope) frames.push_back(scope);
  return frames;
}

std::vector<BatchRecord> candidate_batches(bool evaluation) {
  const std::optional<BatchRecord> current = current_batch({.evaluation = evaluation}).batch;
  std::vector<BatchRecord> batches;
  if (current) batches.push_back(*current);
  const auto frames = open_batch_frames();
  if (frames.size() < 2 || frames.back()->source == BatchSource::Scope) return batches;
  if (evaluation && current != current_batch().batch) return batches;
  batches.clear();
  for (const auto& frame : frames) {
    const int replicas = frame->batch->replicas;
    if (replicas > thread_role().ranks) continue;
    if (!batches.empty() && replicas > batches[0].replicas) batches.clear();
    if (batches.empty() || replicas == batches[0].replicas) batches.push_back(*frame->batch);
  }
  return batches;
}

}  // namespace lockstep::detail
