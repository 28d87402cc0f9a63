// The wrapper checks its arguments. exchange.cpp and reducer.cpp do the work.

#include <cmath>

#include <lockstep/autograd/engine.hpp>
#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/recording.hpp>
#include <lockstep/distributed/exchange.hpp>

namespace lockstep::detail {
namespace {

constexpr const char* kOp = "DistributedDataParallel";

/// For a recorded step, which cannot read the count. A plain backward weighs the ranks alike, so
/// the loss is first scaled by how this rank's count compares with the average.
void backward_on_device(const Tensor& loss, const Tensor& count, const dist::ProcessGroup& world) {
  const Tensor own = count.detach().reshape({}).to(DType::Float64);
  const Tensor average = own.clone();
  world.all_reduce(average, dist::ReduceOp::Avg);
  const Tensor has_items = own > 0;
  const Tensor seed = where(has_items, own / average, 0).to(loss.dtype()).reshape(loss.shape());
  run_backward(node_of(impl_of("backward", loss)), array_of("backward", seed),
               {.has_items = array_of("backward", has_items)});
}

}  // namespace

DataParallelBase::DataParallelBase(nn::Module& module, const dist::ProcessGroup& world,
                                   const dist::DataParallelOptions& options)
    : wrapped_(&module) {
  if (!(options.bucket_cap_mb >= 0))
    fail("[{}] bucket_cap_mb is {}; it must be 0 or more", kOp, options.bucket_cap_mb);
  if (options.sharded && options.comm_hook)
    fail("[{}] sharded excludes comm_hook: sharded gradients do not travel in buckets", kOp);
  for (const auto& [name, tensor] : module.named_parameters()) {
    if (leaf_of(kOp, tensor).on_ready)
      fail("[{}] {} already belongs to another wrapper; wrap a module once", kOp, quote(name));
  }
  exchange_ = (options.sharded ? make_sharded_reducer : make_reducer)(module, world, options);
}

DataParallelBase::DataParallelBase(DataParallelBase&&) noexcept = default;
DataParallelBase::~DataParallelBase() = default;

void DataParallelBase::backward(const Tensor& loss, const TensorOrScalar& count) {
  const Tensor* counted = TensorAccess::tensor(count);
  if (loss.defined() && loss.numel() != 1) {
    fail("[backward] the loss has shape {}; it must be one element, a mean", loss.shape());
  }
  if (counted != nullptr && Recording::current() != nullptr && !counted->device().is_cpu() &&
      needs_grad(&loss) && exchange_->is_between_steps()) {
    return backward_on_device(loss, *counted, exchange_->world);
  }
  const double items = counted != nullptr ? counted->item() : TensorAccess::number(count).real();
  if (!std::isfinite(items) || items < 0) {
    fail("[backward] the count is {}; it must be a finite number, 0 or more", items);
  }
  if (!loss.defined() && items > 0) fail("[backward] there is no loss for a count of {}", items);
  exchange_->backward(loss, items);
}

void DataParallelBase::check_replicas() const { exchange_->replicas.compare(); }

dist::NoSyncGuard DataParallelBase::no_sync(bool enabled) {
  if (enabled) forget_recordings();
  return dist::NoSyncGuard(enabled ? exchange_->no_sync_token : nullptr);
}

}  // namespace lockstep::detail
