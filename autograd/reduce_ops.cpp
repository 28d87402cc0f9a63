#include <lockstep/autograd/graph.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/core/kernels.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep {

using namespace detail;

namespace {

/// No `dims` means all of them.
Tensor sum_over(const char* op, const Tensor& x, const Dims& dims, bool keepdim) {
  const Array& input = array_of(op, x);
  std::array<bool, Shape::kMaxDims> listed{};
  for (const std::int64_t dim : dims) {
    bool& is_listed = listed[resolve_dim(op, dim, input.dim())];
    if (is_listed) fail("[{}] {} names a dimension twice", op, dims);
    is_listed = true;
  }
  Shape kept = input.shape();
  Shape dropped;
  for (std::size_t d = 0; d < input.dim(); ++d) {
    if (listed[d] || dims.empty()) {
      kept[d] = 1;
    } else {
      dropped.push_back(input.size(d));
    }
  }

  Array total = kernels::sum_to(input, kept);
  if (total.is_same_view(input)) {
    total =
        kernels::clone(is_floating_point(input.dtype()) ? input : kernels::to(input, DType::Int64));
  }
  return record(op, kernels::reshape(total, keepdim ? kept : dropped), {&x}, {},
                [kept](BackwardStep& step) {
                  step.give(0, kernels::reshape(step.grad(), kept).expand(step.input_shape(0)));
                });
}

}  // namespace

Tensor Tensor::sum() const { return sum(Dims{}); }

Tensor Tensor::sum(const Dims& dims, bool keepdim) const {
  return sum_over("sum", *this, dims, keepdim);
}

Tensor Tensor::mean() const { return mean(Dims{}); }

Tensor Tensor::mean(const Dims& dims, bool keepdim) const {
  if (!is_floating_point(array_of("mean", *this).dtype())) {
    fail("[mean] the tensor is {}; convert it with to(DType::Float32) first", dtype());
  }
  const Tensor total = sum_over("mean", *this, dims, keepdim);
  return total / (numel() / std::max<std::int64_t>(total.numel(), 1));
}

Tensor Tensor::argmax() const { return wrap(array_of("argmax", *this)).flatten().argmax(0); }

Tensor Tensor::argmax(std::int64_t dim, bool keepdim) const {
  const Array& input = array_of("argmax", *this);
  const std::size_t d = resolve_dim("argmax", dim, input.dim());
  if (input.size(d) == 0) {
    fail("[argmax] dimension {} of shape {} has no elements to choose from", dim, input.shape());
  }
  const Array indices = kernels::argmax(input, d);
  return wrap(keepdim ? kernels::reshape(indices, with_dim(indices.shape(), d, 1)) : indices);
}

}  // namespace lockstep
