// Each operation checks its arguments, describes itself in a CollectiveDesc, and says how its data
// moves. group_impl.cpp does the rest.

#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/record.hpp>
#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/trace.hpp>
#include <lockstep/distributed/collectives/group_impl.hpp>

namespace lockstep::dist {

using namespace detail;
using Kind = CollectiveDesc::Kind;
using Site = ProcessGroup::CallSite;

namespace {

constexpr StartOptions kBlocking{};
constexpr StartOptions kInBackground{.in_background = true, .at_once = true, .copies_input = true};

/// Returns the tensor's elements, once any earlier operation has written them. That operation may
/// be in another work queue.
const Array& finished_array(Kind kind, const Tensor& tensor) {
  const Array& array = array_of(name_of(kind), tensor);
  array.wait_for_background_writes();
  return array;
}

/// Returns the contiguous input of an all-gather or a reduce-scatter.
Array input_of(Kind kind, const Tensor& tensor, const StartOptions& options) {
  const Array& array = finished_array(kind, tensor);
  return options.copies_input ? kernels::clone(array) : kernels::contiguous(array);
}

CollectiveDesc describe_reduction(Kind kind, const Tensor& tensor, ReduceOp op, const Site& site) {
  CollectiveDesc desc(kind, finished_array(kind, tensor), site);
  desc.reduction = op;
  if (op == ReduceOp::Avg && !is_floating_point(desc.dtype)) {
    fail("[{}] Avg needs a floating-point tensor, not {}; use Sum", name_of(kind), desc.dtype);
  }
  return desc;
}

/// Describes a broadcast, a send or a receive, and checks its peer.
CollectiveDesc describe_with_peer(const GroupImpl& group, Kind kind, const Tensor& tensor, int peer,
                                  const Site& site) {
  if (peer < 0 || peer >= group.size()) {
    fail("[{}] there is no rank {} in a group of {}", name_of(kind), peer, group.size());
  }
  if (kind != Kind::Broadcast && peer == group.rank()) {
    fail("[{}] rank {} cannot be its own peer", name_of(kind), peer);
  }
  CollectiveDesc desc(kind, finished_array(kind, tensor), site);
  desc.peer = peer;
  return desc;
}

/// Connects the result of an all-gather to `input`, whose rows begin at row `first` of it. Every
/// rank's loss may depend on those rows, so backward adds up the ranks' gradients of them.
void record_gather(const Tensor& whole, const std::shared_ptr<Node>& input, std::int64_t first,
                   std::int64_t rows, GroupImpl& group, const Site& site) {
  TensorImpl& impl = impl_of("all_gather", whole);
  impl.node = make_node("all_gather", impl.data);
  impl.node->inputs = {input};
  impl.node->communicates = true;
  impl.node->backward = [=, ranks =
                                GroupAccess::handle(group.shared_from_this())](BackwardStep& step) {
    const auto sum = [ranks, site](const Array& term) {
      Array total = kernels::clone(term);
      ranks.all_reduce(wrap(total), ReduceOp::Sum, site);
      return total;
    };
    const Tensor total = record_linear("all_gather", step.grad(), sum, sum, /*communicates=*/true);
    step.give(0, total.slice(0, first, first + rows).reshape(step.input_shape(0)));
  };
}

Work start_all_gather(GroupImpl& group, const Tensor& tensor, const Site& site,
                      const StartOptions& options) {
  Array part = input_of(Kind::AllGather, tensor, options);
  if (part.dim() == 0) part = kernels::reshape(part, {1});
  const auto input = needs_grad(&tensor) ? node_of(impl_of("all_gather", tensor)) : nullptr;
  const auto transfer = [part, input, site, &group](Transport& transport,
                                                    const CollectiveDesc& desc,
                                                    std::span<const CollectiveDesc> descs) {
    Shape shape = part.shape();
    shape[0] = 0;
    std::vector<std::int64_t> starts{0};
    std::int64_t first_row = 0;
    for (const CollectiveDesc& theirs : descs) {
      if (&theirs == &descs[group.rank()]) first_row = shape[0];
      shape[0] += theirs.shape[0];
      starts.push_back(product(shape));
    }
    const Array whole = Array::empty(shape, part.dtype(), part.device());
    // The previous owner of this memory may still have kernels queued, so the transfer waits for
    // them.
    transport.stream(desc).wait(backend(desc.device).compute_stream().record());
    transport.run(desc, {part, whole, starts});
    Tensor result = mark_rows(wrap(whole), BatchRows::Mixed);
    if (input) record_gather(result, input, first_row, part.size(0), group, site);
    return result;
  };
  return group.start(CollectiveDesc(Kind::AllGather, part, site), transfer, options);
}

Work start_reduce_scatter(GroupImpl& group, const Tensor& tensor, ReduceOp op, const Site& site,
                          const StartOptions& options) {
  const Array whole = input_of(Kind::ReduceScatter, tensor, options);
  if (whole.dim() == 0) fail("[reduce_scatter] a tensor without dimensions has no rows to share");
  const Shape row = remove_dim(whole.shape(), 0);
  std::vector<std::int64_t> starts = even_starts(whole.size(0), group.size());
  const std::int64_t rows = starts[group.rank() + 1] - starts[group.rank()];
  for (std::int64_t& start : starts) start *= product(row);
  const Array part = Array::empty(insert_dim(row, 0, rows), whole.dtype(), whole.device());
  return group.start_in_parts(describe_reduction(Kind::ReduceScatter, tensor, op, site), whole,
                              part, starts, options);
}

}  // namespace

Tensor Work::wait() const {
  const TraceScope traced("waiting");
  state_->background_write = nullptr;
  group_->owner().start_lazy_work(state_->queue);
  state_->queue->wait(*state_);
  state_->error_claimed = true;
  if (state_->error) std::rethrow_exception(state_->error);
  state_->join_compute_stream();
  return state_->result;
}

bool Work::is_completed() const { return state_->queue->is_done(*state_); }

int ProcessGroup::rank() const { return group_->rank(); }
int ProcessGroup::size() const { return group_->size(); }
int ProcessGroup::local_rank() const { return group_->owner().local_rank; }
Device ProcessGroup::device() const { return group_->owner().device; }
std::string ProcessGroup::backend() const { return group_->owner().backend_name; }

void ProcessGroup::all_reduce(const Tensor& tensor, ReduceOp op, Site site) const {
  group_->run_in_place(describe_reduction(Kind::AllReduce, tensor, op, site), tensor);
}
Work ProcessGroup::all_reduce_async(const Tensor& tensor, ReduceOp op, Site site) const {
  return group_->start_async(describe_reduction(Kind::AllReduce, tensor, op, site), tensor,
                             kInBackground);
}

void ProcessGroup::broadcast(const Tensor& tensor, int root, Site site) const {
  group_->run_in_place(describe_with_peer(*group_, Kind::Broadcast, tensor, root, site), tensor);
}
Work ProcessGroup::broadcast_async(const Tensor& tensor, int root, Site site) const {
  return group_->start_async(describe_with_peer(*group_, Kind::Broadcast, tensor, root, site),
                             tensor, kInBackground);
}

Tensor ProcessGroup::all_gather(const Tensor& tensor, Site site) const {
  return start_all_gather(*group_, tensor, site, kBlocking).wait();
}
Work ProcessGroup::all_gather_async(const Tensor& tensor, Site site) const {
  return start_all_gather(*group_, tensor, site, kInBackground);
}

Tensor ProcessGroup::reduce_scatter(const Tensor& tensor, ReduceOp op, Site site) const {
  return start_reduce_scatter(*group_, tensor, op, site, kBlocking).wait();
}
Work ProcessGroup::reduce_scatter_async(const Tensor& tensor, ReduceOp op, Site site) const {
  return start_reduce_scatter(*group_, tensor, op, site, kInBackground);
}

void ProcessGroup::barrier(Site site) const {
  group_->start_barrier({Kind::Barrier, {}, site}).wait();
}
Work ProcessGroup::barrier_async(Site site) const {
  return group_->start_barrier({Kind::Barrier, {}, site}, kInBackground);
}

void ProcessGroup::send(const Tensor& tensor, int destination, Site site) const {
  group_->run_in_place(describe_with_peer(*group_, Kind::Send, tensor, destination, site), tensor);
}
Work ProcessGroup::send_async(const Tensor& tensor, int destination, Site site) const {
  return group_->start_async(describe_with_peer(*group_, Kind::Send, tensor, destination, site),
                             tensor, kInBackground);
}

void ProcessGroup::recv(const Tensor& tensor, int source, Site site) const {
  group_->run_in_place(describe_with_peer(*group_, Kind::Recv, tensor, source, site), tensor);
}
Work ProcessGroup::recv_async(const Tensor& tensor, int source, Site site) const {
  return group_->start_async(describe_with_peer(*group_, Kind::Recv, tensor, source, site), tensor,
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
