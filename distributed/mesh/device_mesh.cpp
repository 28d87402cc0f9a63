// Splits the ranks into the data, pipeline and tensor groups of a mesh.
//
// Note on order. GPUs can deadlock if ranks run the collectives of different groups in different
// orders. That cannot happen here. A rank queues all its collectives on one stream, in program
// order, and queues each only after the hosts have agreed on it. Ranks that order them differently
// therefore get an error on the host.

#include <lockstep/autograd/grad_mode.hpp>
#include <lockstep/core/hash.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/distributed/collectives/group_impl.hpp>
#include <lockstep/distributed/collectives/object_collectives.hpp>
#include <lockstep/distributed/device_mesh.hpp>

namespace lockstep {

using namespace detail;

namespace dist {
namespace {

/// Returns `world` if all ranks ask for the same shape and that shape fits. Otherwise it throws.
ProcessGroup validate_shape(const ProcessGroup& world, const MeshOptions& options,
                            const ProcessGroup::CallSite& site) {
  named_barrier(world, "a DeviceMesh", site);
  const std::string shape = message("tensor {} x pipeline {}", options.tensor, options.pipeline);
  if (const auto difference = first_difference(shape, world)) {
    throw CollectiveError(message("[DeviceMesh] rank 0 asks for {}, but rank {} for {}",
                                  difference->of_rank_0, difference->rank, difference->of_other));
  }
  if (options.tensor < 1 || options.pipeline < 1)
    fail("[DeviceMesh] {} is no shape; both must be 1 or more", shape);
  if (const std::int64_t replica = std::int64_t{options.tensor} * options.pipeline;
      world.size() % replica != 0)
    fail("[DeviceMesh] {} needs a multiple of {} ranks, not {}", shape, replica, world.size());
  return world;
}

/// The group along one axis of the grid: the ranks whose other coordinates equal this rank's. The
/// axis has `length` ranks, and neighbours on it are `stride` ranks apart.
ProcessGroup axis_group(const ProcessGroup& world, int length, int stride,
                        const ProcessGroup::CallSite& site) {
  const int coordinate = world.rank() / stride % length;
  return world.split(world.rank() - coordinate * stride, coordinate, site);
}

}  // namespace

DeviceMesh::DeviceMesh(const ProcessGroup& world, const MeshOptions& options,
                       ProcessGroup::CallSite site)
    : world_(validate_shape(world, options, site)),
      data_(axis_group(world, world.size() / options.tensor / options.pipeline,
                       options.tensor * options.pipeline, site)),
      pipeline_(axis_group(world, options.pipeline, options.tensor, site)),
      tensor_(axis_group(world, options.tensor, 1, site)),
      frame_(push_batch_frame({.replica = ThreadRole{data_.rank(), data_.size()}})) {}

}  // namespace dist

void detail::require_one_batch(const char* op, const dist::ProcessGroup& group) {
  if (group.size() == 1) return;
  CollectiveDesc desc(CollectiveDesc::Kind::Step, {}, op);
  // Each rank sends a nonzero hash of its batch, or 0 if the batch is unknown. Zeros are ignored.
  if (const auto batch = current_batch({.evaluation = !is_grad_enabled()}).batch) {
    const BatchId& id = batch->id;
    desc.payload =
        mix(mix(mix(mix(id.seed, id.epoch), id.index), id.global_batch_size), batch->rank) | 1;
  }
  std::vector<std::uint32_t> batches = GroupAccess::group(group).exchange_payloads(desc);
  std::erase(batches, 0);
  if (std::ranges::adjacent_find(batches, std::not_equal_to()) == batches.end()) return;
  throw dist::CollectiveError(message(
      "[{}] the ranks of one replica are on different batches; give the sampler the size and rank "
      "of mesh.data(), and the same seed everywhere",
      op));
}

}  // namespace lockstep
