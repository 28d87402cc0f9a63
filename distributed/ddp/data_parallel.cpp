// DistributedDataParallel's `backward(loss, count)`, where a gradient's way to its average starts.
//
// Rank r has the mean loss L_r of its n_r items. We want the gradient of the mean over all items:
//
//   (n_0 dL_0 + n_1 dL_1 + ...) / (n_0 + n_1 + ...)
//
// Backward starts from a seed, the gradient of the loss itself, which is usually 1. This file makes
// it n_r, which gives each parameter the term n_r dL_r. While autograd/engine.cpp computes those
// terms, reducer.cpp and bucket_reducer.cpp add them up over the ranks. At the end of the pass they
// divide by the total count.

#include <cmath>

#include <lockstep/core/capture/graph_capture.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/distributed/ddp/batch_norm_sync.hpp>
#include <lockstep/distributed/ddp/replicas.hpp>
#include <lockstep/distributed/ddp/seed_check.hpp>
#include <lockstep/distributed/ddp/weighted_backward.hpp>

namespace lockstep::detail {
namespace {

Count checked_count(const TensorOrScalar& count) {
  const Tensor* tensor = TensorAccess::tensor(count);
  // A step that is being captured as a graph must not read from the GPU, so a count may stay there.
  const bool may_read = tensor == nullptr || GraphCapture::current() == nullptr;
  Count items = may_read
                    ? Count{tensor != nullptr ? tensor->item() : TensorAccess::number(count).real()}
                    : Count::of(*tensor);
  if (!std::isfinite(items.on_host) || items.on_host < 0)
    fail("[backward] the count is {}; it must be a finite number, 0 or more", items.on_host);
  return items;
}

}  // namespace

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
  // After each reduction, `Replicas` runs its checks that the ranks' weights are still equal.
  reducer_->after_reduction = [replicas = replicas_.get()] { replicas->after_reduction(); };
  batch_norms_ = sync_batch_norms(module, world);
}

DataParallelBase::DataParallelBase(DataParallelBase&&) noexcept = default;
DataParallelBase::~DataParallelBase() = default;

void DataParallelBase::backward(const Tensor& loss, const TensorOrScalar& count) {
  if (loss.defined() && loss.numel() != 1)
    fail("[backward] the loss has shape {}; it must be one element, a mean", loss.shape());
  const Count items = checked_count(count);
  if (items.on_host > 0 && !items.on_gpu.defined()) {
    if (!loss.defined()) fail("[backward] there is no loss for a count of {}", items.on_host);
    if (!loss.requires_grad()) loss.backward();  // This throws the usual error for such a loss.
  }

  // The policy carries the count to the reducer, and corrects a loss that is not a mean over that
  // count. If the count is 0, it drops this rank's gradients, because the mean of no items is NaN.
  const auto policy = std::make_shared<WeightedBackward>(loss, items, *reducer_);
  const std::int64_t earlier_passes = reducer_->passes();
  if (loss.defined() && loss.requires_grad())
    run_backward(loss, policy->seed(loss), {.policy = policy});
  // If no pass reached our parameters, the other ranks are still waiting for our collectives.
  if (reducer_->passes() == earlier_passes) reducer_->run_empty_pass(policy->count());
}

dist::NoSyncGuard DataParallelBase::no_sync(bool enabled) {
  return dist::NoSyncGuard(enabled ? reducer_->no_sync_token : nullptr);
}

void DataParallelBase::check_replicas() const { replicas_->compare(); }

}  // namespace lockstep::detail
