#pragma once

#include <lockstep/autograd/graph.hpp>

namespace lockstep::detail {

/// The array of a tensor that `op` is about to overwrite without autograd's knowledge, as
/// optimizers and collectives do. Counts the write.
const Array& writable(const char* op, const Tensor& tensor);

/// Whether backward has to know of a write to `target`. `source` is null for a number.
bool must_record_write(const char* op, const Tensor& target, const Tensor* source);

/// Overwrites `target` with `source`, broadcast and converted, and records that if it must.
void assign(const char* op, const Tensor& target, const Tensor& source);

/// Makes `view`, just cut from `source`, follow later writes to the elements that they share.
void link_view(const Tensor& view, const Tensor& source);
/// Gives a view a new history after its base was written to.
void follow_base(TensorImpl& view);

}  // namespace lockstep::detail
