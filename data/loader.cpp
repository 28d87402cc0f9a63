#include <utility>

#include <lockstep/autograd/graph.hpp>
#include <lockstep/core/backend.hpp>
#include <lockstep/core/generator.hpp>
#include <lockstep/core/kernels.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/trace.hpp>
#include <lockstep/data/batch_plan.hpp>
#include <lockstep/data/workers.hpp>

namespace lockstep::detail {
namespace {

/// A batch on its way to a device, or the reason why there is none.
class Delivery {
 public:
  Delivery(std::int64_t index, const std::function<std::vector<Tensor>()>& fetch,
           std::optional<Device> device)
      : index_(index), device_(device.value_or(Device::cpu())) {
    try {
      parts_ = fetch();
      for (Tensor& part : parts_) part = device ? send(part) : part;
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
  Tensor send(const Tensor& part) {
    const Array& source = array_of("DataLoader", part);
    if (device_.is_cpu() || !source.device().is_cpu() || source.numel() == 0 ||
        part.requires_grad())
      return part.to(device_);
    const Array target = Array::empty(source.shape(), source.dtype(), device_);
    copied_ = backend(device_).upload_ahead(kernels::contiguous(source).data(), target);
    return wrap(target);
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
    workers_.emplace([this](std::int64_t index) { return plan_->fetch(*epoch_, index); }, count_,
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
  std::unique_ptr<Delivery> deliver(std::int64_t index) {
    const auto fetch = [&] {
      return workers_ ? workers_->take(index) : plan_->fetch(*epoch_, index);
    };
    return std::make_unique<Delivery>(index, fetch, plan_->options().device);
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
