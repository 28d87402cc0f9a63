// Makes groups, and frees the ones that the program no longer holds.

#include <lockstep/autograd/factories.hpp>
#include <lockstep/core/hash.hpp>
#include <lockstep/distributed/collectives/group_impl.hpp>

namespace lockstep::detail {

dist::ProcessGroup GroupImpl::create(std::shared_ptr<RankContext> owner,
                                     std::unique_ptr<ControlChannel> control) {
  thread_role() = {control->members.rank, control->members.size()};
  return add_to_owner(std::make_shared<GroupImpl>(std::move(owner), std::move(control), 0));
}

dist::ProcessGroup GroupImpl::add_to_owner(const std::shared_ptr<GroupImpl>& group) {
  group->owner_->groups.push_back(group);
  return GroupAccess::handle(group);
}

dist::ProcessGroup GroupImpl::split(int color, int key, const std::source_location& site) {
  std::unique_ptr<ControlChannel> control;
  const auto make_channel = [&](Transport&, const CollectiveDesc& desc, auto /*descs*/) {
    const auto colors_and_keys = control_->all_gather_value(desc, std::array{color, key});
    std::vector<int> ranks;
    for (int r = 0; r < size(); ++r) {
      if (colors_and_keys[r][0] == color) ranks.push_back(r);
    }
    std::ranges::stable_sort(ranks, {}, [&](int r) { return colors_and_keys[r][1]; });
    control = control_->split(desc, ranks);
    return Tensor();
  };
  start(CollectiveDesc(CollectiveDesc::Kind::Split, {}, site), make_channel).wait();
  free_dropped_groups(site);
  const std::uint64_t id = mix(mix(id_, ++splits_), color);
  return add_to_owner(std::make_shared<GroupImpl>(owner_, std::move(control), id));
}

/// Returns true if only the RankContext holds `group`, and it has no work or error left.
bool GroupImpl::is_dropped(const std::shared_ptr<GroupImpl>& group) {
  return group.use_count() == 1 &&
         std::ranges::all_of(group->queues_, [](auto& queue) { return queue.second.is_drained(); });
}

/// Frees the dropped groups and their transports. All ranks of this group must call it.
void GroupImpl::free_dropped_groups(const std::source_location& site) {
  std::vector<std::shared_ptr<GroupImpl>>& groups = owner_->groups;
  owner_->start_lazy_work();  // The lazy queue may belong to a group that is about to be freed.
  std::erase_if(groups,
                [](const auto& group) { return is_dropped(group) && !group->device_transport_; });
  if (owner_->device.is_cpu()) return;

  // A device transport shuts down on all its ranks together. So a group that has used the GPU is
  // freed only if all its members are in this group, and none of them still holds it.
  std::vector<std::uint64_t> held;
  for (const auto& group : groups) {
    if (!is_dropped(group)) held.push_back(group->id_);
  }
  held = GroupAccess::handle(shared_from_this())
             .all_gather(tensor(held, {std::ssize(held)}), site)
             .to_vector<std::uint64_t>();
  const auto is_member = [this](int job_rank) {
    return std::ranges::count(control_->members.job_ranks, job_rank) > 0;
  };
  const auto can_free = [&](const std::shared_ptr<GroupImpl>& group) {
    return std::ranges::count(held, group->id_) == 0 &&
           std::ranges::all_of(group->control_->members.job_ranks, is_member);
  };
  const auto shut_down = [&](Transport&, const CollectiveDesc& desc, auto /*descs*/) {
    const auto lock = owner_->lock_devices(*control_, desc);
    for (const auto& group : groups) {
      if (can_free(group) && group->device_transport_) group->device_transport_->finish();
    }
    return Tensor();
  };
  start(CollectiveDesc(CollectiveDesc::Kind::Split, {}, site), shut_down).wait();
  std::erase_if(groups, can_free);
}

}  // namespace lockstep::detail
