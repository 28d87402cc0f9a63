#pragma once

#include <cstdint>

#include <lockstep/autograd/tensor.hpp>

namespace lockstep::data {

/// One of several runs of a batch's rows, for gradient accumulation:
///
///     for (int i = 0; i < parts; ++i) {
///       const data::MicroBatch part(x.size(0), i, parts);
///       const auto guard = model.no_sync(!part.is_last());
///       model.backward(cross_entropy(model(part.of(x)), part.of(y)), part.rows());
///     }
///
/// While it lives, dropout gives those rows the masks that they would get in the whole batch.
class MicroBatch {
 public:
  /// Where `parts` does not divide the rows, the first parts get one more. Some may get none.
  MicroBatch(std::int64_t batch_rows, std::int64_t index, std::int64_t parts);
  MicroBatch(const MicroBatch&) = delete;
  MicroBatch& operator=(const MicroBatch&) = delete;
  ~MicroBatch();

  /// A view of this part's rows.
  Tensor of(const Tensor& batch) const;
  std::int64_t rows() const { return rows_; }
  bool is_last() const { return is_last_; }

 private:
  std::int64_t batch_rows_;
  std::int64_t first_ = 0;
  std::int64_t rows_ = 0;
  bool is_last_;
  std::uint64_t earlier_dropout_calls_;
};

}  // namespace lockstep::data
