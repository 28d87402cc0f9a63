// Note on order. Collectives of different groups must not overtake each other on a GPU. They cannot
// here: a rank queues them all on one stream, in its program's order, and each only after the hosts
// have agreed on it. So ranks that order them differently are stopped on the host, with an error.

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

ProcessGroup checked(const ProcessGroup& world, const MeshOptions& options,
                     const ProcessGroup::CallSite& site) {
  meet(world, "a DeviceMesh", site);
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

/// The ranks that differ from this one only along an axis of that length, whose neighbours lie
/// `stride` ranks apart.
ProcessGroup along(const ProcessGroup& world, int length, int stride,
                   const ProcessGroup::CallSite& site) {
  const int place = world.rank() / stride % length;
  return world.split(world.rank() - place * stride, place, site);
}

}  // namespace

DeviceMesh::DeviceMesh(const ProcessGroup& world, const MeshOptions& options,
                       ProcessGroup::CallSite site)
    : world_(checked(world, options, site)),
      data_(along(world, world.size() / options.tensor / options.pipeline,
                  options.tensor * options.pipeline, site)),
      pipeline_(along(world, options.pipeline, options.tensor, site)),
      tensor_(along(world, options.tensor, 1, site)),
      role_(join_replica({data_.rank(), data_.size()})) {}

}  // namespace dist

void detail::require_one_batch(const char* op, const dist::ProcessGroup& group) {
  if (group.size() == 1) return;
  CollectiveDesc call(CollectiveDesc::Kind::Step, {}, op);
  const std::optional<BatchRecord> evaluated =
      is_grad_enabled() ? std::nullopt : current_evaluation_batch();
  if (const auto batch = evaluated ? evaluated : current_training_batch()) {
    const BatchId& id = batch->id;
    call.note =
        mix(mix(mix(mix(id.seed, id.epoch), id.index), id.global_batch_size), batch->rank) | 1;
  }
  std::vector<std::uint32_t> batches = GroupAccess::group(group).share_notes(call);
  std::erase(batches, 0);
  if (std::ranges::adjacent_find(batches, std::not_equal_to()) == batches.end()) return;
  throw dist::CollectiveError(message(
      "[{}] the ranks of one replica are on different batches; give the sampler the size and rank "
      "of mesh.data(), and the same seed everywhere",
      op));
}

}  // namespace lockstep
