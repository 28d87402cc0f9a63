#pragma once

#include <cstdint>
#include <memory>
#include <optional>

namespace lockstep::detail {

/// Which global batch a loader has just handed out. Ranks that are in step hold equal ones.
struct BatchId {
  std::uint64_t seed = 0;
  std::int64_t epoch = 0;
  std::int64_t index = 0;
  std::int64_t epoch_samples = 0;
  std::int64_t global_batch_size = 0;
  bool shuffled = false;

  bool operator==(const BatchId&) const = default;
};

/// What a loader tells the rest of its thread about the batch in use. Row i of this rank's batch
/// is row `rank + i * replicas` of the global batch.
struct BatchRecord {
  BatchId id;
  int rank = 0;
  int replicas = 1;
  bool for_training = false;  ///< It was fetched with gradients enabled.
  std::int64_t rows = 0;      ///< This rank's.
};

/// Which of a job's ranks the calling thread is. Outside a job, the only one.
struct ThreadRole {
  int rank = 0;
  int ranks = 1;
};
ThreadRole& thread_role();

/// Where several ranks make up one replica of the model: which replica this thread works for. It
/// holds for as long as the result lives.
std::shared_ptr<void> join_replica(ThreadRole replica);
/// The latest of those, or else the thread's own role.
ThreadRole replica_role();

/// A record for the caller to keep current. This thread sees it for as long as it lives.
std::shared_ptr<BatchRecord> open_batch_record();

/// The batch that this thread is training on as one of `replicas` ranks. Empty when there is
/// none, or when several loaders are open and it could be from any of them.
std::optional<BatchRecord> current_training_batch(int replicas);
/// The same for any number of replicas. If there is a choice, the one that the most ranks share.
std::optional<BatchRecord> current_training_batch();
/// That of the loader which this thread opened last, if it is read without gradients.
std::optional<BatchRecord> current_evaluation_batch();

}  // namespace lockstep::detail
