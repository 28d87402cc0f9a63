#pragma once

// Images have the shape [N, C, H, W], but convolution libraries are fastest when the memory is in
// the order N, H, W, C, so that the channels of a pixel lie side by side. That order is called
// channels-last.

#include <lockstep/core/array.hpp>

namespace lockstep::detail {

/// Whether `images` has four dimensions, and lies in memory channels-last with no gaps.
bool is_channels_last(const Array& images);
/// Allocates uninitialised images of the shape [N, C, H, W], in channels-last order.
Array empty_channels_last(const Shape& shape, DType dtype, Device device);
/// Returns `images` if they are channels-last, and a channels-last copy otherwise.
Array to_channels_last(const Array& images);

}  // namespace lockstep::detail
