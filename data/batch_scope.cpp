// `BatchScope` and `MicroBatch`. Each holds one frame on the thread's stack of batches, which
// core/batch_record.hpp describes.

#include <lockstep/autograd/batch_noise.hpp>
#include <lockstep/autograd/batch_rows.hpp>
#include <lockstep/autograd/dim_marks.hpp>
#include <lockstep/autograd/grad_mode.hpp>
#include <lockstep/core/generator.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/data/batch_plan.hpp>
#include <lockstep/data/batch_scope.hpp>
#include <lockstep/data/micro_batch.hpp>

namespace lockstep::data {

using namespace detail;

BatchScope::BatchScope(std::int64_t global_rows, int num_replicas, int rank,
                       const BatchScopeOptions& options) {
  if (rank < 0 || rank >= num_replicas)
    fail("[BatchScope] rank {} is not one of {} replicas; give their number first", rank,
         num_replicas);
  if (num_replicas > thread_role().ranks)
    fail("[BatchScope] {} replicas exceed the job's {} rank(s)", num_replicas, thread_role().ranks);
  if (global_rows < 0) fail("[BatchScope] global_rows is {}; it must be 0 or more", global_rows);
  if (!options.start != !options.end || (options.start && options.interleaved))
    fail("[BatchScope] give both start and end or neither, and not together with interleaved");
  if (current_batch().rows) fail("[BatchScope] a MicroBatch is alive; open the scope before it");

  const IndexRange block = even_range(global_rows, rank, num_replicas);
  const std::int64_t start = options.start.value_or(block.first);
  const std::int64_t end = options.end.value_or(block.first + block.length);
  if (start < 0 || end < start || end > global_rows)
    fail("[BatchScope] start {} and end {} are not a block of {} rows", start, end, global_rows);

  // There is no dataset, so the id describes an epoch that is as long as this batch.
  const BatchId id{
      .index = options.index, .epoch_samples = global_rows, .global_batch_size = global_rows};
  // An interleaved share has as many rows as the default block.
  const std::int64_t first_row = options.interleaved ? rank : start;
  const std::int64_t stride = options.interleaved ? num_replicas : 1;
  frame_ = push_batch_frame(
      {.batch = BatchRecord{id, rank, num_replicas, global_rows, end - start, first_row, stride},
       .is_chosen_block = options.start.has_value()});
  // As in a loader, an evaluation batch is not counted, because one rank may evaluate alone.
  if (is_grad_enabled()) default_generator().begin_training_batch();
}

BatchScope::BatchScope(const LoaderBase& loader)
    : frame_(push_batch_frame(loader.plan_->latest_batch())) {
  if (!frame_->batch)
    fail("[BatchScope] the loader has not handed out a batch yet; open the scope inside the loop");
  if (const auto part = current_batch().rows; part && part->whole != rows())
    fail("[BatchScope] the batch has {} rows, but a MicroBatch divides {}", rows(), part->whole);
}

Tensor BatchScope::of(const Tensor& batch) const {
  if (batch.dim() == 0 || batch.size(0) != global_rows())
    fail("[BatchScope] shape {} is not a global batch of {} rows", batch.shape(), global_rows());
  const std::int64_t first = frame_->batch->first_row, stride = frame_->batch->row_stride;
  return mark_rows(batch.slice(0, first, first + rows() * stride, stride), BatchRows::All);
}

MicroBatch::MicroBatch(std::int64_t batch_rows, std::int64_t index, std::int64_t parts)
    : is_last_(index == parts - 1), earlier_dropout_calls_(default_generator().dropout_calls()) {
  if (batch_rows < 0 || index < 0 || index >= parts)
    fail("[MicroBatch] {} rows have no part {} of {}; parts count from 0", batch_rows, index,
         parts);
  if (current_batch().rows)
    fail("[MicroBatch] another one is still alive; make them one after another");
  frame_ = push_batch_frame({.rows = even_range(batch_rows, index, parts)});
  begin_micro_batch_noise(index);
}

MicroBatch::~MicroBatch() {
  if (!is_last_) default_generator().dropout_calls() = earlier_dropout_calls_;
}

Tensor MicroBatch::of(const Tensor& batch) const {
  const auto [first, length, whole] = *frame_->rows;
  if (batch.dim() == 0 || batch.size(0) != whole)
    fail("[MicroBatch] shape {} is not a batch of {} rows", batch.shape(), whole);
  if (length == whole) return batch;
  Tensor part = batch.slice(0, first, first + length);
  if (rows_of(&part) == BatchRows::Unknown) set_dim_marks(part, {.samples = dim_set(0)});
  return part;
}

}  // namespace lockstep::data
