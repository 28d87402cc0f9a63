// Making the replicas equal at the start. reducer.cpp keeps them so.

#include <cmath>
#include <sstream>

#include <lockstep/autograd/engine.hpp>
#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/recording.hpp>
#include <lockstep/distributed/data_parallel.hpp>
#include <lockstep/distributed/reducer.hpp>
#include <lockstep/distributed/sharing.hpp>

namespace lockstep::detail {
namespace {

void require_same_model(const std::vector<NamedTensor>& state, const dist::ProcessGroup& world) {
  std::string description;
  for (const auto& [name, tensor] : state) {
    description += message("{}, {} {}\n", quote(name), tensor.dtype(), tensor.shape());
  }
  const std::vector<std::string> descriptions = gather_text(description, world);
  for (int rank = 1; rank < world.size(); ++rank) {
    if (descriptions[rank] == descriptions[0]) continue;
    std::istringstream first_lines(descriptions[0]);
    std::istringstream other_lines(descriptions[rank]);
    std::string first;
    std::string other;
    while (first == other) {
      if (!std::getline(first_lines, first)) first = "nothing more";
      if (!std::getline(other_lines, other)) other = "nothing more";
    }
    throw dist::CollectiveError(message(
        "[DistributedDataParallel] the ranks' models differ: rank 0 has {}, where rank {} has {}",
        first, rank, other));
  }
}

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
                                   const dist::DataParallelOptions& options) {
  if (!(options.bucket_cap_mb >= 0)) {
    fail("[DistributedDataParallel] bucket_cap_mb is {}; it must be 0 or more",
         options.bucket_cap_mb);
  }
  if (options.drift_check_every < 0)
    fail("[DistributedDataParallel] drift_check_every is {}; it must be 0 or more",
         options.drift_check_every);
  std::vector<NamedTensor> state = module.named_parameters();
  std::ranges::move(module.named_buffers(), std::back_inserter(state));
  require_same_model(state, world);
  for (const auto& [name, tensor] : state) world.broadcast(tensor, 0);
  reducer_ = std::make_unique<Reducer>(module, world, options);
}

DataParallelBase::DataParallelBase(DataParallelBase&&) noexcept = default;
DataParallelBase::~DataParallelBase() = default;

void DataParallelBase::backward(const Tensor& loss, const TensorOrScalar& count) {
  const Tensor* counted = TensorAccess::tensor(count);
  if (loss.defined() && loss.numel() != 1) {
    fail("[backward] the loss has shape {}; it must be one element, a mean", loss.shape());
  }
  if (counted != nullptr && Recording::current() != nullptr && !counted->device().is_cpu() &&
      needs_grad(&loss) && reducer_->is_between_steps()) {
    return backward_on_device(loss, *counted, reducer_->world());
  }
  const double items = counted != nullptr ? counted->item() : TensorAccess::number(count).real();
  if (!std::isfinite(items) || items < 0) {
    fail("[backward] the count is {}; it must be a finite number, 0 or more", items);
  }
  if (!loss.defined() && items > 0) fail("[backward] there is no loss for a count of {}", items);
  reducer_->backward(loss, items);
}

void DataParallelBase::check_replicas() const { reducer_->drift_check().compare(); }

dist::NoSyncGuard DataParallelBase::no_sync(bool enabled) {
  if (enabled) forget_recordings();
  return dist::NoSyncGuard(enabled ? reducer_->hold_sync() : nullptr);
}

}  // namespace lockstep::detail
