#include <lockstep/autograd/grad_mode.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/data/loader.hpp>

namespace lockstep::detail {
namespace {

std::int64_t global_batch_size_of(const data::DataLoaderOptions& options, int replicas) {
  if (options.batch_size && options.global_batch_size) {
    fail("[DataLoader] give batch_size or global_batch_size, not both");
  }
  const std::int64_t size = options.global_batch_size.value_or(options.batch_size.value_or(1));
  if (size < 1) fail("[DataLoader] the batch size is {}; it must be 1 or more", size);
  // Any size past the data means "all of it", and this one cannot overflow.
  const std::int64_t capped = std::min(size, std::int64_t{1} << 40);
  return options.global_batch_size ? capped : capped * replicas;
}

}  // namespace

void refuse_null(const char* what) { fail("[DataLoader] the {} is a null pointer", what); }

BatchPlan::BatchPlan(std::shared_ptr<const data::Sampler> sampler, std::int64_t dataset_size,
                     const data::DataLoaderOptions& options)
    : sampler_(std::move(sampler)),
      dataset_size_(dataset_size),
      global_batch_size_(global_batch_size_of(options, sampler_->num_replicas())),
      drop_last_(options.drop_last) {}

std::int64_t BatchPlan::batches() const {
  return (sampler_->total_size() + (drop_last_ ? 0 : global_batch_size_ - 1)) / global_batch_size_;
}

std::vector<std::int64_t> BatchPlan::order(std::int64_t epoch, std::int64_t first_batch) const {
  if (epoch < 0) fail("[DataLoader] the epoch is {}; it must be 0 or more", epoch);
  if (first_batch < 0 || first_batch > batches()) {
    fail("[DataLoader] an epoch of {} batches cannot start at batch {}", batches(), first_batch);
  }
  std::vector<std::int64_t> order = sampler_->order(epoch);
  if (std::ssize(order) != sampler_->total_size()) {
    fail("[DataLoader] the sampler's order() has {} indices, but its total_size() is {}",
         order.size(), sampler_->total_size());
  }
  for (const std::int64_t index : order) {
    if (index < 0 || index >= dataset_size_) {
      fail("[DataLoader] the sampler gave index {}, but the dataset has {} samples", index,
           dataset_size_);
    }
  }
  return order;
}

std::vector<std::int64_t> BatchPlan::rows(const std::vector<std::int64_t>& order,
                                          std::int64_t batch) const {
  if (batch >= batches()) fail("[DataLoader] the epoch's {} batches are used up", batches());
  const std::int64_t start = batch * global_batch_size_;
  const std::int64_t end = std::min<std::int64_t>(start + global_batch_size_, std::ssize(order));
  std::vector<std::int64_t> share;
  for (std::int64_t i = start + sampler_->rank(); i < end; i += sampler_->num_replicas()) {
    share.push_back(order[i]);
  }
  return share;
}

BatchRecord BatchPlan::record(std::int64_t epoch, std::int64_t batch) const {
  BatchId id{.epoch = epoch,
             .index = batch,
             .epoch_samples = sampler_->total_size(),
             .global_batch_size = global_batch_size_};
  sampler_->identify(id);
  return {id, sampler_->rank(), sampler_->num_replicas(), is_grad_enabled()};
}

}  // namespace lockstep::detail
