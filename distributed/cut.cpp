#include <lockstep/core/kernels.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/distributed/cut.hpp>
#include <lockstep/distributed/group.hpp>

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

Cut::Cut(Kind kind, const Tensor& tensor, const dist::ProcessGroup& group, int where)
    : kind_(kind),
      group_(group),
      replicas_(group),
      where_(where),
      tag_(GroupAccess::group(group).next_tag()),
      earlier_(std::static_pointer_cast<const Cut>(piece_of(tensor))),
      uncut_(tensor.shape()),
      own_(uncut_) {
  const int rank = group.rank();
  if (kind == Kind::Stage) {
    for (int r = 0; r <= group.size(); ++r) starts_.push_back(r > where ? tensor.numel() : 0);
    if (rank != where) own_ = {0};
    return;
  }
  if (kind == Kind::Shard) own_ = {tensor.numel()};
  const std::size_t dim = where;
  starts_ = even_starts(own_[dim], group.size());
  own_[dim] = starts_[rank + 1] - starts_[rank];
  for (std::int64_t& start : starts_) start *= product(without_dim(own_, dim));
}

void Cut::shard(const Tensor& tensor, const dist::ProcessGroup& group) {
  apply({Kind::Shard, tensor, group}, tensor, group);
}

void Cut::split(const Tensor& tensor, int dim, const dist::DeviceMesh& mesh) {
  apply({Kind::Split, tensor, mesh.tensor(), dim}, tensor, mesh.data());
}

void Cut::give_to_stage(const Tensor& tensor, int stage, const dist::DeviceMesh& mesh) {
  apply({Kind::Stage, tensor, mesh.pipeline(), stage}, tensor, mesh.data());
}

void Cut::apply(Cut cut, const Tensor& tensor, const dist::ProcessGroup& replicas) {
  Leaf& leaf = leaf_of(kCut, tensor);
  if (leaf.on_ready)
    fail("[DistributedDataParallel] a wrapped module cannot be split or sharded; wrap it last");
  cut.replicas_ = replicas;
  TensorImpl& impl = impl_of(kCut, tensor);
  // A copy, since a view would keep all of it in memory.
  if (cut.own_ != cut.uncut_) impl.data = kernels::clone(cut.own_part(impl.data));
  impl.piece = std::make_shared<const Cut>(std::move(cut));
  impl.node->describe(impl.data);
  leaf.grad = {};
}

std::shared_ptr<const Cut> Cut::find(Kind kind, const Tensor& tensor) {
  auto cut = std::static_pointer_cast<const Cut>(piece_of(tensor));
  while (cut && cut->kind_ != kind) cut = cut->earlier_;
  return cut;
}

bool Cut::suits_replicas(const dist::ProcessGroup& ranks) const {
  return &GroupAccess::group(ranks) == &GroupAccess::group(replicas_) &&
         (!earlier_ || earlier_->suits_replicas(ranks));
}

Array Cut::own_part(const Array& uncut) const {
  const Array run = flat(in_cutting_order(uncut)).slice(0, starts_[group_.rank()], product(own_));
  return in_cutting_order(kernels::reshape(run, in_cutting_order(own_)));
}

Array Cut::gather(const Array& own, const Array& place) const {
  const Array uncut =
      place.defined() ? place : Array::empty(in_cutting_order(uncut_), own.dtype(), own.device());
  // Not every back end lets the part lie inside the whole.
  const Array part = flat(place.defined() ? kernels::clone(own) : in_cutting_order(own));
  Call call(Call::Kind::AllGather, part,
            message("spread tensor {}, of shape {}", tag_, whole_shape()));
  call.tag = tag_;
  const auto transfer = [part, whole = flat(uncut), starts = starts_](
                            Transport& transport, const Call& agreed, std::span<const Call>) {
    transport.all_gather(agreed, part, whole, starts);
    return Tensor();
  };
  GroupAccess::group(group_).start(call, transfer).wait();
  return in_cutting_order(uncut);
}

dist::Work Cut::start_reduce_scatter(const Array& uncut, dist::ReduceOp op,
                                     bool in_background) const {
  const Array whole = flat(uncut);
  const Array part = Array::empty(own_, uncut.dtype(), uncut.device());
  Call call(Call::Kind::ReduceScatter, whole,
            message("the gradient of spread tensor {}, of shape {}", tag_, whole_shape()));
  call.reduction = op;
  call.tag = tag_;
  const auto transfer = [part, whole, starts = starts_](Transport& transport, const Call& agreed,
                                                        std::span<const Call>) {
    transport.reduce_scatter(agreed, whole, part, starts);
    return wrap(part);
  };
  return GroupAccess::group(group_).start(call, transfer,
                                          {.in_background = in_background && group_.size() > 1});
}

Array Cut::cut_from(const Array& whole) const {
  return kernels::clone(own_part(earlier_ ? earlier_->cut_from(whole) : whole));
}

Array Cut::join(const Array& own) const {
  return earlier_ ? earlier_->join(gather(own)) : gather(own);
}

std::string Cut::place() const {
  const std::string part = kind_ == Kind::Shard   ? "shard"
                           : kind_ == Kind::Split ? message("dimension {}, share", where_)
                                                  : message("for stage {}, on stage", where_);
  return message("{}, {} {} of {}", earlier_ ? earlier_->place() : to_string(uncut_), part,
                 group_.rank(), group_.size());
}

std::vector<const void*> Cut::holders() const {
  std::vector<const void*> groups = earlier_ ? earlier_->holders() : std::vector<const void*>{};
  groups.push_back(&GroupAccess::group(group_));
  return groups;
}

void Cut::combine(const Tensor& number, bool largest) const {
  group_.all_reduce(number, largest ? dist::ReduceOp::Max : dist::ReduceOp::Sum);
  if (earlier_) earlier_->combine(number, largest);
}

}  // namespace lockstep::detail
