// Ops that choose elements by index. In backward, each chosen element's gradient is added to the
// position that the element came from.

#include <lockstep/autograd/masked_rows.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/autograd/record.hpp>
#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep {

using namespace detail;

namespace {

/// Checks an index into dimension `d` of `source`, and returns it as int64.
Array indices_into(const char* op, const Array& source, std::size_t d, const Tensor& index) {
  const Array& array = array_of(op, index);
  kernels::require_same_device(op, source, array);
  if (array.dtype() != DType::Int64 && array.dtype() != DType::UInt8)
    fail("[{}] the indices are {}; they must be int64", op, array.dtype());
  if (source.size(d) == 0 && array.numel() > 0)
    fail("[{}] dimension {} of shape {} has no elements to choose from", op, d, source.shape());
  return kernels::to(array, DType::Int64);
}

Tensor scatter_add(const char* op, const Tensor& x, std::size_t d, const Array& index,
                   const Shape& shape);

/// Gathering and scattering are each other's backward.
Tensor gather_along(const char* op, const Tensor& x, std::size_t d, const Array& index) {
  return record(
      op, kernels::gather(array_of(op, x), d, index), {&x}, {index}, [op, d](BackwardStep& step) {
        step.give(
            0, scatter_add(op, step.grad(), d, array_of(op, step.saved(0)), step.input_shape(0)));
      });
}

Tensor scatter_add(const char* op, const Tensor& x, std::size_t d, const Array& index,
                   const Shape& shape) {
  return record(op, kernels::scatter_add(array_of(op, x), d, index, shape), {&x}, {index},
                [op, d](BackwardStep& step) {
                  step.give(0, gather_along(op, step.grad(), d, array_of(op, step.saved(0))));
                });
}

void select_slices_backward(const char* op, std::size_t d, BackwardStep& step) {
  if (!step.wants(0)) return;
  const Tensor& grad = step.grad();
  // All elements of a slice have the same index, so it is broadcast to the gradient's shape.
  Dims shape = grad.shape();
  for (std::size_t i = 0; i < shape.size(); ++i) shape[i] = i == d ? shape[i] : 1;
  const Array index = array_of(op, step.saved(0).reshape(shape).expand(grad.shape()));
  const auto give_whole = [&] {
    step.give(0, scatter_add(op, grad, d, index, step.input_shape(0)));
  };
  if (d > 0 || is_grad_enabled() || grad.dtype() == DType::BFloat16) return give_whole();

  // A batch uses few rows of an embedding. If the table is tied to the last layer, it has a
  // gradient already, and adding to those rows saves making a second one of the table's size.
  const Array total = array_of(op, step.running_total(0));
  // The table has another dtype or device only if it has been moved since the forward.
  if (total.dtype() != grad.dtype() || total.device() != grad.device()) return give_whole();
  if (grad.numel() == 0) return;
  const Shape rows{1, grad.size(0), grad.numel() / grad.size(0)};
  backend(total.device())
      .scatter_add(kernels::contiguous(array_of(op, grad)).with_shape(rows),
                   kernels::reshape(index, rows), total.with_shape({1, total.size(0), rows[2]}));
}

/// Returns the slices along `d` that `index` names. `kind` tells a bad index's error which op it
/// was.
Tensor select_slices(const char* op, BadIndex::Kind kind, const Tensor& x, std::size_t d,
                     const Tensor& index) {
  const Array& source = array_of(op, x);
  const Array chosen = kernels::reshape(indices_into(op, source, d, index), {index.numel()});
  const Array result = kernels::gather_rows(source.transpose(0, d), chosen, kind).transpose(0, d);
  Tensor slices = record(op, kernels::contiguous(result), {&x}, {chosen},
                         [op, d](BackwardStep& step) { select_slices_backward(op, d, step); });
  slices = mark_rows_if(d == 0, std::move(slices), BatchRows::Slice);
  if (d == 0) inherit_rows(slices, &index);
  const auto dim = static_cast<std::int64_t>(d);
  set_dim_marks(slices, marks_after_index(x, dim, index, index.numel()) |
                            dim_marks_of(&index).moved([dim](std::int64_t) { return dim; }));
  return place_indexed(std::move(slices), x, d);
}

}  // namespace

Tensor Tensor::index_select(std::int64_t dim, const Tensor& index) const {
  constexpr const char* kOp = "index_select";
  if (array_of(kOp, index).dim() > 1)
    fail("[{}] the index has shape {}; it must have one dimension", kOp, index.shape());
  return select_slices(kOp, BadIndex::kIndexSelect, *this,
                       resolve_dim(kOp, dim, array_of(kOp, *this).dim()), index);
}

Tensor embedding(const Tensor& indices, const Tensor& weight) {
  constexpr const char* kOp = "embedding";
  if (array_of(kOp, weight).dim() != 2)
    fail("[{}] the weight has shape {}; it must be [count, width]", kOp, weight.shape());
  Shape shape = array_of(kOp, indices).shape();
  shape.push_back(weight.size(1));
  const Tensor rows = select_slices(kOp, BadIndex::kEmbedding, weight, 0, indices);
  Tensor result = rows.view(shape);
  const DimMarks of_table = marks_after_index(weight, 0, indices, indices.numel()).without(1);
  set_dim_marks(result, of_table | dim_marks_of(&indices));
  return mark_rows_dim(std::move(result), rows_dim(indices));
}

Tensor Tensor::gather(std::int64_t dim, const Tensor& index) const {
  constexpr const char* kOp = "gather";
  const Shape whole = array_of(kOp, *this).shape();
  const Shape wanted = array_of(kOp, index).shape();
  const std::size_t d = resolve_dim(kOp, dim, whole.size());
  Tensor part = *this;
  for (std::size_t i = 0; i < whole.size(); ++i) {
    if (wanted.size() != whole.size() || (i != d && wanted[i] > whole[i])) {
      fail("[{}] the index has shape {}; but for dimension {}, it must fit within {}", kOp, wanted,
           dim, whole);
    }
    if (i != d && wanted[i] < whole[i])
      part = part.slice(static_cast<std::int64_t>(i), 0, wanted[i]);
  }
  Tensor chosen = gather_along(kOp, part, d, indices_into(kOp, array_of(kOp, part), d, index));
  const DimMarks marks = marks_after_index(*this, static_cast<std::int64_t>(d), index, wanted[d]) |
                         dim_marks_of(&index);
  require_noise_apart(kOp, marks);
  set_dim_marks(chosen, marks);
  return place_indexed(std::move(chosen), part, d);
}

}  // namespace lockstep
