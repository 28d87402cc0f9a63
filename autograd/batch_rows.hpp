#pragma once

// How a tensor is related to the rows of the batch. A loader marks the tensors that it hands out,
// and each op passes the mark on. That tells a sum over the batch, which the ranks must add up,
// from a sum over parameters, which every rank computes in full.

#include <cstdint>

#include <lockstep/autograd/tensor.hpp>

namespace lockstep::detail {

/// If an op's inputs have different marks, the one that comes latest in this list wins.
enum class BatchRows : std::uint8_t {
  Unknown,  ///< It is not known to come from a batch. Parameters are like this.
  Mixed,    ///< Its rows were averaged, or combined with those of other ranks.
  Sample,   ///< It comes from one sample, as `x[i]` does.
  Moved,    ///< Its rows were added up, or moved to another dimension.
  All,      ///< It comes from all of this rank's rows.
  Slice,    ///< It comes from a range of them, as a micro-batch does.
};

/// Returns whether the ranks' tensors with this mark are disjoint parts of one whole.
inline bool is_share_of_batch(BatchRows rows) { return rows >= BatchRows::Moved; }

/// Returns the mark of `tensor`. A null or undefined tensor has `Unknown`.
BatchRows rows_of(const Tensor* tensor);
/// Gives `tensor` the mark `rows`, and returns it.
Tensor mark_rows(Tensor tensor, BatchRows rows);
/// Gives `result` the mark `rows` if its op has changed the rows of a share of the batch.
Tensor mark_rows_if(bool changes_rows, Tensor result, BatchRows rows);
/// Returns the dimension that holds the batch's rows, or -1 if that is not known.
std::int64_t rows_dim(const Tensor& tensor);
/// Notes that the op which made `result` has put the batch's rows into dimension `dim`, which may
/// be -1 for unknown. Returns `result`.
Tensor mark_rows_dim(Tensor result, std::int64_t dim);
/// Passes the mark of `input` on to an op's `result`, and also whether a mask has set its size.
/// `record` does this for all of its inputs.
void inherit_rows(const Tensor& result, const Tensor* input);

}  // namespace lockstep::detail
