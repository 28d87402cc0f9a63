// How a loader iterates: it fetches each batch, copies it to the device ahead of its use, and
// pushes it onto the thread's stack of batches. batch_plan.cpp decides which samples a batch has.

#include <cstring>
#include <utility>

#include <lockstep/autograd/grad_mode.hpp>
#include <lockstep/autograd/graph.hpp>
#include <lockstep/core/generator.hpp>
#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/trace.hpp>
#include <lockstep/data/batch_plan.hpp>
#include <lockstep/data/workers.hpp>

namespace lockstep::detail {
namespace {

bool goes_through_pinned_memory(const Tensor& tensor, std::optional<Device> device) {
  const Array& array = array_of("DataLoader", tensor);
  return device && !device->is_cpu() && array.device().is_cpu() && array.numel() > 0 &&
         !tensor.requires_grad();
}

/// Copies the tensors that go to a GPU into one pinned buffer. If the loader has workers, this runs
/// on their threads, so that the training thread does not pay for the copy.
Workers::Batch pin(std::vector<Tensor> tensors, std::optional<Device> device) {
  std::vector<Array> arrays;
  std::int64_t bytes = 0;
  for (const Tensor& tensor : tensors) {
    if (goes_through_pinned_memory(tensor, device))
      bytes += arrays.emplace_back(kernels::contiguous(array_of("DataLoader", tensor))).bytes();
  }
  if (arrays.empty()) return {std::move(tensors)};
  PinnedBuffer pinned = backend(*device).pinned_buffer(bytes);
  std::byte* next = pinned.get();
  for (const Array& array : arrays)
    std::memcpy(std::exchange(next, next + array.bytes()), array.data(), array.bytes());
  return {std::move(tensors), std::move(pinned)};
}

/// A fetched batch whose copy to the device may still be running. If the fetch or the copy threw,
/// the exception is kept until the batch is used, so that prefetching does not raise it early.
class PendingBatch {
 public:
  PendingBatch(const std::function<Workers::Batch()>& fetch, std::optional<Device> device)
      : device_(device.value_or(Device::cpu())) {
    try {
      Workers::Batch batch = fetch();
      tensors_ = std::move(batch.tensors);
      if (device) start_copy(std::move(batch.pinned));
    } catch (...) {
      error_ = std::current_exception();
    }
  }
  PendingBatch(const PendingBatch&) = delete;
  PendingBatch& operator=(const PendingBatch&) = delete;
  /// Orders later work after the copy. Otherwise the allocator could reuse the tensors' memory
  /// while the copy is still writing to it.
  ~PendingBatch() {
    try {
      wait_for_copy();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next device call reports it.
    }
  }

  const std::vector<Tensor>& tensors() {
    wait_for_copy();
    if (error_) std::rethrow_exception(error_);
    return tensors_;
  }

 private:
  void start_copy(PinnedBuffer pinned) {
    std::vector<Array> targets;
    for (Tensor& tensor : tensors_) {
      tensor =
          goes_through_pinned_memory(tensor, device_)
              ? wrap(targets.emplace_back(Array::empty(tensor.shape(), tensor.dtype(), device_)))
              : tensor.to(device_);
    }
    if (pinned) copied_ = backend(device_).upload_async(std::move(pinned), targets);
  }
  void wait_for_copy() {
    if (copied_) backend(device_).compute_stream().wait(std::exchange(copied_, nullptr));
  }

  Device device_;
  std::vector<Tensor> tensors_;
  Event copied_;
  std::exception_ptr error_;
};

}  // namespace

/// The state behind a loader's iterator: one pass over an epoch's batches.
class BatchCursor {
 public:
  BatchCursor(std::shared_ptr<BatchPlan> plan, std::shared_ptr<const EpochPlan> epoch)
      : plan_(std::move(plan)),
        epoch_(std::move(epoch)),
        count_(plan_->batches(epoch_->first_sample)) {
    const data::DataLoaderOptions& options = plan_->options();
    if (options.num_workers == 0) return;
    workers_.emplace([this](std::int64_t index) { return fetch(index); }, count_,
                     options.num_workers,
                     std::int64_t{options.num_workers} * options.prefetch_factor);
  }

  /// The current batch. The first call for each batch fetches it and hands it out.
  const std::vector<Tensor>& get() {
    if (index_ >= count_) fail("[DataLoader] the epoch's {} batches are used up", count_);
    if (current_) return current_->tensors();
    const TraceScope traced("data");
    current_ = next_ ? std::move(next_) : start_batch(index_);
    const bool to_gpu = !plan_->options().device.value_or(Device::cpu()).is_cpu();
    if (to_gpu && index_ + 1 < count_) next_ = start_batch(index_ + 1);

    BatchFrame frame = plan_->hand_out(*epoch_, index_);
    frame.source = is_grad_enabled() ? BatchSource::TrainingLoader : BatchSource::EvaluationLoader;
    frame_ = push_batch_frame(frame);
    if (is_grad_enabled()) default_generator().begin_training_batch();
    for (const Tensor& tensor : current_->tensors()) mark_rows(tensor, BatchRows::All);
    return current_->tensors();
  }

  /// The batch's frame stays on the stack until the next batch replaces it or the epoch runs out,
  /// because a program may advance the iterator before it uses the batch.
  void advance() {
    if (!current_) next_.reset();  // The batch is being skipped, so its prefetch is of no use.
    current_.reset();
    if (++index_ >= count_) frame_.reset();
  }

  /// Moves the loader's position to the next epoch when the loop sees the end. Doing so when the
  /// last batch is handed out would be too early, since the program has yet to train on it.
  bool has_ended() {
    if (index_ >= count_) plan_->set_position({epoch_->number + 1, 0});
    return index_ >= count_;
  }

 private:
  Workers::Batch fetch(std::int64_t index) const {
    return pin(plan_->fetch(*epoch_, index), plan_->options().device);
  }

  std::unique_ptr<PendingBatch> start_batch(std::int64_t index) {
    const auto take = [&] { return workers_ ? workers_->take(index) : fetch(index); };
    return std::make_unique<PendingBatch>(take, plan_->options().device);
  }

  std::shared_ptr<BatchPlan> plan_;
  std::shared_ptr<const EpochPlan> epoch_;
  std::int64_t count_;
  std::int64_t index_ = 0;
  std::unique_ptr<PendingBatch> current_;
  std::unique_ptr<PendingBatch> next_;
  std::shared_ptr<const BatchFrame> frame_;
  std::optional<Workers> workers_;
};

void throw_null_argument() { fail("[DataLoader] the dataset or sampler is a null pointer"); }

std::vector<Tensor> rows_of_collated(std::span<const Tensor> batch, std::int64_t samples,
                                     std::int64_t rows) {
  std::vector<Tensor> kept;
  for (const Tensor& tensor : batch) {
    const Shape& shape = array_of("DataLoader", tensor).shape();
    if (shape.empty() || shape[0] != samples) {
      fail(
          "[DataLoader] the collate function gave shape {} for {} samples; the first dimension "
          "must count them",
          shape, samples);
    }
    kept.push_back(rows == samples ? tensor : tensor.slice(0, 0, rows));
  }
  return kept;
}

LoaderBase::LoaderBase(FetchFunction fetch, std::int64_t dataset_size, std::uint64_t subset_digest,
                       std::shared_ptr<const data::Sampler> sampler,
                       const data::DataLoaderOptions& options, bool collates)
    : plan_(std::make_shared<BatchPlan>(std::move(fetch), dataset_size, subset_digest,
                                        std::move(sampler), options, collates)) {}

std::int64_t LoaderBase::size() const { return plan_->batches(); }
data::LoaderPosition LoaderBase::position() const { return plan_->position(); }
std::optional<data::LoaderPosition> LoaderBase::left_early_at() const {
  return plan_->left_early_at();
}
void LoaderBase::end_epoch() const {
  if (position().samples > 0) plan_->set_position({position().epoch + 1, 0});
}
StateDict LoaderBase::state_dict() const { return plan_->state_dict(); }
void LoaderBase::load_state_dict(const StateDict& state) { plan_->load_state_dict(state); }

LoaderBase::CursorFactory LoaderBase::plan_epoch(std::int64_t epoch,
                                                 std::optional<std::int64_t> first_batch) const {
  return [plan = plan_,
          planned = std::make_shared<const EpochPlan>(plan_->plan_epoch(epoch, first_batch))] {
    return std::make_shared<BatchCursor>(plan, planned);
  };
}

const std::vector<Tensor>& LoaderBase::get(BatchCursor& cursor) { return cursor.get(); }
void LoaderBase::advance(BatchCursor& cursor) { cursor.advance(); }
bool LoaderBase::has_ended(BatchCursor& cursor) { return cursor.has_ended(); }

}  // namespace lockstep::detail
