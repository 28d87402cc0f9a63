#include <algorithm>

#include <lockstep/autograd/batch_rows.hpp>
#include <lockstep/autograd/graph.hpp>

namespace lockstep::detail {
namespace {

/// Returns whether an op that turns the shape `from` into `to` has left dimension `dim` in its
/// place. It has if it resized only other dimensions, or if it reshaped or added later ones.
bool leaves_dim_in_place(const Shape& from, const Shape& to, std::size_t dim) {
  if (to.size() == from.size()) return to[dim] == from[dim];
  return to.size() > dim && std::equal(from.begin(), from.begin() + dim + 1, to.begin()) &&
         product(to) >= product(from);
}

}  // namespace

BatchRows rows_of(const Tensor* tensor) {
  return tensor != nullptr && tensor->defined() ? TensorAccess::impl(*tensor)->rows
                                                : BatchRows::Unknown;
}

Tensor mark_rows(Tensor tensor, BatchRows rows) {
  TensorAccess::impl(tensor)->rows = rows;
  return tensor;
}

Tensor mark_rows_if(bool changes_rows, Tensor result, BatchRows rows) {
  BatchRows& mark = TensorAccess::impl(result)->rows;
  // Once the rows have left dimension 0, an index into that no longer chooses among them.
  const bool applies =
      mark == BatchRows::Moved ? rows == BatchRows::Mixed : is_share_of_batch(mark);
  if (changes_rows && applies) mark = rows;
  return result;
}

std::int64_t rows_dim(const Tensor& tensor) {
  const TensorImpl& impl = *TensorAccess::impl(tensor);
  if (impl.rows == BatchRows::Moved) return impl.moved_rows_dim;
  return is_share_of_batch(impl.rows) && impl.data.dim() > 0 ? 0 : -1;
}

Tensor mark_rows_dim(Tensor result, std::int64_t dim) {
  TensorAccess::impl(result)->moved_rows_dim = static_cast<std::int8_t>(dim);
  return result;
}

void inherit_rows(const Tensor& result, const Tensor* input) {
  if (input == nullptr || !input->defined()) return;
  TensorImpl& impl = *TensorAccess::impl(result);
  const TensorImpl& source = *TensorAccess::impl(*input);
  if (source.is_masked && source.data.dim() > 0) impl.is_masked = true;
  BatchRows rows = source.rows;
  if (rows == BatchRows::Unknown) return;
  // A single number, such as the batch's mean, gives the result no rows of its own.
  if (input->dim() == 0 && impl.data.dim() > 0) rows = BatchRows::Mixed;
  impl.rows = std::max(impl.rows, rows);
  if (rows == BatchRows::Moved && source.moved_rows_dim >= 0 &&
      leaves_dim_in_place(source.data.shape(), impl.data.shape(), source.moved_rows_dim))
    impl.moved_rows_dim = source.moved_rows_dim;
}

}  // namespace lockstep::detail
