// DistributedDataParallel's `backward(loss, count)`, where a gradient's way to its average starts.
//
// Rank r has the mean loss L_r of its n_r items. We want the gradient of the mean over all items:
//
//   (n_0 dL_0 + n_1 dL_1 + ...) / (n_0 + n_1 + ...)
//
// So this file starts backward with the seed n_r instead of 1, which gives each parameter the term
// n_r dL_r. While autograd/engine.cpp computes those terms, reducer.cpp and bucket_reducer.cpp add
// them up over the ranks. At the end of the pass they divide by the total count.

#include <cmath>

#include <lockstep/autograd/factories.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/distributed/ddp/counted_backward.hpp>
#include <lockstep/distributed/ddp/replicas.hpp>
#include <lockstep/distributed/ddp/seed_check.hpp>

namespace lockstep::detail {

DataParallelBase::DataParallelBase(nn::Module& module, const dist::ProcessGroup& world,
                                   const dist::DataParallelOptions& options) {
  if (!(options.bucket_cap_mb >= 0))
    fail("[{}] bucket_cap_mb is {}; it must be 0 or more", kDdp, options.bucket_cap_mb);
  if (options.sharded && options.comm_hook)
    fail("[{}] sharded excludes comm_hook: sharded gradients do not travel in buckets", kDdp);
  for (const auto& [name, tensor] : module.named_parameters()) {
    if (leaf_of(kDdp, tensor).observer != nullptr)
      fail("[{}] {} already belongs to another wrapper; wrap a module once", kDdp, quote(name));
  }
  // This copies rank 0's parameters to all ranks. Equal gradients then keep them equal.
  replicas_ = std::make_unique<Replicas>(module, world, options);
  compare_seeds(world);
  // The reducer attaches itself to every parameter, so the engine will call it during backward.
  reducer_ = options.sharded ? make_sharded_reducer(module, world)
                             : make_bucket_reducer(module, world, options);
  reducer_->after_reduction = [replicas = replicas_.get()] { replicas->after_reduction(); };
}

DataParallelBase::DataParallelBase(DataParallelBase&&) noexcept = default;
DataParallelBase::~DataParallelBase() = default;

void DataParallelBase::backward(const Tensor& loss, const TensorOrScalar& count) {
  if (loss.defined() && loss.numel() != 1)
    fail("[backward] the loss has shape {}; it must be one element, a mean", loss.shape());
  const Tensor* tensor = TensorAccess::tensor(count);
  if (tensor != nullptr && try_backward_with_count_on_gpu(loss, *tensor, *reducer_)) return;

  const double items = tensor != nullptr ? tensor->item() : TensorAccess::number(count).real();
  if (!std::isfinite(items) || items < 0)
    fail("[backward] the count is {}; it must be a finite number, 0 or more", items);
  if (!loss.defined() && items > 0) fail("[backward] there is no loss for a count of {}", items);

  const std::int64_t earlier_passes = reducer_->passes();
  if (loss.defined() && loss.requires_grad()) {
    // The policy carries the count to the reducer. If the count is 0, it also drops this rank's
    // gradients, because the mean of no items is NaN, and so is 0 times NaN.
    CountedBackward policy(loss, items);
    run_backward(loss, full_like(loss, items), {.policy = &policy});
  } else if (items > 0) {
    loss.backward();  // This throws the usual error for a loss that requires no gradient.
  }
  // If no pass reached our parameters, the other ranks are still waiting for our collectives.
  if (reducer_->passes() == earlier_passes) reducer_->run_empty_pass(items);
}

dist::NoSyncGuard DataParallelBase::no_sync(bool enabled) {
  return dist::NoSyncGuard(enabled ? reducer_->no_sync_token : nullptr);
}

void DataParallelBase::check_replicas() const { replicas_->compare(); }

}  // namespace lockstep::detail
