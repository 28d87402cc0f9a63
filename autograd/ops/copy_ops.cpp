// Ops that copy elements without computing on them.

#include <lockstep/autograd/ops.hpp>
#include <lockstep/autograd/record.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep {

using namespace detail;

namespace {

/// The rule of a copy. The engine converts the gradient back to the input's dtype and device.
void pass_gradient_on(BackwardStep& step) { step.give(0, step.grad()); }

Tensor join(const char* op, const std::vector<Tensor>& tensors, std::int64_t dim) {
  const Array& first = array_of(op, tensors[0]);
  const std::size_t d = resolve_dim(op, dim, first.dim());
  DType dtype = first.dtype();
  std::vector<const Tensor*> inputs;
  std::vector<std::int64_t> starts{0};
  for (const Tensor& tensor : tensors) {
    const Array& part = array_of(op, tensor);
    kernels::require_same_device(op, first, part);
    dtype = std::max(dtype, part.dtype());
    if (part.dim() != first.dim() || remove_dim(part.shape(), d) != remove_dim(first.shape(), d)) {
      fail("[{}] tensor {} is {}, which does not join tensor 0, {}, along dimension {}", op,
           inputs.size(), part.shape(), first.shape(), dim);
    }
    inputs.push_back(&tensor);
    starts.push_back(starts.back() + part.size(d));
  }

  Shape shape = first.shape();
  shape[d] = starts.back();
  const Array result = Array::empty(shape, dtype, first.device());
  for (std::size_t i = 0; i < tensors.size(); ++i)
    kernels::copy(array_of(op, tensors[i]), result.slice(d, starts[i], starts[i + 1] - starts[i]));
  Tensor joined =
      record(op, result, inputs, {}, [dim, starts = std::move(starts)](BackwardStep& step) {
        for (std::size_t i = 0; i + 1 < starts.size(); ++i) {
          if (step.wants(i)) step.give(i, step.grad().slice(dim, starts[i], starts[i + 1]));
        }
      });
  const auto placed = std::ranges::find_if(inputs, may_have_placement);
  return placed != inputs.end() ? place_indexed(std::move(joined), **placed, d) : joined;
}

}  // namespace

Tensor Tensor::clone() const {
  return record("clone", kernels::clone(array_of("clone", *this)), {this}, {}, pass_gradient_on);
}

Tensor Tensor::contiguous() const { return is_contiguous() ? *this : clone(); }

Tensor Tensor::to(DType dtype) const { return to(array_of("to", *this).device(), dtype); }
Tensor Tensor::to(Device device) const { return to(device, array_of("to", *this).dtype()); }

Tensor Tensor::to(Device device, DType dtype) const {
  const Array& array = array_of("to", *this);
  if (array.device() == device && array.dtype() == dtype) return *this;
  return record("to", kernels::to(array, dtype, device), {this}, {}, pass_gradient_on);
}

Tensor cat(const std::vector<Tensor>& tensors, std::int64_t dim) {
  if (tensors.empty()) fail("[cat] the list of tensors is empty");
  return join("cat", tensors, dim);
}

Tensor stack(const std::vector<Tensor>& tensors, std::int64_t dim) {
  if (tensors.empty()) fail("[stack] the list of tensors is empty");
  const Array& first = array_of("stack", tensors[0]);
  resolve_dim("stack", dim, first.dim() + 1);
  std::vector<Tensor> slices;
  for (const Tensor& tensor : tensors) {
    const Array& part = array_of("stack", tensor);
    if (part.shape() != first.shape()) {
      fail("[stack] tensor {} is {}, but tensor 0 is {}", slices.size(), part.shape(),
           first.shape());
    }
    slices.push_back(tensor.unsqueeze(dim));
  }
  return join("stack", slices, dim);
}

}  // namespace lockstep
