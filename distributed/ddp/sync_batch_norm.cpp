#include <lockstep/autograd/record.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/distributed/collectives/group_impl.hpp>
#include <lockstep/distributed/sync_batch_norm.hpp>

namespace lockstep::dist {

using namespace detail;

namespace {

Array total_of(const Array& own, const ProcessGroup& world, const char* purpose) {
  Array total = kernels::clone(own);
  GroupAccess::group(world)
      .start_in_place(CollectiveDesc(CollectiveDesc::Kind::AllReduce, total, purpose), wrap(total))
      .wait();
  return total;
}

}  // namespace

// Every rank's loss depends on the total, and so on every rank's sums. That makes the backward of
// this all-reduce an all-reduce too.
Tensor SyncBatchNorm1d::sum_over_batch(const Tensor& sums) {
  const auto all_reduce = [this](const char* purpose) {
    return [world = world_, purpose](const Array& own) { return total_of(own, world, purpose); };
  };
  return record_linear("SyncBatchNorm1d", sums, all_reduce("the forward of a SyncBatchNorm1d"),
                       all_reduce("the backward of a SyncBatchNorm1d"), /*communicates=*/true);
}

}  // namespace lockstep::dist
