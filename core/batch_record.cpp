#include <vector>

#include <lockstep/core/batch_record.hpp>

namespace lockstep::detail {
namespace {

thread_local std::vector<std::weak_ptr<const BatchRecord>> open_records;

}  // namespace

ThreadRole& thread_role() {
  thread_local ThreadRole role;
  return role;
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

}  // namespace lockstep::detail
