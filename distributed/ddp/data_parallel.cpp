// The wrapper checks its arguments. exchange.cpp and reducer.cpp do the work.

#include <cmath>

#include <lockstep/core/message.hpp>
#include <lockstep/distributed/ddp/device_count.hpp>

namespace lockstep::detail {

DataParallelBase::DataParallelBase(nn::Module& module, const dist::ProcessGroup& world,
                                   const dist::DataParallelOptions& options) {
  if (!(options.bucket_cap_mb >= 0))
    fail("[{}] bucket_cap_mb is {}; it must be 0 or more", kDdp, options.bucket_cap_mb);
  if (options.sharded && options.comm_hook)
    fail("[{}] sharded excludes comm_hook: sharded gradients do not travel in buckets", kDdp);
  for (const auto& [name, tensor] : module.named_parameters()) {
    if (leaf_of(kDdp, tensor).on_ready)
      fail("[{}] {} already belongs to another wrapper; wrap a module once", kDdp, quote(name));
  }
  reducer_ = (options.sharded ? make_sharded_reducer : make_bucket_reducer)(module, world, options);
}

DataParallelBase::DataParallelBase(DataParallelBase&&) noexcept = default;
DataParallelBase::~DataParallelBase() = default;

void DataParallelBase::backward(const Tensor& loss, const TensorOrScalar& count) {
  const Tensor* counted = TensorAccess::tensor(count);
  if (loss.defined() && loss.numel() != 1) {
    fail("[backward] the loss has shape {}; it must be one element, a mean", loss.shape());
  }
  if (counted != nullptr && backward_without_reading(loss, *counted, *reducer_)) return;
  const double items = counted != nullptr ? counted->item() : TensorAccess::number(count).real();
  if (!std::isfinite(items) || items < 0) {
    fail("[backward] the count is {}; it must be a finite number, 0 or more", items);
  }
  if (!loss.defined() && items > 0) fail("[backward] there is no loss for a count of {}", items);
  reducer_->backward(loss, items);
}

void DataParallelBase::check_replicas() const { reducer_->replicas.compare(); }

dist::NoSyncGuard DataParallelBase::no_sync(bool enabled) {
  return dist::NoSyncGuard(enabled ? reducer_->no_sync_token : nullptr);
}

}  // namespace lockstep::detail
