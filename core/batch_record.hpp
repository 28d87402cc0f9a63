#pragma once

/// \file
/// Which batch a thread is working on.
///
/// Each thread has one stack of frames. A loader pushes a frame for each batch that it hands out,
/// and so does a `data::BatchScope`. A `data::MicroBatch` pushes a range of rows, and a
/// `DeviceMesh` the replica that the rank belongs to. Dropout, random tensors and the checks that
/// ranks are on the same batch all read the stack.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

namespace lockstep::detail {

/// Identifies a global batch. Ranks that work on the same batch have equal ids.
struct BatchId {
  std::uint64_t seed = 0;
  std::int64_t epoch = 0;
  std::int64_t index = 0;
  std::int64_t epoch_samples = 0;
  std::int64_t global_batch_size = 0;
  bool shuffled = false;

  bool operator==(const BatchId&) const = default;
};

/// One rank's share of a global batch. Row i of the share is row `first_row + i * row_stride` of
/// the global batch. Ranks send each other this struct as plain bytes.
struct BatchRecord {
  BatchId id;
  int rank = 0;
  int replicas = 1;              ///< The number of ranks that share the global batch.
  std::int64_t global_rows = 0;  ///< The rows of all those ranks together.
  std::int64_t rows = 0;         ///< The rows of this rank.
  std::int64_t first_row = 0;
  std::int64_t row_stride = 1;

  bool operator==(const BatchRecord&) const = default;
};

/// `length` consecutive indices out of `whole`, starting at `first`.
struct IndexRange {
  std::int64_t first, length, whole;
};

/// Divides `whole` indices into `parts` ranges and returns range number `index`. If `parts` does
/// not divide `whole`, the first ranges are longer by one.
IndexRange even_range(std::int64_t whole, std::int64_t index, std::int64_t parts);

/// A rank, and the number of ranks that it is one of.
struct ThreadRole {
  int rank = 0;
  int ranks = 1;
};

/// The calling thread's rank in its job. Outside a job, it is rank 0 of 1.
ThreadRole& thread_role();

/// Where a frame's batch comes from. A loader counts as training if gradients were enabled when it
/// handed out the batch.
enum class BatchSource : std::uint8_t { Scope, TrainingLoader, EvaluationLoader };

/// Hashes of what a loader reads in one epoch, which the ranks compare once.
struct EpochDigests {
  std::uint64_t subset = 0;  ///< Of the indices of the dataset's `Subset`s, or 0 if it has none.
  std::uint64_t order = 0;   ///< Of a user's sampler's order, or 0 for the library's samplers.
  std::function<std::uint64_t()> samples = {};  ///< Reads a few samples, and hashes their bytes.
  bool is_compared = false;
};

/// One entry of the stack. A frame sets only the fields that its owner knows.
struct BatchFrame {
  std::optional<BatchRecord> batch = {};
  BatchSource source = BatchSource::Scope;
  std::optional<IndexRange> rows = {};     ///< The part of this rank's rows that is in use.
  std::optional<ThreadRole> replica = {};  ///< Which replica of a split model this rank is part of.
  std::shared_ptr<EpochDigests> digests = {};  ///< Set if the batch comes from a loader.
  bool is_chosen_block = false;                ///< Whether the user gave the batch's start and end.
};

/// The outermost frame comes first. An expired entry is a frame whose owner has gone.
using BatchStack = std::vector<std::weak_ptr<const BatchFrame>>;

/// The calling thread's stack.
BatchStack& batch_stack();

/// Pushes a frame onto the calling thread's stack. The frame stays there until the last copy of the
/// result is destroyed. That may happen in any order and on any thread, because iterators and
/// meshes, unlike scopes, can outlive the block that made them.
[[nodiscard]] std::shared_ptr<const BatchFrame> push_batch_frame(const BatchFrame& frame);

/// Says which batches a caller of `current_batch` wants to be considered.
struct BatchQuery {
  std::optional<int> replicas = {};  ///< Only those that exactly this many ranks share.
  bool evaluation = false;           ///< Those of evaluation loaders too.
};

/// Merges the calling thread's stack into one frame. Its `rows` and `replica` are the
/// innermost ones. Its `batch` is the first of these that exists:
///
/// 1. The innermost batch, if it comes from an evaluation loader and the query asks for those.
/// 2. The batch of the innermost `BatchScope`.
/// 3. The batch of the training loader that the most ranks share. Loaders that equally many ranks
///    share are all skipped, since the step could be using any of them. So is a loader whose
///    sampler has more replicas than the job has ranks.
BatchFrame current_batch(const BatchQuery& query = {});

/// The frames of the open training loaders, followed by that of the innermost `BatchScope`.
std::vector<std::shared_ptr<const BatchFrame>> open_batch_frames();

/// The batches that a tensor's rows may belong to. They follow the rules of `current_batch`, except
/// that loaders which equally many ranks share are all included. The tensor's shape then decides.
std::vector<BatchRecord> candidate_batches(bool evaluation = false);

/// The batch that a data-parallel group of `replicas` ranks is training on, if it is known.
inline std::optional<BatchRecord> current_training_batch(int replicas) {
  return current_batch({.replicas = replicas}).batch;
}

}  // namespace lockstep::detail
