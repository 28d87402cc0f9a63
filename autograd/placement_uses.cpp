// What a placement is used for: giving one rank's result, and refusing where that cannot be done.

#include <lockstep/autograd/record.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep::detail {
namespace {

[[noreturn]] void refuse_as_whole(const char* op, const Placement& placement) {
  if (placement.from_shard) {
    fail(
        "[{}] a parameter is a shard, or belongs to another pipeline stage, but was used as if it "
        "were whole; for a penalty use weight_decay, or dist::unshard(parameter) for a "
        "FullySharded one, and for a norm of the gradients use clip_grad_norm_",
        op);
  }
  fail(
      "[{}] the features are split over the ranks, but {} combined only this rank's; make them "
      "whole first, with gather_output or dist::differentiable::all_gather, or all-reduce the "
      "result of {}",
      op, placement.op, placement.op);
}

}  // namespace

void require_unmixed(const char* op, const Tensor& x) {
  const Placement* placement = placement_of(x);
  if (placement != nullptr && placement->kind == Placement::Kind::Mixed)
    refuse_as_whole(op, *placement);
}

// A partial loss is allowed, because each rank's term gives the gradient of that rank's slices.
void require_whole_loss(const Tensor& loss) {
  const Placement* placement = placement_of(loss);
  if (placement != nullptr && (placement->from_shard || placement->kind > Placement::Kind::Partial))
    refuse_as_whole("backward", *placement);
}

void require_whole_update(const char* op, const Tensor& target, const Tensor* source) {
  if (!may_have_placement(source)) return;
  const Placement* written = placement_of(target);
  const Placement* read = placement_of(*source);
  if (written != nullptr && written->kind == Placement::Kind::Split && !written->is_part &&
      target.numel() > 0 && read != nullptr && read->kind != Placement::Kind::Split)
    refuse_as_whole(op, *read);
}

Tensor apply_to_whole(const char* op, const Tensor& x, bool gather,
                      const std::function<Tensor(const Tensor&)>& function) {
  const Placement split = *placement_of(x);
  const auto own_slice = [dim = split.dim, own = split.own](const Array& whole) {
    return whole.slice(dim, own.first, own.length);
  };
  const auto pad = [=](const Array& own) {
    Shape shape = own.shape();
    shape[split.dim] = split.own.whole;
    Array whole = kernels::full(shape, 0, own.dtype(), own.device());
    kernels::copy(own, own_slice(whole));
    if (gather) split.sum_over_ranks(wrap(whole));
    return whole;
  };
  // Each rank goes on with its own slice of the result, so it has only one term of the gradient.
  const auto unpad = [=](const Array& term) {
    const Array total = gather ? kernels::clone(term) : term;
    if (gather) split.sum_over_ranks(wrap(total));
    return kernels::clone(own_slice(total));
  };
  const Tensor whole = function(with_placement(record_linear(op, x, pad, unpad, gather), nullptr));
  const auto [first, length, all] = split.own;
  return with_placement(
      whole.slice(static_cast<std::int64_t>(split.dim), first, first + length).clone(), &split);
}

}  // namespace lockstep::detail
