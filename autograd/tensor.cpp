// The methods of Tensor that read it or concern its gradient. The ops are in ops/.

#include <utility>

#include <lockstep/autograd/engine.hpp>
#include <lockstep/autograd/graph.hpp>
#include <lockstep/autograd/placement.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep {

using namespace detail;

Tensor& Tensor::operator=(Tensor other) & {
  if (registered_ && defined() && !is_same(other)) {
    fail(
        "[Tensor] a module's parameter or buffer cannot be assigned to, since the module would go "
        "on using the old tensor; change its values with copy_() under a NoGradGuard");
  }
  registered_ = other.registered_ || (registered_ && defined());
  impl_ = std::move(other.impl_);
  return *this;
}

Shape Tensor::shape() const { return array_of("shape", *this).shape(); }
std::int64_t Tensor::dim() const { return std::ssize(array_of("dim", *this).shape()); }
std::int64_t Tensor::numel() const { return array_of("numel", *this).numel(); }
DType Tensor::dtype() const { return array_of("dtype", *this).dtype(); }
Device Tensor::device() const { return array_of("device", *this).device(); }
bool Tensor::is_contiguous() const { return array_of("is_contiguous", *this).is_contiguous(); }
Shape Tensor::strides() const { return array_of("strides", *this).strides(); }

std::int64_t Tensor::size(std::int64_t dim) const {
  const Array& array = array_of("size", *this);
  return array.size(resolve_dim("size", dim, array.dim()));
}

double Tensor::item() const {
  const Array& array = array_of("item", *this);
  if (array.numel() != 1)
    fail("[item] shape {} is not one element; use to_vector()", array.shape());
  double value = 0;
  copy_to_host(&value, DType::Float64);
  return value;
}

std::int64_t Tensor::whole_item(std::int64_t least, std::uint64_t most) const {
  const double real = item();
  if (!is_floating_point(dtype()) || (real >= -0x1p63 && real < 0x1p63)) {
    const std::int64_t whole = to_vector<std::int64_t>()[0];
    if (whole >= least && std::cmp_less_equal(whole, most)) return whole;
  }
  fail("[item] the element is {}, but the type asked for holds only {} to {}", real, least, most);
}

void Tensor::copy_to_host(void* host, DType dtype) const {
  note_unrecorded_use(*this);
  kernels::to_host(kernels::to(array_of("to_vector", *this), dtype, Device::cpu()), host);
}

bool Tensor::requires_grad() const {
  const auto& node = node_of(impl_of("requires_grad", *this));
  return node && node->requires_grad();
}

Tensor Tensor::requires_grad_(bool required) const {
  if (required == requires_grad()) return *this;
  if (!is_floating_point(dtype())) {
    fail("[requires_grad_] a tensor of {} has no gradient; convert it to float32 first", dtype());
  }
  leaf_of("requires_grad_", *this).requires_grad = required;
  return *this;
}

bool Tensor::is_leaf() const {
  const auto& node = node_of(impl_of("is_leaf", *this));
  return !node || node->leaf;
}

Tensor Tensor::grad() const {
  const auto& node = node_of(impl_of("grad", *this));
  if (!node || !node->leaf) return {};
  const Tensor& gradient = node->leaf->grad;
  // The gradient of a shard is a shard too.
  return gradient.defined() && impl_->shard_spec ? with_placement(gradient, placement_of(*this))
                                                 : gradient;
}

void Tensor::set_grad(const Tensor& gradient) const {
  Tensor stored;
  if (gradient.defined()) {
    if (gradient.shape() != shape() || gradient.dtype() != dtype() ||
        gradient.device() != device()) {
      fail("[set_grad] the gradient is {} {} on {}, but the tensor is {} {} on {}",
           gradient.dtype(), gradient.shape(), gradient.device(), dtype(), shape(), device());
    }
    // Backward adds to the gradient, so it must be writable.
    const Array& values = array_of("set_grad", gradient);
    stored = wrap(values.storage().is_read_only() ? kernels::clone(values)
                                                  : kernels::contiguous(values));
  }
  Leaf& leaf = leaf_of("set_grad", *this);
  leaf.grad = std::move(stored);
  if (!gradient.defined() && leaf.observer != nullptr) leaf.observer->on_cleared();
}

void Tensor::backward(const Tensor& gradient, BackwardOptions options) const {
  const Array& array = array_of("backward", *this);
  if (!requires_grad()) {
    fail(
        "[backward] this tensor depends on nothing that requires a gradient; was it computed under "
        "a NoGradGuard, or are all parameters frozen?");
  }
  if (!gradient.defined() && array.numel() != 1) {
    fail(
        "[backward] shape {} is not one element; reduce it with sum() or mean(), or pass a "
        "gradient",
        array.shape());
  }
  if (gradient.defined() && gradient.shape() != array.shape()) {
    fail("[backward] the gradient has shape {}, but the tensor has shape {}", gradient.shape(),
         array.shape());
  }
  run_backward(*this,
               wrap(gradient.defined()
                        ? kernels::to(array_of("backward", gradient), array.dtype(), array.device())
                        : kernels::full(array.shape(), 1, array.dtype(), array.device())),
               {.retain_graph = options.retain_graph, .has_default_seed = !gradient.defined()});
}

Tensor Tensor::detach() const {
  const TensorImpl& source = impl_of("detach", *this);
  note_unrecorded_use(*this);
  Tensor result = wrap(source.data);
  TensorImpl& impl = *result.impl_;
  impl.loan = source.base ? source.base->loan : source.loan;
  impl.watch = source.watch;
  impl.rows = source.rows;
  impl.moved_rows_dim = source.moved_rows_dim;
  impl.is_masked = source.is_masked;
  impl.dim_marks = source.dim_marks;
  impl.loss_terms = source.loss_terms;
  // Only a split tensor keeps its placement. So a rank may subtract the detached maximum of its own
  // features, as a softmax of one's own does.
  const Placement* placement = placement_of(*this);
  const bool is_split = placement != nullptr && placement->kind == Placement::Kind::Split;
  return with_placement(std::move(result), is_split ? placement : nullptr);
}

}  // namespace lockstep
