#include <algorithm>

#include <lockstep/autograd/batch_rows.hpp>
#include <lockstep/autograd/graph.hpp>

namespace lockstep::detail {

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
}

}  // namespace lockstep::detail
