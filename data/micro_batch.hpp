#pragma once

/// \file
/// Divides a batch into micro-batches, for gradient accumulation.

// The implementation is in batch_scope.cpp.

#include <lockstep/autograd/tensor.hpp>
#include <lockstep/core/batch_record.hpp>
#include <lockstep/core/non_copyable.hpp>

namespace lockstep::data {

/// One of several consecutive ranges of this rank's rows of a batch:
///
///     for (int i = 0; i < parts; ++i) {
///       const data::MicroBatch part(x.size(0), i, parts);
///       const auto guard = model.no_sync(!part.is_last());
///       model.backward(cross_entropy(model(part.of(x)), part.of(y)), part.rows());
///     }
///
/// While it lives, these rows get the dropout masks and the noise that they would get in the whole
/// batch.
class MicroBatch : detail::NonCopyable {
 public:
  /// Part number `index` of `parts`, counted from 0, of a batch with `batch_rows` rows. If `parts`
  /// does not divide the rows, the first parts get one more, and some may get none. Throws if there
  /// is no such part, or if another `MicroBatch` is alive on this thread.
  MicroBatch(std::int64_t batch_rows, std::int64_t index, std::int64_t parts);
  /// Unless this is the last part, rewinds dropout so that the next part continues the same masks.
  ~MicroBatch();

  /// A view of this part's rows of `batch`. Throws unless `batch` has `batch_rows` rows.
  Tensor of(const Tensor& batch) const;
  /// The number of rows in this part. It may be 0.
  std::int64_t rows() const { return frame_->rows->length; }
  /// Whether this is the last part, after which the ranks should all-reduce their gradients.
  bool is_last() const { return is_last_; }

 private:
  std::shared_ptr<const detail::BatchFrame> frame_;
  bool is_last_;
  std::uint64_t earlier_dropout_calls_;
};

}  // namespace lockstep::data
