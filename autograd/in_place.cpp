// Writing in place, differentiably.
//
// A write gives the tensor that owns the elements, the base, a new node: "the old base, except
// for this region, which came from the source". Its views notice when they are next used, and
// become "this region of the new base". So a write through one view is seen through all.

#include <lockstep/autograd/in_place.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep {
namespace detail {
namespace {

/// Where a view lies within its base.
class Region {
 public:
  Region(const Array& base, const Array& view) : base_(base.layout()), view_(view.layout()) {
    view_.offset -= base_.offset;
    base_.offset = 0;
    // An expanded view shows an element many times; here it counts once.
    for (std::size_t d = 0; d < view_.shape.size(); ++d) {
      if (view_.strides[d] == 0 && view_.shape[d] > 1) view_.shape[d] = 1;
    }
  }

  /// Zeros that are laid out as the base is.
  Array zeros(const Array& like) const {
    return kernels::full({base_.end()}, 0, like.dtype(), like.device()).with_layout(base_);
  }
  Array within(const Array& laid_out_as_base) const { return laid_out_as_base.with_layout(view_); }

 private:
  Layout base_;
  Layout view_;
};

void require_distinct_elements(const char* op, const Array& array) {
  if (array.layout().repeats_elements()) {
    fail("[{}] cannot write to an expanded tensor, whose elements share memory; clone() it first",
         op);
  }
}

/// The view's base, unless `Module::to` has since given that other memory.
TensorImpl& owner_of(TensorImpl& impl) {
  return impl.base && &impl.base->data.storage() == &impl.data.storage() ? *impl.base : impl;
}

void record_write(const char* op, TensorImpl& target, const Tensor& source) {
  TensorImpl& base = owner_of(target);
  const bool base_requires_grad = base.node && base.node->requires_grad();
  if (base_requires_grad && base.node->leaf) {
    fail(
        "[{}] a leaf that requires a gradient, or a view of one, can be changed in place only "
        "under a NoGradGuard",
        op);
  }
  require_distinct_elements(op, base.data);

  auto node = make_node(op, base.data);
  node->inputs = {base_requires_grad ? base.node : nullptr,
                  needs_grad(&source) ? node_of(impl_of(op, source)) : nullptr};
  node->backward = [region = Region(base.data, target.data)](BackwardStep& step) {
    const Array gradient = region.zeros(step.grad());
    kernels::copy(step.grad(), gradient);
    if (step.wants(1)) step.give(1, kernels::clone(region.within(gradient)));
    kernels::fill(0, region.within(gradient));
    if (step.wants(0)) step.give(0, gradient);
  };
  base.node = std::move(node);
  ++base.rewrites;
}

}  // namespace

const Array& writable(const char* op, const Tensor& tensor) {
  const Array& array = array_of(op, tensor);
  require_distinct_elements(op, array);
  array.storage().note_write(op);
  return array;
}

bool must_record_write(const char* op, const Tensor& target, const Tensor* source) {
  TensorImpl& impl = impl_of(op, target);
  const TensorImpl& base = owner_of(impl);
  const bool must = needs_grad(&target) || needs_grad(source) ||
                    (is_grad_enabled() && base.node && base.node->requires_grad());
  if (must && &base != &impl && impl.detached_view) {
    fail(
        "[{}] this view was made under a NoGradGuard, so a change to it now cannot be recorded; "
        "make the view and the change both under the guard, or both outside it",
        op);
  }
  return must;
}

void assign(const char* op, const Tensor& target, const Tensor& source) {
  TensorImpl& impl = impl_of(op, target);
  const Array& values = array_of(op, source);
  if (!broadcasts_to(values.shape(), impl.data.shape())) {
    fail("[{}] shape {} does not broadcast to the target's {}", op, values.shape(),
         impl.data.shape());
  }
  require_distinct_elements(op, impl.data);
  if (is_floating_point(target.dtype()) && must_record_write(op, target, &source)) {
    record_write(op, impl, source);
  }
  kernels::copy(values, writable(op, target));
}

void link_view(const Tensor& view, const Tensor& source) {
  const std::shared_ptr<TensorImpl>& parent = TensorAccess::impl(source);
  TensorImpl& impl = *TensorAccess::impl(view);
  impl.base = &owner_of(*parent) == parent.get() ? parent : parent->base;
  impl.detached_view = !is_grad_enabled() || (impl.base != parent && parent->detached_view);
  impl.rewrites = impl.base->rewrites;
}

void follow_base(TensorImpl& view) {
  const TensorImpl& base = owner_of(view);
  if (&base == &view || view.detached_view) return;
  view.rewrites = base.rewrites;
  view.node = make_node("view", view.data);
  view.node->inputs = {base.node};
  view.node->backward = [region = Region(base.data, view.data)](BackwardStep& step) {
    const Array gradient = region.zeros(step.grad());
    const Array part = region.within(gradient);
    kernels::copy(kernels::sum_to(step.grad(), part.shape()), part);
    step.give(0, gradient);
  };
}

}  // namespace detail

using namespace detail;

Tensor Tensor::copy_(const Tensor& source) const {
  assign("copy_", *this, source);
  return *this;
}

Tensor Tensor::fill_(Scalar value) const {
  if (must_record_write("fill_", *this, nullptr)) {
    assign("fill_", *this, wrap(kernels::full({}, value, dtype(), device())));
  } else {
    kernels::fill(value, writable("fill_", *this));
  }
  return *this;
}

}  // namespace lockstep
