// Each collective checks its own arguments, describes itself as a Call, and says how its data
// moves. group.cpp does the rest.

#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/graph.hpp>
#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/distributed/collectives/group_impl.hpp>

namespace lockstep::dist {

using namespace detail;
using Kind = CollectiveDesc::Kind;
using Site = ProcessGroup::CallSite;

namespace {

constexpr StartOptions kNow{};
constexpr StartOptions kInBackground{.in_background = true, .at_once = true};

CollectiveDesc reduction_call(Kind kind, const Tensor& tensor, ReduceOp op, const Site& site) {
  CollectiveDesc call(kind, array_of(name_of(kind), tensor), site);
  call.reduction = op;
  if (op == ReduceOp::Avg && !is_floating_point(call.dtype)) {
    fail("[{}] Avg needs a floating-point tensor, not {}; use Sum", name_of(kind), call.dtype);
  }
  return call;
}

/// A broadcast, send or recv.
CollectiveDesc call_with_peer(const GroupImpl& group, Kind kind, const Tensor& tensor, int peer,
                              const Site& site) {
  if (peer < 0 || peer >= group.size()) {
    fail("[{}] there is no rank {} in a group of {}", name_of(kind), peer, group.size());
  }
  if (kind != Kind::Broadcast && peer == group.rank()) {
    fail("[{}] rank {} cannot be its own peer", name_of(kind), peer);
  }
  CollectiveDesc call(kind, array_of(name_of(kind), tensor), site);
  call.peer = peer;
  return call;
}

Work start_all_gather(GroupImpl& group, const Tensor& tensor, const Site& site,
                      const StartOptions& options) {
  Array part = kernels::contiguous(array_of("all_gather", tensor));
  if (part.dim() == 0) part = kernels::reshape(part, {1});
  const auto transfer = [part](Transport& transport, const CollectiveDesc& call,
                               std::span<const CollectiveDesc> calls) {
    Shape shape = part.shape();
    shape[0] = 0;
    std::vector<std::int64_t> starts{0};
    for (const CollectiveDesc& theirs : calls) {
      shape[0] += theirs.shape[0];
      starts.push_back(product(shape));
    }
    const Array whole = Array::empty(shape, part.dtype(), part.device());
    // The new block's last owner may still have work queued.
    transport.stream(call).wait(backend(call.device).compute_stream().record());
    transport.all_gather(call, part, whole, starts);
    return wrap(whole);
  };
  return group.start(CollectiveDesc(Kind::AllGather, part, site), transfer, options);
}

Work start_reduce_scatter(GroupImpl& group, const Tensor& tensor, ReduceOp op, const Site& site,
                          const StartOptions& options) {
  const Array whole = kernels::contiguous(array_of("reduce_scatter", tensor));
  if (whole.dim() == 0) fail("[reduce_scatter] a tensor without dimensions has no rows to share");
  const auto rows_of = [&](int rank) {
    return whole.size(0) / group.size() + (rank < whole.size(0) % group.size() ? 1 : 0);
  };
  const Shape row = without_dim(whole.shape(), 0);
  std::vector<std::int64_t> starts{0};
  for (int r = 0; r < group.size(); ++r)
    starts.push_back(starts.back() + rows_of(r) * product(row));
  const Array part =
      Array::empty(with_dim(row, 0, rows_of(group.rank())), whole.dtype(), whole.device());
  const auto transfer = [=](Transport& transport, const CollectiveDesc& call,
                            std::span<const CollectiveDesc>) {
    transport.reduce_scatter(call, whole, part, starts);
    return wrap(part);
  };
  return group.start(reduction_call(Kind::ReduceScatter, tensor, op, site), transfer, options);
}

/// Agreeing on a call already needs every rank, so a barrier has nothing to move.
Work start_barrier(GroupImpl& group, const Site& site, const StartOptions& options) {
  return group.start(
      CollectiveDesc(Kind::Barrier, {}, site),
      [](Transport&, const CollectiveDesc&, std::span<const CollectiveDesc>) { return Tensor(); },
      options);
}

}  // namespace

int ProcessGroup::rank() const { return group_->rank(); }
int ProcessGroup::size() const { return group_->size(); }
int ProcessGroup::local_rank() const { return group_->owner().local_rank; }
Device ProcessGroup::device() const { return group_->owner().device; }
std::string ProcessGroup::backend() const { return group_->backend_name(); }

void ProcessGroup::all_reduce(const Tensor& tensor, ReduceOp op, Site site) const {
  group_->run_in_place(reduction_call(Kind::AllReduce, tensor, op, site), tensor);
}
Work ProcessGroup::all_reduce_async(const Tensor& tensor, ReduceOp op, Site site) const {
  return group_->start_in_place(reduction_call(Kind::AllReduce, tensor, op, site), tensor,
                                kInBackground);
}

void ProcessGroup::broadcast(const Tensor& tensor, int root, Site site) const {
  group_->run_in_place(call_with_peer(*group_, Kind::Broadcast, tensor, root, site), tensor);
}
Work ProcessGroup::broadcast_async(const Tensor& tensor, int root, Site site) const {
  return group_->start_in_place(call_with_peer(*group_, Kind::Broadcast, tensor, root, site),
                                tensor, kInBackground);
}

Tensor ProcessGroup::all_gather(const Tensor& tensor, Site site) const {
  return start_all_gather(*group_, tensor, site, kNow).wait();
}
Work ProcessGroup::all_gather_async(const Tensor& tensor, Site site) const {
  return start_all_gather(*group_, tensor, site, kInBackground);
}

Tensor ProcessGroup::reduce_scatter(const Tensor& tensor, ReduceOp op, Site site) const {
  return start_reduce_scatter(*group_, tensor, op, site, kNow).wait();
}
Work ProcessGroup::reduce_scatter_async(const Tensor& tensor, ReduceOp op, Site site) const {
  return start_reduce_scatter(*group_, tensor, op, site, kInBackground);
}

void ProcessGroup::barrier(Site site) const { start_barrier(*group_, site, kNow).wait(); }
Work ProcessGroup::barrier_async(Site site) const {
  return start_barrier(*group_, site, kInBackground);
}

void ProcessGroup::send(const Tensor& tensor, int destination, Site site) const {
  group_->run_in_place(call_with_peer(*group_, Kind::Send, tensor, destination, site), tensor);
}
Work ProcessGroup::send_async(const Tensor& tensor, int destination, Site site) const {
  return group_->start_in_place(call_with_peer(*group_, Kind::Send, tensor, destination, site),
                                tensor, kInBackground);
}

void ProcessGroup::recv(const Tensor& tensor, int source, Site site) const {
  group_->run_in_place(call_with_peer(*group_, Kind::Recv, tensor, source, site), tensor);
}
Work ProcessGroup::recv_async(const Tensor& tensor, int source, Site site) const {
  return group_->start_in_place(call_with_peer(*group_, Kind::Recv, tensor, source, site), tensor,
                                kInBackground);
}

double ProcessGroup::sum(double value, Site site) const {
  const Tensor total = full({}, value, {.dtype = DType::Float64});
  all_reduce(total, ReduceOp::Sum, site);
  return total.item();
}

bool ProcessGroup::any(bool value, Site site) const {
  const Tensor found = full({}, value);
  all_reduce(found, ReduceOp::Max, site);
  return found.item() != 0;
}

ProcessGroup ProcessGroup::split(int color, int key, Site site) const {
  return group_->split(color, key, site);
}

}  // namespace lockstep::dist
