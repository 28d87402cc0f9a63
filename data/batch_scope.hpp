#pragma once

/// \file
/// Tells the library which batch, and which of its rows, a training step is working on.

#include <lockstep/core/non_copyable.hpp>
#include <lockstep/data/loader.hpp>

namespace lockstep::data {

/// Says which rows of a global batch this rank holds. By default the rows are divided into one
/// contiguous block for each rank, and the first ranks get one more row if they do not divide.
struct BatchScopeOptions {
  /// The number of the batch, such as the step. The ranks check that they give the same one.
  std::int64_t index = 0;
  /// Take rows `rank`, `rank + num_replicas`, ... instead of a block, as a loader does.
  bool interleaved = false;
  /// The first row of a block that you choose yourself. Give `end` too.
  std::optional<std::int64_t> start = {};
  /// One past the last row of that block. The wrapper's backward throws unless the ranks' blocks
  /// cover each row once.
  std::optional<std::int64_t> end = {};
};

/// Names the batch that the calling thread is working on, for as long as the scope lives. Each row
/// then gets the dropout masks and the noise that it would get on one rank, and
/// `DistributedDataParallel` checks that all ranks are on the same batch.
///
/// A loop over one loader needs no scope. Open one in each step of a loop that reads several
/// loaders, or that slices its own tensors:
///
///     const data::BatchScope batch(x.size(0), world.size(), world.rank(), {.index = step});
///     model.backward(cross_entropy(model(batch.of(x)), batch.of(y)), batch.rows());
///
/// Scopes may be nested. The innermost one counts, whichever training loaders are open.
class BatchScope : detail::NonCopyable {
 public:
  /// Begins a batch of `global_rows` rows that `num_replicas` ranks share, of which this is `rank`.
  /// Each of them must open the scope, even if it gets no rows. Throws if the rank or the rows are
  /// out of range, if the job has fewer than `num_replicas` ranks, or if a `MicroBatch` is alive.
  BatchScope(std::int64_t global_rows, int num_replicas, int rank,
             const BatchScopeOptions& options = {});
  /// Selects the batch that `loader`, a `DataLoader`, handed out most recently. Throws if there has
  /// been none, or if a `MicroBatch` of a batch with another number of rows is alive.
  explicit BatchScope(const detail::LoaderBase& loader);

  /// A view of this rank's rows of the global `batch`. Throws unless it has `global_rows()` rows.
  Tensor of(const Tensor& batch) const;
  /// The number of rows that this rank holds. It may be 0.
  std::int64_t rows() const { return frame_->batch->rows; }
  /// The number of rows that all the ranks hold together.
  std::int64_t global_rows() const { return frame_->batch->global_rows; }

 private:
  std::shared_ptr<const detail::BatchFrame> frame_;
};

}  // namespace lockstep::data
