// Differentiable writes in place.
//
// The tensor that owns the elements is called the base. A write to the base or to one of its views
// gives the base a new node, which means "the old base, with this region replaced by the source".
// When a view is next used, it notices that and gets a node which means "this region of the new
// base". So a write through one view is seen through all of them, in backward as in forward.

#include <lockstep/autograd/exposed_memory.hpp>
#include <lockstep/autograd/in_place.hpp>
#include <lockstep/autograd/input_check.hpp>
#include <lockstep/autograd/record.hpp>
#include <lockstep/autograd/state_watch.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep {
namespace detail {
namespace {

/// The position of a view's elements within its base.
class Region {
 public:
  Region(const Array& base, const Array& view)
      : base_(base.layout()), view_(view.layout()), view_shape_(view.shape()) {
    view_.offset -= base_.offset;
    base_.offset = 0;
    // An expanded view shows an element many times. The region holds it only once.
    for (std::size_t d = 0; d < view_.shape.size(); ++d) {
      if (view_.strides[d] == 0 && view_.shape[d] > 1) view_.shape[d] = 1;
    }
  }

  /// Returns the region's elements of `x`, which has the base's shape.
  Tensor extract(const char* op, const Tensor& x) const {
    return record_linear(op, x, std::bind_front(&Region::take, *this),
                         std::bind_front(&Region::put, *this));
  }
  /// Returns a tensor of the base's shape, with `x` in the region and zeros elsewhere.
  Tensor embed(const char* op, const Tensor& x) const {
    return record_linear(op, x, std::bind_front(&Region::put, *this),
                         std::bind_front(&Region::take, *this));
  }
  /// Returns `x`, which has the base's shape, with zeros in the region.
  Tensor erase(const char* op, const Tensor& x) const {
    const auto map = std::bind_front(&Region::clear, *this);
    return record_linear(op, x, map, map);
  }

 private:
  /// Returns zeros with the base's strides, so that the view's strides find the region in them.
  Array zeros(const Array& like) const {
    return kernels::full({base_.end()}, 0, like.dtype(), like.device()).with_layout(base_);
  }
  Array copy_as_base(const Array& x) const {
    Array copy = zeros(x);
    kernels::copy(x, copy);
    return copy;
  }
  Array take(const Array& x) const {
    const Array whole = x.layout() == base_ ? x : copy_as_base(x);
    return kernels::clone(whole.with_layout(view_)).expand(view_shape_);
  }
  Array put(const Array& x) const {
    Array out = zeros(x);
    kernels::copy(kernels::sum_to(x, view_.shape), out.with_layout(view_));
    return out;
  }
  Array clear(const Array& x) const {
    Array out = copy_as_base(x);
    kernels::fill(0, out.with_layout(view_));
    return out;
  }

  Layout base_;
  Layout view_;
  Shape view_shape_;
};

void require_writable_memory(const char* op, const Array& array) {
  if (array.layout().repeats_elements()) {
    fail("[{}] cannot write to an expanded tensor, whose elements share memory; clone() it first",
         op);
  }
  require_not_read_only(op, array);
}

/// Returns the base of a view, and otherwise the tensor itself. A view no longer counts as one once
/// `Module::to` has moved its base to other memory.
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
  require_writable_memory(op, base.data);

  auto node = make_node(op, base.data);
  node->inputs = {base_requires_grad ? base.node : nullptr,
                  needs_grad(&source) ? node_of(impl_of(op, source)) : nullptr};
  if (target.data.is_same_view(base.data)) {
    // The source replaces every element, so the gradient passes to it with no copy.
    node->backward = [](BackwardStep& step) {
      step.give(1, step.grad());
      step.give_zeros(0);
    };
  } else {
    node->backward = [op, region = Region(base.data, target.data)](BackwardStep& step) {
      if (step.wants(1)) step.give(1, region.extract(op, step.grad()));
      if (step.wants(0)) step.give(0, region.erase(op, step.grad()));
    };
  }
  base.node = std::move(node);
  base.loss_terms = target.loss_terms = nullptr;
  base.rows = std::max(base.rows, rows_of(&source));
  ++base.rewrites;
}

}  // namespace

const Array& writable(const char* op, const Tensor& tensor) {
  const Array& array = array_of(op, tensor);
  require_writable_memory(op, array);
  if (const auto& watch = impl_of(op, tensor).watch) watch->count_own_write(array);
  array.storage().bump_version(op);
  return array;
}

bool must_record_write(const char* op, const Tensor& target, const Tensor* source) {
  require_whole_update(op, target, source);
  TensorImpl& impl = impl_of(op, target);
  const TensorImpl& base = owner_of(impl);
  InputCheck::follow({&source, 1}, target);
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
  require_writable_memory(op, impl.data);
  // The target's old marks go with its old values.
  if (!target.is_same(source) && !impl.dim_marks.is_empty()) impl.dim_marks = {};
  join_dim_marks(op, target, std::array{&source});
  const bool recorded = is_floating_point(target.dtype()) && must_record_write(op, target, &source);
  if (recorded) record_write(op, impl, source);
  // A copy onto itself is no write. A module makes one when it loads its own state dict.
  if (!values.is_same_view(impl.data)) kernels::copy(values, writable(op, target));
  if (recorded && may_have_placement(&source)) place_result("clone", target, std::array{&source});
}

void link_view(const Tensor& view, const Tensor& source) {
  const std::shared_ptr<TensorImpl>& parent = TensorAccess::impl(source);
  TensorImpl& impl = *TensorAccess::impl(view);
  impl.base = &owner_of(*parent) == parent.get() ? parent : parent->base;
  impl.detached_view = !is_grad_enabled() || (impl.base != parent && parent->detached_view);
  impl.rewrites = impl.base->rewrites;
  impl.watch = parent->watch;
}

void follow_base(TensorImpl& view) {
  const TensorImpl& base = owner_of(view);
  if (&base == &view || view.detached_view) return;
  view.rewrites = base.rewrites;
  view.node = make_node("view", view.data);
  view.node->inputs = {base.node};
  view.node->backward = [region = Region(base.data, view.data)](BackwardStep& step) {
    step.give(0, region.embed("view", step.grad()));
  };
}

}  // namespace detail

using namespace detail;

Tensor Tensor::copy_(const Tensor& source) const {
  assign("copy_", *this, source);
  return *this;
}

Tensor Tensor::fill_(Scalar value) const {
  kernels::require_fits("fill_", value, array_of("fill_", *this).dtype());
  if (must_record_write("fill_", *this, nullptr)) {
    assign("fill_", *this, wrap(kernels::full({}, value, dtype(), device())));
  } else {
    kernels::fill(value, writable("fill_", *this));
  }
  return *this;
}

}  // namespace lockstep
