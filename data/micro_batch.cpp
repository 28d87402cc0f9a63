#include <algorithm>

#include <lockstep/core/generator.hpp>
#include <lockstep/core/kernels/dropout_mask.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/data/micro_batch.hpp>

namespace lockstep::data {

using namespace detail;

MicroBatch::MicroBatch(std::int64_t batch_rows, std::int64_t index, std::int64_t parts)
    : batch_rows_(batch_rows),
      is_last_(index == parts - 1),
      earlier_dropout_calls_(default_generator().dropout_calls()) {
  if (batch_rows < 0 || index < 0 || index >= parts)
    fail("[MicroBatch] {} rows have no part {} of {}; parts count from 0", batch_rows, index,
         parts);
  if (BatchWindow::current().rows)
    fail("[MicroBatch] another one is still alive; make them one after another");
  first_ = index * (batch_rows / parts) + std::min(index, batch_rows % parts);
  rows_ = batch_rows / parts + (index < batch_rows % parts ? 1 : 0);
  BatchWindow::current().rows = {first_, rows_, batch_rows};
}

MicroBatch::~MicroBatch() {
  BatchWindow::current().rows.reset();
  if (!is_last_) default_generator().dropout_calls() = earlier_dropout_calls_;
}

Tensor MicroBatch::of(const Tensor& batch) const {
  if (batch.dim() == 0 || batch.size(0) != batch_rows_)
    fail("[MicroBatch] shape {} is not a batch of {} rows", batch.shape(), batch_rows_);
  return rows_ == batch_rows_ ? batch : batch.slice(0, first_, first_ + rows_);
}

}  // namespace lockstep::data
