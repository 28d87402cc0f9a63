#include <lockstep/autograd/record.hpp>
#include <lockstep/core/batch_record.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/distributed/collectives/object_collectives.hpp>
#include <lockstep/distributed/ddp/batch_norm_sync.hpp>
#include <lockstep/distributed/sync_batch_norm.hpp>

namespace lockstep::detail {
namespace {

Array total_of(const Array& own, const dist::ProcessGroup& world, const char* purpose) {
  Array total = kernels::clone(own);
  sum_in_place(wrap(total), purpose, world);
  return total;
}

// Every rank's loss depends on the total, and so on every rank's sums. That makes the backward of
// this all-reduce an all-reduce too.
Tensor sum_statistics(const Tensor& sums, const dist::ProcessGroup& world) {
  const auto all_reduce = [&](const char* purpose) {
    return [world, purpose](const Array& own) { return total_of(own, world, purpose); };
  };
  return record_linear("BatchNorm1d", sums,
                       all_reduce("the forward of a batch norm, which all ranks must run"),
                       all_reduce("the backward of a batch norm, which all ranks must run"),
                       /*communicates=*/true);
}

class StatisticsOfReplicas final : public BatchStatistics {
 public:
  explicit StatisticsOfReplicas(dist::ProcessGroup world) : world_(std::move(world)) {}

  /// All ranks run a training step. Any other forward may be one rank's own evaluation, unless its
  /// input is that rank's share of a batch.
  bool is_shared(const Tensor& input, bool is_training) const override {
    if (is_training && is_grad_enabled()) return true;
    const BatchFrame frame = current_batch({.evaluation = true});
    return frame.batch && frame.batch->replicas == world_.size() &&
           input.size(0) == (frame.rows ? frame.rows->length : frame.batch->rows);
  }
  Tensor sum(const Tensor& sums) const override { return sum_statistics(sums, world_); }

 private:
  dist::ProcessGroup world_;
};

void share_statistics(nn::Module& module, const std::shared_ptr<const BatchStatistics>& shared) {
  if (auto* layer = dynamic_cast<nn::BatchNorm1d*>(&module);
      layer != nullptr && dynamic_cast<dist::SyncBatchNorm1d*>(layer) == nullptr)
    BatchStatistics::install(*layer, shared);
  for (const auto& [name, child] : ModuleAccess::children(module)) share_statistics(*child, shared);
}

}  // namespace

std::shared_ptr<const void> sync_batch_norms(nn::Module& module, const dist::ProcessGroup& world) {
  if (world.size() == 1) return nullptr;
  const auto shared = std::make_shared<const StatisticsOfReplicas>(world);
  share_statistics(module, shared);
  return shared;
}

}  // namespace lockstep::detail

namespace lockstep::dist {

Tensor SyncBatchNorm1d::sum_over_batch(const Tensor& sums) {
  return detail::sum_statistics(sums, world_);
}

}  // namespace lockstep::dist
