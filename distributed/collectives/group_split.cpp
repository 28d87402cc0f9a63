// Making groups, and freeing the ones that the program has dropped.

#include <numeric>

#include <lockstep/autograd/factories.hpp>
#include <lockstep/core/hash.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/distributed/backends/nccl/turn.hpp>
#include <lockstep/distributed/collectives/group_impl.hpp>

namespace lockstep::detail {

dist::ProcessGroup GroupImpl::create(std::shared_ptr<RankContext> owner,
                                     std::unique_ptr<HostTransport> host, int rank, int size) {
  thread_role() = {rank, size};
  std::vector<int> members(size);
  std::iota(members.begin(), members.end(), 0);
  return add(std::make_shared<GroupImpl>(std::move(owner), std::move(host), rank, members, 0));
}

dist::ProcessGroup GroupImpl::add(const std::shared_ptr<GroupImpl>& group) {
  group->owner_->groups.push_back(group);
  return GroupAccess::handle(group);
}

dist::ProcessGroup GroupImpl::split(int color, int key, const std::source_location& site) {
  std::unique_ptr<HostTransport> host;
  std::vector<int> members;
  const auto transfer = [&](Transport& transport, const CollectiveDesc& call,
                            std::span<const CollectiveDesc>) {
    const std::array<std::int64_t, 2> own{color, key};
    const Array all = Array::empty({size(), 2}, DType::Int64);
    std::vector<std::int64_t> starts(size() + 1);
    for (int r = 0; r <= size(); ++r) starts[r] = std::int64_t{2} * r;
    transport.all_gather(call, kernels::from_host(own.data(), {2}, DType::Int64), all, starts);

    const std::int64_t* choices = all.data<std::int64_t>();
    for (int r = 0; r < size(); ++r) {
      if (choices[starts[r]] == color) members.push_back(r);
    }
    std::ranges::stable_sort(members, {}, [&](int r) { return choices[starts[r] + 1]; });
    host = host_->split(call, members);
    return Tensor();
  };
  start(CollectiveDesc(CollectiveDesc::Kind::Split, {}, site), transfer).wait();
  free_dropped_groups(site);

  const auto rank = static_cast<int>(std::ranges::find(members, rank_) - members.begin());
  for (int& member : members) member = members_[member];
  return add(std::make_shared<GroupImpl>(owner_, std::move(host), rank, members,
                                         mix(mix(id_, ++splits_), color)));
}

bool GroupImpl::is_dropped(const std::shared_ptr<GroupImpl>& group) {
  return group.use_count() == 1 &&
         std::ranges::all_of(group->queues_, [](auto& queue) { return queue.second.is_settled(); });
}

void GroupImpl::free_dropped_groups(const std::source_location& site) {
  std::vector<std::shared_ptr<GroupImpl>>& groups = owner_->groups;
  owner_->resume_postponed();  // Its lane may be about to go.
  std::erase_if(groups, [](const auto& group) { return is_dropped(group) && !group->device_; });
  if (owner_->device.is_cpu()) return;

  // NCCL shuts a communicator down on all its ranks together. So a group that has used the GPU is
  // freed only if all its members are in this group, and none of them still holds it.
  std::vector<std::uint64_t> held;
  for (const auto& group : groups) {
    if (!is_dropped(group)) held.push_back(group->id_);
  }
  held = GroupAccess::handle(shared_from_this())
             .all_gather(tensor(held, {std::ssize(held)}), site)
             .to_vector<std::uint64_t>();
  const auto is_here = [this](int member) { return std::ranges::count(members_, member) > 0; };
  const auto can_go = [&](const std::shared_ptr<GroupImpl>& group) {
    return std::ranges::count(held, group->id_) == 0 &&
           std::ranges::all_of(group->members_, is_here);
  };
  const auto shut_down = [&](Transport&, const CollectiveDesc& call,
                             std::span<const CollectiveDesc>) {
    const nccl::Turn turn = nccl::take_turn(*host_, call);
    for (const auto& group : groups) {
      if (can_go(group) && group->device_) group->device_->finish();
    }
    return Tensor();
  };
  start(CollectiveDesc(CollectiveDesc::Kind::Split, {}, site), shut_down).wait();
  std::erase_if(groups, can_go);
}

}  // namespace lockstep::detail
