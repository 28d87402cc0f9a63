#include <lockstep/autograd/graph.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/distributed/collectives/group_impl.hpp>
#include <lockstep/distributed/sync_batch_norm.hpp>

namespace lockstep::dist {

using namespace detail;

namespace {

constexpr const char* kSyncBatchNorm = "SyncBatchNorm1d";

Array total_of(const Array& own, const ProcessGroup& world, const char* purpose) {
  Array total = kernels::clone(own);
  GroupAccess::group(world)
      .start_in_place(CollectiveDesc(CollectiveDesc::Kind::AllReduce, total, purpose), wrap(total))
      .wait();
  return total;
}

}  // namespace

// Every rank's loss depends on every rank's sums, so the backward of a sum over ranks is one too.
Tensor SyncBatchNorm1d::over_batch(const Tensor& sums) {
  Tensor total =
      record(kSyncBatchNorm,
             total_of(array_of(kSyncBatchNorm, sums), world_, "the forward of a SyncBatchNorm1d"),
             {&sums}, {}, [world = world_](BackwardStep& step) {
               step.give(0, total_of(step.grad(), world, "the backward of a SyncBatchNorm1d"));
             });
  if (const auto& node = impl_of(kSyncBatchNorm, total).node) node->communicates = true;
  return total;
}

}  // namespace lockstep::dist
