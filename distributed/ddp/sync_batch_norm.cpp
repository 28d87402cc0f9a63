#include <lockstep/autograd/grad_mode.hpp>
#include <lockstep/core/batch_record.hpp>
#include <lockstep/distributed/collectives/object_collectives.hpp>
#include <lockstep/distributed/ddp/batch_norm_sync.hpp>
#include <lockstep/distributed/sync_batch_norm.hpp>

namespace lockstep::detail {
namespace {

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
  BatchRanks ranks() const override { return batch_ranks_of(world_); }

 private:
  dist::ProcessGroup world_;
};

void share_statistics(nn::Module& module, const std::shared_ptr<const BatchStatistics>& shared) {
  if (auto* layer = dynamic_cast<nn::BatchNorm*>(&module)) BatchStatistics::install(*layer, shared);
  for (const auto& [name, child] : ModuleAccess::children(module)) share_statistics(*child, shared);
}

}  // namespace

BatchRanks batch_ranks_of(const dist::ProcessGroup& world) {
  return {world.rank(), world.size(), [world](const Tensor& values, const char* purpose) {
            sum_in_place(values, purpose, world);
          }};
}

std::shared_ptr<const void> sync_batch_norms(nn::Module& module, const dist::ProcessGroup& world) {
  if (world.size() == 1) return nullptr;
  const auto shared = std::make_shared<const StatisticsOfReplicas>(world);
  share_statistics(module, shared);
  return shared;
}

}  // namespace lockstep::detail
