// Views: ops that show the same elements in another arrangement, without copying them. The backward
// of each is the opposite rearrangement of the gradient.

#include <lockstep/autograd/in_place.hpp>
#include <lockstep/autograd/loss_terms.hpp>
#include <lockstep/autograd/record.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep {

using namespace detail;

namespace {

template <class Backward>
Tensor record_view(const char* op, Array view, const Tensor& source, Backward backward) {
  Tensor result = record(op, std::move(view), {&source}, {}, std::move(backward));
  link_view(result, source);
  return result;
}

void reshape_backward(BackwardStep& step) {
  step.give(0, step.grad().reshape(step.input_shape(0)));
}

Tensor reshaped(const char* op, const Tensor& x, const Shape& shape) {
  const Array& array = array_of(op, x);
  std::optional<Array> view = array.view(shape);
  Tensor result = view ? record_view(op, *std::move(view), x, reshape_backward)
                       : record(op, kernels::reshape(array, shape), {&x}, {}, reshape_backward);
  reshape_dim_marks(result, x);
  return note_copy(place_reshaped(std::move(result), x), x);
}

/// Records a view of a part of `x`. `part_of` returns that part of any array of the same shape.
///
/// Backward adds to only that part of the gradient of `x`. If it built a whole gradient instead, a
/// loop over the n rows of a tensor would take time in proportion to n squared.
template <class PartOf>
Tensor record_part(const char* op, const Tensor& x, PartOf part_of) {
  return record_view(op, part_of(array_of(op, x)), x, [op, part_of](BackwardStep& step) {
    if (!step.wants(0)) return;
    const Tensor& total = step.running_total(0);
    record_part(op, total, part_of) += step.grad().to(total.device(), total.dtype());
  });
}

}  // namespace

Tensor Tensor::view(const Shape& shape) const {
  const Array& array = array_of("view", *this);
  auto view = array.view(resolve_shape("view", shape, array.shape()));
  if (!view) {
    fail("[view] shape {} with strides {} cannot be seen as {} without a copy; use reshape()",
         array.shape(), array.strides(), shape);
  }
  Tensor result = record_view("view", *std::move(view), *this, reshape_backward);
  reshape_dim_marks(result, *this);
  return note_copy(place_reshaped(std::move(result), *this), *this);
}

Tensor Tensor::reshape(const Shape& shape) const {
  return reshaped("reshape", *this,
                  resolve_shape("reshape", shape, array_of("reshape", *this).shape()));
}

Tensor Tensor::flatten(std::int64_t start_dim, std::int64_t end_dim) const {
  const Shape& old = array_of("flatten", *this).shape();
  if (old.empty()) return reshaped("flatten", *this, {1});
  const std::size_t first = resolve_dim("flatten", start_dim, old.size());
  const std::size_t last = resolve_dim("flatten", end_dim, old.size());
  if (first > last) fail("[flatten] start_dim {} comes after end_dim {}", start_dim, end_dim);
  Shape shape;
  for (std::size_t d = 0; d < old.size(); ++d) {
    if (d > first && d <= last) {
      shape[first] *= old[d];
    } else {
      shape.push_back(old[d]);
    }
  }
  return reshaped("flatten", *this, shape);
}

Tensor Tensor::squeeze(std::int64_t dim) const {
  const Shape& old = array_of("squeeze", *this).shape();
  const std::size_t d = resolve_dim("squeeze", dim, old.size());
  if (old[d] != 1) return reshaped("squeeze", *this, old);
  return mark_rows_if(d == 0, reshaped("squeeze", *this, remove_dim(old, d)), BatchRows::Sample);
}

Tensor Tensor::unsqueeze(std::int64_t dim) const {
  const Shape& old = array_of("unsqueeze", *this).shape();
  const std::size_t d = resolve_dim("unsqueeze", dim, old.size() + 1);
  Tensor view = reshaped("unsqueeze", *this, insert_dim(old, d, 1));
  set_dim_marks(view,
                dim_marks_of(this).moved([added = static_cast<std::int64_t>(d)](std::int64_t from) {
                  return from < added ? from : from + 1;
                }));
  return place_indexed(std::move(view), *this, d);
}

Tensor Tensor::expand(const Shape& shape) const {
  const Array& array = array_of("expand", *this);
  Shape wanted = shape;
  for (std::size_t back = 1; back <= std::min(wanted.size(), array.dim()); ++back) {
    std::int64_t& size = wanted[wanted.size() - back];
    if (size == -1) size = array.size(array.dim() - back);
  }
  require_valid("expand", wanted);
  if (!broadcasts_to(array.shape(), wanted)) {
    fail("[expand] shape {} does not stretch to {}; only sizes of 1 do", array.shape(), shape);
  }
  Tensor view = record_view("expand", array.expand(wanted), *this,
                            [](BackwardStep& step) { step.give(0, step.grad()); });
  join_dim_marks("expand", view, std::array{this});
  return view;
}

Tensor Tensor::permute(const Dims& order) const {
  const Array& array = array_of("permute", *this);
  Dims forward = order;
  Dims backward = array.shape();
  unsigned seen = 0;
  for (std::size_t d = 0; d < order.size(); ++d) {
    const std::size_t from = resolve_dim("permute", order[d], array.dim());
    forward[d] = static_cast<std::int64_t>(from);
    backward[from] = static_cast<std::int64_t>(d);
    seen |= 1U << from;
  }
  if (order.size() != array.dim() || seen + 1 != 1U << array.dim()) {
    fail("[permute] {} does not name each dimension of shape {} once", order, array.shape());
  }
  Tensor view =
      record_view("permute", array.permute(forward), *this,
                  [backward](BackwardStep& step) { step.give(0, step.grad().permute(backward)); });
  set_dim_marks(view, dim_marks_of(this).moved([&](std::int64_t d) { return backward[d]; }));
  view = place_permuted(std::move(view), *this, forward);
  if (const std::int64_t rows = rows_dim(*this); rows >= 0)
    view = mark_rows_dim(std::move(view), backward[rows]);
  return mark_rows_if(!forward.empty() && forward[0] != 0, std::move(view), BatchRows::Moved);
}

Tensor Tensor::transpose(std::int64_t dim0, std::int64_t dim1) const {
  const Array& array = array_of("transpose", *this);
  const std::size_t a = resolve_dim("transpose", dim0, array.dim());
  const std::size_t b = resolve_dim("transpose", dim1, array.dim());
  Tensor view = record_view("transpose", array.transpose(a, b), *this, [=](BackwardStep& step) {
    step.give(0, step.grad().transpose(dim0, dim1));
  });
  const auto swapped = [a, b](std::size_t d) {
    return static_cast<std::int64_t>(d == a ? b : (d == b ? a : d));
  };
  set_dim_marks(view, dim_marks_of(this).moved(swapped));
  view = place_transposed(std::move(view), *this, a, b);
  if (const std::int64_t rows = rows_dim(*this); rows >= 0)
    view = mark_rows_dim(std::move(view), swapped(rows));
  return mark_rows_if((a == 0) != (b == 0), std::move(view), BatchRows::Moved);
}

Tensor Tensor::slice(std::int64_t dim, std::int64_t start, std::int64_t end,
                     std::int64_t step) const {
  const Array& array = array_of("slice", *this);
  const std::size_t d = resolve_dim("slice", dim, array.dim());
  if (step < 1) fail("[slice] the step is {}; it must be positive", step);
  const auto position = [size = array.size(d)](std::int64_t index) {
    return std::clamp<std::int64_t>(index < 0 ? index + size : index, 0, size);
  };
  const std::int64_t first = position(start);
  const std::int64_t length = position(end) > first ? (position(end) - first - 1) / step + 1 : 0;
  Tensor part = record_part(
      "slice", *this, [=](const Array& whole) { return whole.slice(d, first, length, step); });
  // A program that takes a part of some noise has chosen the numbers for its rows itself.
  DimMarks marks = dim_marks_of(this);
  marks.noise &= ~dim_set(static_cast<std::int64_t>(d));
  set_dim_marks(part, marks);
  return mark_rows_if(d == 0, place_indexed(std::move(part), *this, d), BatchRows::Slice);
}

Tensor Tensor::select(std::int64_t dim, std::int64_t index) const {
  const Array& array = array_of("select", *this);
  const std::size_t d = resolve_dim("select", dim, array.dim());
  if (index < -array.size(d) || index >= array.size(d)) {
    fail("[select] index {} is out of range for dimension {} of shape {}", index, dim,
         array.shape());
  }
  const std::int64_t position = index < 0 ? index + array.size(d) : index;
  Tensor part =
      record_part("select", *this, [=](const Array& whole) { return whole.select(d, position); });
  const auto removed = static_cast<std::int64_t>(d);
  set_dim_marks(part, dim_marks_of(this).removed(removed));
  if (const std::int64_t rows = rows_dim(*this); rows > 0)
    part = mark_rows_dim(std::move(part), rows == removed ? -1 : rows - (removed < rows ? 1 : 0));
  return mark_rows_if(d == 0, place_indexed(std::move(part), *this, d), BatchRows::Sample);
}

}  // namespace lockstep
