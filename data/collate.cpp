#include <algorithm>

#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/graph.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/data/collate.hpp>

namespace lockstep {

Tensor data::pad_sequence(const std::vector<Tensor>& sequences, Scalar padding_value) {
  using namespace detail;
  if (sequences.empty()) fail("[pad_sequence] there are no sequences");
  const Array& first = array_of("pad_sequence", sequences[0]);
  std::int64_t longest = 0;
  for (std::size_t i = 0; i < sequences.size(); ++i) {
    const Array& own = array_of("pad_sequence", sequences[i]);
    if (own.dim() == 0) fail("[pad_sequence] sequence {} is a scalar, which has no length", i);
    if (own.dtype() != first.dtype() ||
        remove_dim(own.shape(), 0) != remove_dim(first.shape(), 0)) {
      fail(
          "[pad_sequence] sequence {} is {} {}, but sequence 0 is {} {}; only their first sizes "
          "may differ",
          i, own.dtype(), own.shape(), first.dtype(), first.shape());
    }
    longest = std::max(longest, own.size(0));
  }

  // Join all the sequences and their padding end to end, and then view the result as rows.
  Shape row = first.shape();
  row[0] = longest;
  const Tensor padding =
      full(row, padding_value, {.dtype = first.dtype(), .device = first.device()});
  std::vector<Tensor> pieces;
  for (const Tensor& sequence : sequences) {
    pieces.push_back(sequence);
    pieces.push_back(padding.slice(0, sequence.size(0)));
  }
  Shape batch{std::ssize(sequences)};
  for (const std::int64_t size : row) batch.push_back(size);
  return cat(pieces).reshape(batch);
}

Tensor detail::pad_or_stack(const std::vector<Tensor>& tensors, Scalar padding_value) {
  const bool are_scalars = !tensors.empty() && tensors[0].dim() == 0;
  return are_scalars ? stack(tensors) : data::pad_sequence(tensors, padding_value);
}

}  // namespace lockstep
