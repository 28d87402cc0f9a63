#pragma once

// Marks on single dimensions of a tensor, which follow them from op to op.
//
// They tell which dimension holds the entries that `x[mask]` has chosen from a part of a batch, and
// which ones were drawn as noise. masked_rows.hpp says why the two must not meet.

#include <cstdint>
#include <span>

#include <lockstep/autograd/tensor.hpp>

namespace lockstep::detail {

/// A set of dimensions, with bit d for dimension d.
using DimSet = std::uint8_t;
static_assert(Shape::kMaxDims <= 8);

/// Returns the set that holds only `dim`.
inline DimSet dim_set(std::int64_t dim) { return static_cast<DimSet>(1U << dim); }

struct DimMarks {
  DimSet chosen = 0;   ///< These hold entries that a mask has chosen from a part of a batch.
  DimSet noise = 0;    ///< These were drawn at random, and have not met the batch yet.
  DimSet samples = 0;  ///< These hold a micro-batch's rows, which no loader or scope has marked.

  bool is_uneven = false;  ///< The mask has chosen more entries of some samples than of others.
  bool is_shared = false;  ///< The noise was not drawn for each sample.
  std::int32_t entries_per_sample = 0;  ///< What the mask has chosen, unless it is uneven.

  bool is_empty() const { return (chosen | noise | samples) == 0; }

  /// Returns the marks after each dimension d has become `to(d)`, or has gone if that is negative.
  template <class Map>
  DimMarks moved(const Map& to) const {
    if (is_empty()) return {};
    DimMarks result = *this;
    for (DimSet* set : {&result.chosen, &result.noise, &result.samples}) {
      const DimSet old = *set;
      *set = 0;
      for (std::int64_t d = 0; (old >> d) != 0; ++d) {
        if ((old & dim_set(d)) != 0 && to(d) >= 0) *set |= dim_set(to(d));
      }
    }
    return result;
  }
  /// Returns the marks of all dimensions but `dim`.
  DimMarks without(std::int64_t dim) const {
    return moved([dim](std::int64_t d) { return d == dim ? -1 : d; });
  }
  /// Returns the marks after `dim` has been removed, and the later dimensions have moved up.
  DimMarks removed(std::int64_t dim) const {
    return without(dim).moved([dim](std::int64_t d) { return d > dim ? d - 1 : d; });
  }
};

/// Returns the marks that either `a` or `b` has.
DimMarks operator|(const DimMarks& a, const DimMarks& b);

/// Returns the marks of `tensor`. A null or undefined tensor has none.
DimMarks dim_marks_of(const Tensor* tensor);
/// Replaces the marks of `tensor`.
void set_dim_marks(const Tensor& tensor, const DimMarks& marks);

/// Gives `result` the marks of those dimensions of `input` that are still in their place. `record`
/// does this for its first input, so only an op that moves or merges dimensions must do more.
void keep_dim_marks(const Tensor& result, const Tensor* input);
/// Gives `result`, which holds the elements of `input` in another shape, the marks of `input`.
void reshape_dim_marks(const Tensor& result, const Tensor& input);
/// Gives `result` the marks of `inputs`, which `op` has lined up at their last dimension. Throws if
/// that pairs chosen entries with noise. Nothing is paired along the dimensions in `unpaired`.
void join_dim_marks(const char* op, const Tensor& result, std::span<const Tensor* const> inputs,
                    DimSet unpaired = 0);

}  // namespace lockstep::detail
