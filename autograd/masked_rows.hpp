#pragma once

// Refuses dropout and noise on the result of `x[mask]`, if `x` is a part of a batch. One rank would
// number the chosen entries through the whole batch. A part cannot do so, because it does not know
// how many the mask has chosen in the other parts.
//
// The exception is a mask that chooses equally many entries of every sample. A part sees only its
// own samples, so the parts compare that number.

#include <optional>

#include <lockstep/autograd/dim_marks.hpp>

namespace lockstep::detail {

/// Marks `result`, which is `x[mask]`. `flags` are the mask's elements.
void note_masked_rows(const Tensor& result, const Tensor& x, const Tensor& mask,
                      std::span<const std::uint8_t> flags);
/// Returns the marks that are left of those of `x`, when `index` picks `count` of its slices along
/// `dim`. Chosen entries stay marked, unless the index puts them back into the batch's rows.
DimMarks marks_after_index(const Tensor& x, std::int64_t dim, const Tensor& index,
                           std::int64_t count);
/// Marks a tensor that has just been filled with random numbers.
void note_noise(const Tensor& noise, std::optional<bool> per_sample);

/// Throws if `input` holds such entries. `op` is about to apply dropout.
void require_unmasked_rows(const char* op, const Tensor& input);
/// Throws if `op` pairs such entries with noise. `paired` has the marks of all its operands.
void require_noise_apart(const char* op, const DimMarks& paired);
/// Throws if a random tensor of this `shape` is noise for such entries, though no op may ever pair
/// them. Its size may equal their number by chance. So it counts as their noise only once it has
/// changed along with that number.
void require_unmasked_noise(const char* op, const Shape& shape);

}  // namespace lockstep::detail
