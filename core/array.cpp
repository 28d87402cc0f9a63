#include <lockstep/core/array.hpp>

namespace lockstep::detail {

std::int64_t Layout::end() const {
  if (product(shape) == 0) return offset;
  std::int64_t last = offset;
  for (std::size_t d = 0; d < shape.size(); ++d) last += (shape[d] - 1) * strides[d];
  return last + 1;
}

bool Layout::repeats_elements() const {
  for (std::size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] > 1 && strides[d] == 0) return product(shape) > 0;
  }
  return false;
}

bool Array::is_contiguous() const {
  std::int64_t expected = 1;
  for (std::size_t d = dim(); d-- > 0;) {
    if (size(d) != 1 && strides()[d] != expected) return numel() == 0;
    expected *= size(d);
  }
  return true;
}

bool Array::may_overlap(const Array& other) const {
  if (storage_ == other.storage_)
    return layout_.offset < other.layout_.end() && other.layout_.offset < layout_.end();
  // Two storages can have the same memory only if `from_blob` has made one of them.
  const auto range_of = [](const Array& array) {
    const auto start = reinterpret_cast<std::intptr_t>(array.storage_->data());
    const std::int64_t width = element_size(array.dtype_);
    return std::pair(start + array.layout_.offset * width, start + array.layout_.end() * width);
  };
  if (!defined() || !other.defined() || !(storage_->is_external() || other.storage_->is_external()))
    return false;
  return range_of(*this).first < range_of(other).second &&
         range_of(other).first < range_of(*this).second;
}

Array Array::expand(const Shape& shape) const {
  Array result = *this;
  result.layout_.shape = result.layout_.strides = shape;
  const std::size_t lead = shape.size() - dim();
  for (std::size_t d = 0; d < shape.size(); ++d) {
    const bool stretched = d < lead || size(d - lead) != shape[d];
    result.layout_.strides[d] = stretched ? 0 : strides()[d - lead];
  }
  return result;
}

Array Array::permute(const Dims& order) const {
  Array result = *this;
  for (std::size_t d = 0; d < dim(); ++d) {
    result.layout_.shape[d] = size(order[d]);
    result.layout_.strides[d] = strides()[order[d]];
  }
  return result;
}

Array Array::transpose(std::size_t a, std::size_t b) const {
  Array result = *this;
  std::swap(result.layout_.shape[a], result.layout_.shape[b]);
  std::swap(result.layout_.strides[a], result.layout_.strides[b]);
  return result;
}

Array Array::slice(std::size_t dim, std::int64_t start, std::int64_t length,
                   std::int64_t step) const {
  Array result = *this;
  result.layout_.shape[dim] = length;
  if (length > 0) result.layout_.offset += start * strides()[dim];
  if (length > 1) result.layout_.strides[dim] *= step;
  return result;
}

Array Array::select(std::size_t dim, std::int64_t index) const {
  return with_layout({remove_dim(shape(), dim), remove_dim(strides(), dim),
                      layout_.offset + index * strides()[dim]});
}

Array Array::as_bytes() const {
  const std::int64_t width = element_size(dtype_);
  const std::int64_t length = layout_.end() - layout_.offset;
  return {storage_, {{length * width}, {1}, layout_.offset * width}, DType::UInt8};
}

std::optional<Array> Array::view(const Shape& wanted) const {
  if (is_contiguous()) return with_shape(wanted);
  const std::optional<Strides> wanted_strides = strides_for_view(shape(), strides(), wanted);
  if (!wanted_strides) return std::nullopt;
  return with_layout({wanted, *wanted_strides, layout_.offset});
}

}  // namespace lockstep::detail
