#include <vector>

#include <lockstep/core/batch_record.hpp>

namespace lockstep::detail {
namespace {

thread_local std::vector<std::weak_ptr<const BatchRecord>> open_records;
thread_local std::vector<std::weak_ptr<const ThreadRole>> replica_roles;

}  // namespace

ThreadRole& thread_role() {
  thread_local ThreadRole role;
  return role;
}

std::shared_ptr<void> join_replica(ThreadRole replica) {
  auto role = std::make_shared<ThreadRole>(replica);
  replica_roles.push_back(role);
  return role;
}

ThreadRole replica_role() {
  for (; !replica_roles.empty(); replica_roles.pop_back()) {
    if (const auto role = replica_roles.back().lock()) return *role;
  }
  return thread_role();
}

std::shared_ptr<BatchRecord> open_batch_record() {
  std::erase_if(open_records, [](const auto& record) { return record.expired(); });
  auto record = std::make_shared<BatchRecord>();
  open_records.push_back(record);
  return record;
}

std::optional<BatchRecord> current_training_batch(int replicas) {
  std::optional<BatchRecord> found;
  for (const auto& open : open_records) {
    const auto record = open.lock();
    if (!record || !record->for_training || record->replicas != replicas) continue;
    if (found) return std::nullopt;
    found = *record;
  }
  return found;
}

std::optional<BatchRecord> current_training_batch() {
  std::optional<BatchRecord> widest;
  for (const auto& open : open_records) {
    const auto record = open.lock();
    if (!record || record->replicas > thread_role().ranks ||
        (widest && widest->replicas > record->replicas))
      continue;
    if (const auto batch = current_training_batch(record->replicas)) widest = batch;
  }
  return widest;
}

std::optional<BatchRecord> current_evaluation_batch() {
  std::optional<BatchRecord> latest;
  for (const auto& open : open_records) {
    if (const auto record = open.lock()) latest = *record;
  }
  return latest && !latest->for_training ? latest : std::nullopt;
}

}  // namespace lockstep::detail
