#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/distributed/collectives/group_impl.hpp>
#include <lockstep/distributed/mesh/mesh_shard_spec.hpp>

namespace lockstep::detail {
namespace {

constexpr const char* kCut = "Cut";

Array flat(const Array& array) {
  return kernels::reshape(kernels::contiguous(array), {array.numel()});
}

}  // namespace

std::vector<std::int64_t> even_starts(std::int64_t count, int parts) {
  std::vector<std::int64_t> starts{0};
  for (int i = 0; i < parts; ++i)
    starts.push_back(starts.back() + count / parts + (i < count % parts ? 1 : 0));
  return starts;
}

MeshShardSpec::MeshShardSpec(Kind kind, const Tensor& tensor, const dist::ProcessGroup& group,
                             int where)
    : kind_(kind),
      group_(group),
      replicas_(group),
      where_(where),
      tag_(GroupAccess::group(group).next_tag()),
      earlier_(std::static_pointer_cast<const MeshShardSpec>(shard_spec_of(tensor))),
      uncut_(tensor.shape()),
      own_(uncut_) {
  const int rank = group.rank();
  if (kind == Kind::Stage) {
    for (int r = 0; r <= group.size(); ++r) starts_.push_back(r > where ? tensor.numel() : 0);
    if (rank != where) own_ = {0};
    return;
  }
  if (kind == Kind::Flat) own_ = {tensor.numel()};
  const std::size_t dim = where;
  starts_ = even_starts(own_[dim], group.size());
  own_[dim] = starts_[rank + 1] - starts_[rank];
  for (std::int64_t& start : starts_) start *= product(without_dim(own_, dim));
}

void MeshShardSpec::shard(const Tensor& tensor, const dist::ProcessGroup& group) {
  apply({Kind::Flat, tensor, group}, tensor, group);
}

void MeshShardSpec::split(const Tensor& tensor, int dim, const dist::DeviceMesh& mesh) {
  apply({Kind::Dim, tensor, mesh.tensor(), dim}, tensor, mesh.data());
}

void MeshShardSpec::give_to_stage(const Tensor& tensor, int stage, const dist::DeviceMesh& mesh) {
  apply({Kind::Stage, tensor, mesh.pipeline(), stage}, tensor, mesh.data());
}

void MeshShardSpec::apply(MeshShardSpec cut, const Tensor& tensor,
                          const dist::ProcessGroup& replicas) {
  Leaf& leaf = leaf_of(kCut, tensor);
  if (leaf.on_ready)
    fail("[DistributedDataParallel] a wrapped module cannot be split or sharded; wrap it last");
  cut.replicas_ = replicas;
  TensorImpl& impl = impl_of(kCut, tensor);
  // A copy, since a view would keep all of it in memory.
  if (cut.own_ != cut.uncut_) impl.data = kernels::clone(cut.own_part(impl.data));
  impl.piece = std::make_shared<const MeshShardSpec>(std::move(cut));
  impl.node->describe(impl.data);
  leaf.grad = {};
}

std::shared_ptr<const MeshShardSpec> MeshShardSpec::find(Kind kind, const Tensor& tensor) {
  auto cut = std::static_pointer_cast<const MeshShardSpec>(shard_spec_of(tensor));
  while (cut && cut->kind_ != kind) cut = cut->earlier_;
  return cut;
}

bool MeshShardSpec::suits_replicas(const dist::ProcessGroup& ranks) const {
  return &GroupAccess::group(ranks) == &GroupAccess::group(replicas_) &&
         (!earlier_ || earlier_->suits_replicas(ranks));
}

Array MeshShardSpec::own_part(const Array& uncut) const {
  const Array run = flat(in_cutting_order(uncut)).slice(0, starts_[group_.rank()], product(own_));
  return in_cutting_order(kernels::reshape(run, in_cutting_order(own_)));
}

Array MeshShardSpec::gather(const Array& own, const Array& place) const {
  const Array uncut =
      place.defined() ? place : Array::empty(in_cutting_order(uncut_), own.dtype(), own.device());
  // Not every back end lets the part lie inside the whole.
  const Array part = flat(place.defined() ? kernels::clone(own) : in_cutting_order(own));
  CollectiveDesc call(CollectiveDesc::Kind::AllGather, part,
                      message("spread tensor {}, of shape {}", tag_, whole_shape()));
  call.tag = tag_;
  const auto transfer = [part, whole = flat(uncut), starts = starts_](
                            Transport& transport, const CollectiveDesc& agreed,
                            std::span<const CollectiveDesc>) {
    transport.all_gather(agreed, part, whole, starts);
    return Tensor();
  };
  GroupAccess::group(group_).start(call, transfer).wait();
  return in_cutting_order(uncut);
}

dist::Work MeshShardSpec::start_reduce_scatter(const Array& uncut, dist::ReduceOp op,
                                               bool in_background) const {
  const Array whole = flat(uncut);
  const Array part = Array::empty(own_, uncut.dtype(), uncut.device());
  CollectiveDesc call(
      CollectiveDesc::Kind::ReduceScatter, whole,
      message("the gradient of spread tensor {}, of shape {}", tag_, whole_shape()));
  call.reduction = op;
  call.tag = tag_;
  const auto transfer = [part, whole, starts = starts_](Transport& transport,
                                                        const CollectiveDesc& agreed,
                                                        std::span<const CollectiveDesc>) {
    transport.reduce_scatter(agreed, whole, part, starts);
    return wrap(part);
  };
  return GroupAccess::group(group_).start(call, transfer,
                                          {.in_background = in_background && group_.size() > 1});
}

Array MeshShardSpec::cut_from(const Array& whole) const {
  return kernels::clone(own_part(earlier_ ? earlier_->cut_from(whole) : whole));
}

Array MeshShardSpec::join(const Array& own) const {
  return earlier_ ? earlier_->join(gather(own)) : gather(own);
}

std::string MeshShardSpec::place() const {
  const std::string part = kind_ == Kind::Flat  ? "shard"
                           : kind_ == Kind::Dim ? message("dimension {}, share", where_)
                                                : message("for stage {}, on stage", where_);
  return message("{}, {} {} of {}", earlier_ ? earlier_->place() : to_string(uncut_), part,
                 group_.rank(), group_.size());
}

std::vector<const void*> MeshShardSpec::holders() const {
  std::vector<const void*> groups = earlier_ ? earlier_->holders() : std::vector<const void*>{};
  groups.push_back(&GroupAccess::group(group_));
  return groups;
}

void MeshShardSpec::combine(const Tensor& number, bool largest) const {
  group_.all_reduce(number, largest ? dist::ReduceOp::Max : dist::ReduceOp::Sum);
  if (earlier_) earlier_->combine(number, largest);
}

}  // namespace lockstep::detail
