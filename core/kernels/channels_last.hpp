#pragma once

// Images have the shape [N, C, H, W], but convolution libraries are fastest when the memory is in
// the order N, H, W, C, so that the channels of a pixel lie side by side. That order is called
// channels-last.
//
// Elementwise ops keep that order for images that an op such as a convolution has returned, so a
// network never converts between its layers. All their other results are contiguous. That includes
// pictures which a program has permuted from NHWC itself, so it can call `view` on those results.

#include <initializer_list>

#include <lockstep/core/array.hpp>

namespace lockstep::detail {

/// Whether `images` has four dimensions, and lies in memory channels-last with no gaps.
bool is_channels_last(const Array& images);
/// Allocates uninitialised images of the shape [N, C, H, W], in channels-last order.
Array empty_channels_last(const Shape& shape, DType dtype, Device device);
/// Returns `images` if they are channels-last, and a channels-last copy otherwise.
Array to_channels_last(const Array& images);

/// Whether `images` come from `empty_channels_last`, still have that order, and are not also
/// contiguous. Elementwise ops keep the order of such images.
bool keeps_channels_last(const Array& images);
/// Allocates the result of an elementwise op. It is channels-last if an operand of the same shape
/// keeps that order, and contiguous otherwise. An operand may be undefined.
Array empty_result(const Shape& shape, DType dtype, Device device,
                   std::initializer_list<const Array*> operands);

}  // namespace lockstep::detail
