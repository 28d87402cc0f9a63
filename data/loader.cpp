#include <cstring>
#include <utility>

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

bool goes_through_pinned_memory(const Tensor& part, std::optional<Device> device) {
  const Array& array = array_of("DataLoader", part);
  return device && !device->is_cpu() && array.device().is_cpu() && array.numel() > 0 &&
         !part.requires_grad();
}

/// Fills a pinned buffer with the batch. With workers, that is their job and not the rank's.
Workers::Batch pin(std::vector<Tensor> parts, std::optional<Device> device) {
  std::vector<Array> arrays;
  std::int64_t bytes = 0;
  for (const Tensor& part : parts) {
    if (goes_through_pinned_memory(part, device))
      bytes += arrays.emplace_back(kernels::contiguous(array_of("DataLoader", part))).bytes();
  }
  if (arrays.empty()) return {std::move(parts)};
  PinnedBuffer pinned = backend(*device).pinned_buffer(bytes);
  std::byte* next = pinned.get();
  for (const Array& array : arrays)
    std::memcpy(std::exchange(next, next + array.bytes()), array.data(), array.bytes());
  return {std::move(parts), std::move(pinned)};
}

/// A batch on its way to a device, or the reason why there is none.
class Delivery {
 public:
  Delivery(std::int64_t index, const std::function<Workers::Batch()>& fetch,
           std::optional<Device> device)
      : index_(index), device_(device.value_or(Device::cpu())) {
    try {
      Workers::Batch batch = fetch();
      parts_ = std::move(batch.parts);
      if (device) send(std::move(batch.pinned));
    } catch (...) {
      error_ = std::current_exception();
    }
  }
  Delivery(const Delivery&) = delete;
  Delivery& operator=(const Delivery&) = delete;
  /// The allocator must not have the memory back while the copy may still be writing to it.
  ~Delivery() {
    try {
      arrive();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the device's next call fails too.
    }
  }

  std::int64_t index() const { return index_; }
  const std::vector<Tensor>& open() {
    arrive();
    if (error_) std::rethrow_exception(error_);
    return parts_;
  }

 private:
  void send(PinnedBuffer pinned) {
    std::vector<Array> targets;
    for (Tensor& part : parts_) {
      part = goes_through_pinned_memory(part, device_)
                 ? wrap(targets.emplace_back(Array::empty(part.shape(), part.dtype(), device_)))
                 : part.to(device_);
    }
    if (pinned) copied_ = backend(device_).upload_ahead(std::move(pinned), targets);
  }
  void arrive() {
    if (copied_) backend(device_).compute_stream().wait(std::exchange(copied_, nullptr));
  }

  std::int64_t index_;
  Device device_;
  std::vector<Tensor> parts_;
  Event copied_;
  std::exception_ptr error_;
};

}  // namespace

/// One pass over an epoch's batches.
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

  const std::vector<Tensor>& look() {
    if (index_ >= count_) fail("[DataLoader] the epoch's {} batches are used up", count_);
    if (current_) return current_->open();
    const TraceScope traced("data");
    current_ = next_ && next_->index() == index_ ? std::move(next_) : deliver(index_);
    const bool to_gpu = !plan_->options().device.value_or(Device::cpu()).is_cpu();
    if (to_gpu && index_ + 1 < count_) next_ = deliver(index_ + 1);

    if (!record_) record_ = open_batch_record();
    *record_ = plan_->record(*epoch_, index_);
    if (record_->for_training) default_generator().begin_training_batch();
    plan_->move_to({epoch_->number, plan_->end_of(*epoch_, index_)});
    return current_->open();
  }

  void advance() {
    current_.reset();
    if (++index_ >= count_) record_.reset();
  }

  /// An epoch is over only once its loop has ended, since the program's work on it comes after.
  bool has_ended() {
    if (index_ >= count_) plan_->move_to({epoch_->number + 1, 0});
    return index_ >= count_;
  }

 private:
  Workers::Batch fetch(std::int64_t index) const {
    return pin(plan_->fetch(*epoch_, index), plan_->options().device);
  }

  std::unique_ptr<Delivery> deliver(std::int64_t index) {
    const auto take = [&] { return workers_ ? workers_->take(index) : fetch(index); };
    return std::make_unique<Delivery>(index, take, plan_->options().device);
  }

  std::shared_ptr<BatchPlan> plan_;
  std::shared_ptr<const EpochPlan> epoch_;
  std::int64_t count_;
  std::int64_t index_ = 0;
  std::unique_ptr<Delivery> current_;
  std::unique_ptr<Delivery> next_;
  std::shared_ptr<BatchRecord> record_;
  std::optional<Workers> workers_;
};

void refuse_null(const char* what) { fail("[DataLoader] the {} is a null pointer", what); }

LoaderBase::LoaderBase(Fetch fetch, std::int64_t dataset_size,
                       std::shared_ptr<const data::Sampler> sampler,
                       const data::DataLoaderOptions& options)
    : plan_(std::make_shared<BatchPlan>(std::move(fetch), dataset_size, std::move(sampler),
                                        options)) {}

std::int64_t LoaderBase::size() const { return plan_->batches(); }
data::LoaderPosition LoaderBase::position() const { return plan_->position(); }
void LoaderBase::end_epoch() const {
  if (position().samples > 0) plan_->move_to({position().epoch + 1, 0});
}
StateDict LoaderBase::state_dict() const { return plan_->state_dict(); }
void LoaderBase::load_state_dict(const StateDict& state) { plan_->load_state_dict(state); }

LoaderBase::Start LoaderBase::open(std::int64_t epoch,
                                   std::optional<std::int64_t> first_batch) const {
  return [plan = plan_,
          planned = std::make_shared<const EpochPlan>(plan_->plan_epoch(epoch, first_batch))] {
    return std::make_shared<BatchCursor>(plan, planned);
  };
}

const std::vector<Tensor>& LoaderBase::look(BatchCursor& cursor) { return cursor.look(); }
void LoaderBase::advance(BatchCursor& cursor) { cursor.advance(); }
bool LoaderBase::has_ended(BatchCursor& cursor) { return cursor.has_ended(); }

}  // namespace lockstep::detail
