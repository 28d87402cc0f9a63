#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/distributed/collectives/group_impl.hpp>
#include <lockstep/distributed/mesh/mesh_shard_spec.hpp>

namespace lockstep::detail {
namespace {

constexpr const char* kShardSpec = "ShardSpec";

Array flat(const Array& array) {
  return kernels::reshape(kernels::contiguous(array), {array.numel()});
}

/// Returns the shape [1, ..., 1, elements] with as many dimensions as `like`, and at least one. A
/// shard keeps its number of dimensions, because programs choose parameters by it.
Shape flat_shape(std::int64_t elements, const Shape& like) {
  Shape shape;
  while (shape.size() + 1 < like.size()) shape.push_back(1);
  shape.push_back(elements);
  return shape;
}

}  // namespace

Placement split_over(const dist::ProcessGroup& group, std::size_t dim, IndexRange own) {
  return {.dim = dim, .own = own, .sum_over_ranks = [group](const Tensor& term) {
            group.all_reduce(term);
          }};
}

MeshShardSpec::MeshShardSpec(Kind kind, const Tensor& tensor, const dist::ProcessGroup& group,
                             int where)
    : kind_(kind),
      group_(group),
      replicas_(group),
      where_(where),
      tag_(GroupAccess::group(group).next_tag()),
      parent_(std::static_pointer_cast<const MeshShardSpec>(shard_spec_of(tensor))),
      unsharded_(tensor.shape()),
      own_(unsharded_) {
  const int rank = group.rank();
  if (kind == Kind::Stage) {
    for (int r = 0; r <= group.size(); ++r) starts_.push_back(r > where ? tensor.numel() : 0);
    if (rank == where) return;
    own_ = flat_shape(0, unsharded_);
    placement_ = Placement{.from_shard = true};
    return;
  }
  if (kind == Kind::Flat) {
    starts_ = even_starts(tensor.numel(), group.size());
    own_ = flat_shape(starts_[rank + 1] - starts_[rank], unsharded_);
    if (group.size() > 1 || unsharded_placement() != nullptr)
      placement_ = Placement{.from_shard = true};
    return;
  }
  const std::size_t dim = where;
  const IndexRange slices = even_range(own_[dim], rank, group.size());
  if (group.size() > 1) placement_ = split_over(group, dim, slices);
  starts_ = even_starts(own_[dim], group.size());
  own_[dim] = slices.length;
  for (std::int64_t& start : starts_) start *= product(remove_dim(own_, dim));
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

void MeshShardSpec::apply(MeshShardSpec spec, const Tensor& tensor,
                          const dist::ProcessGroup& replicas) {
  Leaf& leaf = leaf_of(kShardSpec, tensor);
  if (leaf.observer != nullptr)
    fail("[DistributedDataParallel] a wrapped module cannot be split or sharded; wrap it last");
  spec.replicas_ = replicas;
  TensorImpl& impl = impl_of(kShardSpec, tensor);
  // The shard is copied, because a view would keep the whole tensor in memory.
  if (spec.own_ != spec.unsharded_) impl.data = kernels::clone(spec.own_part(impl.data));
  impl.shard_spec = std::make_shared<const MeshShardSpec>(std::move(spec));
  impl.node->describe(impl.data);
  leaf.grad = {};
}

std::shared_ptr<const MeshShardSpec> MeshShardSpec::find(Kind kind, const Tensor& tensor) {
  auto spec = std::static_pointer_cast<const MeshShardSpec>(shard_spec_of(tensor));
  while (spec && spec->kind_ != kind) spec = spec->parent_;
  return spec;
}

bool MeshShardSpec::suits_replicas(const Tensor& tensor, const dist::ProcessGroup& ranks) {
  auto spec = std::static_pointer_cast<const MeshShardSpec>(shard_spec_of(tensor));
  while (spec && &GroupAccess::group(ranks) == &GroupAccess::group(spec->replicas_))
    spec = spec->parent_;
  return !spec;
}

Array MeshShardSpec::own_part(const Array& unsharded) const {
  const Array run =
      flat(split_dim_first(unsharded)).slice(0, starts_[group_.rank()], product(own_));
  return split_dim_first(kernels::reshape(run, split_dim_first(own_)));
}

Array MeshShardSpec::gather(const Array& own, const Array& out) const {
  const Array unsharded =
      out.defined() ? out : Array::empty(split_dim_first(unsharded_), own.dtype(), own.device());
  // `own` may be any view of `out`, so it is copied.
  const Array part = flat(out.defined() ? kernels::clone(own) : split_dim_first(own));
  start(describe_gather(part), part, flat(unsharded), {}).wait();
  return split_dim_first(unsharded);
}

ShardTransfer MeshShardSpec::start_gather(const Array& own, const StartOptions& options) const {
  const Array unsharded = Array::empty(unsharded_, own.dtype(), own.device());
  // This rank's shard must get to its place in the result anyway, so it is sent from there.
  const Array part = flat(own_part(unsharded));
  kernels::copy(flat(own), part);
  return {unsharded, start(describe_gather(part), part, flat(unsharded), options)};
}

ShardTransfer MeshShardSpec::start_reduce_scatter(const Array& unsharded, dist::ReduceOp op,
                                                  const StartOptions& options) const {
  const Array whole = flat(unsharded);
  const Array part = Array::empty(own_, unsharded.dtype(), unsharded.device());
  CollectiveDesc desc(
      CollectiveDesc::Kind::ReduceScatter, whole,
      message("the gradient of sharded tensor {}, of shape {}", tag_, whole_shape()));
  desc.reduction = op;
  desc.tag = tag_;
  return {part, start(desc, whole, part, options)};
}

CollectiveDesc MeshShardSpec::describe_gather(const Array& part) const {
  CollectiveDesc desc(CollectiveDesc::Kind::AllGather, part,
                      message("sharded tensor {}, of shape {}", tag_, whole_shape()));
  desc.tag = tag_;
  return desc;
}

/// The work has no result of its own, so a handle on finished work keeps no array in memory.
dist::Work MeshShardSpec::start(const CollectiveDesc& desc, const Array& in, const Array& out,
                                const StartOptions& options) const {
  const auto transfer = [in, out, starts = starts_](Transport& transport,
                                                    const CollectiveDesc& agreed, auto /*descs*/) {
    transport.run(agreed, {in, out, starts});
    return Tensor();
  };
  return GroupAccess::group(group_).start(desc, transfer, options);
}

Array MeshShardSpec::local_shard(const Array& whole) const {
  return kernels::clone(own_part(parent_ ? parent_->local_shard(whole) : whole));
}

Array MeshShardSpec::gather_whole(const Array& own) const {
  return parent_ ? parent_->gather_whole(gather(own)) : gather(own);
}

std::string MeshShardSpec::describe() const {
  const std::string part = kind_ == Kind::Flat  ? "shard"
                           : kind_ == Kind::Dim ? message("dimension {}, share", where_)
                                                : message("for stage {}, on stage", where_);
  return message("{}, {} {} of {}", parent_ ? parent_->describe() : to_string(unsharded_), part,
                 group_.rank(), group_.size());
}

std::vector<const void*> MeshShardSpec::groups() const {
  std::vector<const void*> groups = parent_ ? parent_->groups() : std::vector<const void*>{};
  groups.push_back(&GroupAccess::group(group_));
  return groups;
}

void MeshShardSpec::all_reduce(const Tensor& number, bool largest) const {
  group_.all_reduce(number, largest ? dist::ReduceOp::Max : dist::ReduceOp::Sum);
  if (parent_) parent_->all_reduce(number, largest);
}

}  // namespace lockstep::detail
