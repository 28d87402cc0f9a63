#pragma once

// Judges the scale of an array's values, from up to a thousand evenly spaced samples.

#include <array>
#include <optional>
#include <string>

#include <lockstep/autograd/tensor.hpp>

namespace mlp {

/// Returns the range in which the largest absolute value of 98% of the samples lies, as the nearest
/// exponents of two. Samples of zeros do not count. Returns nothing if there are no others.
std::optional<std::array<int, 2>> magnitudes_of(const lockstep::Tensor& inputs);

/// Whether the inputs are bytes that reach towards 255, in pictures or in rows as long as pictures.
bool are_pixels(const lockstep::Tensor& inputs);

/// Throws if the median sample is over eight times larger or smaller than `magnitudes` allows.
void require_same_scale(const std::string& path, const lockstep::Tensor& inputs,
                        const std::optional<std::array<int, 2>>& magnitudes);

}  // namespace mlp
