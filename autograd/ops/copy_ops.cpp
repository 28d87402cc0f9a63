// Ops that copy elements without computing on them.

#include <lockstep/autograd/loss_terms.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/autograd/record.hpp>
#include <lockstep/core/kernels/channels_last.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep {

using namespace detail;

namespace {

/// Records a copy of `x`. The engine converts the gradient back to the dtype and device of `x`.
Tensor record_copy(const char* op, Array copy, const Tensor& x) {
  const auto backward = [](BackwardStep& step) { step.give(0, step.grad()); };
  return note_copy(record(op, std::move(copy), {&x}, {}, backward), x);
}

Tensor join(const char* op, const std::vector<Tensor>& tensors, std::int64_t dim) {
  const Array& first = array_of(op, tensors[0]);
  const std::size_t d = resolve_dim(op, dim, first.dim());
  DType dtype = first.dtype();
  bool has_channels_last = false;
  std::vector<const Tensor*> inputs;
  std::vector<std::int64_t> starts{0};
  for (const Tensor& tensor : tensors) {
    const Array& part = array_of(op, tensor);
    kernels::require_same_device(op, first, part);
    dtype = std::max(dtype, part.dtype());
    has_channels_last = has_channels_last || keeps_channels_last(part);
    if (part.dim() != first.dim() || remove_dim(part.shape(), d) != remove_dim(first.shape(), d)) {
      fail("[{}] tensor {} is {}, which does not join tensor 0, {}, along dimension {}", op,
           inputs.size(), part.shape(), first.shape(), dim);
    }
    inputs.push_back(&tensor);
    starts.push_back(starts.back() + part.size(d));
  }

  Shape shape = first.shape();
  shape[d] = starts.back();
  const Array result = has_channels_last ? empty_channels_last(shape, dtype, first.device())
                                         : Array::empty(shape, dtype, first.device());
  for (std::size_t i = 0; i < tensors.size(); ++i)
    kernels::copy(array_of(op, tensors[i]), result.slice(d, starts[i], starts[i + 1] - starts[i]));
  Tensor joined =
      record(op, result, inputs, {}, [dim, starts = std::move(starts)](BackwardStep& step) {
        for (std::size_t i = 0; i + 1 < starts.size(); ++i) {
          if (step.wants(i)) step.give(i, step.grad().slice(dim, starts[i], starts[i + 1]));
        }
      });
  join_dim_marks(op, joined, inputs, dim_set(static_cast<std::int64_t>(d)));
  auto placed = std::ranges::find_if(inputs, [](const Tensor* input) {
    const Placement* placement = placement_of(*input);
    return placement != nullptr && !placement->is_part;
  });
  if (placed == inputs.end()) placed = std::ranges::find_if(inputs, may_have_placement);
  return placed != inputs.end() ? place_indexed(std::move(joined), **placed, d) : joined;
}

}  // namespace

Tensor Tensor::clone() const {
  return record_copy("clone", kernels::clone(array_of("clone", *this)), *this);
}

Tensor Tensor::contiguous() const { return is_contiguous() ? *this : clone(); }

Tensor Tensor::to(DType dtype) const { return to(array_of("to", *this).device(), dtype); }
Tensor Tensor::to(Device device) const { return to(device, array_of("to", *this).dtype()); }

Tensor Tensor::to(Device device, DType dtype) const {
  const Array& array = array_of("to", *this);
  if (array.device() == device && array.dtype() == dtype) return *this;
  return record_copy("to", kernels::to(array, dtype, device), *this);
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
  return note_stack(join("stack", slices, dim), tensors);
}

}  // namespace lockstep
