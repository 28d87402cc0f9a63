#pragma once

/// \file
/// Reads PNG and JPEG files.

#include <cstdint>
#include <filesystem>
#include <optional>

#include <lockstep/autograd/tensor.hpp>

namespace lockstep::data {

/// The channels that an image is converted to, whichever ones its file has.
enum class ImageMode : std::uint8_t {
  RGB,  ///< Red, green and blue.
  Gray  ///< One channel, with Pillow's weights for the three colours.
};

/// The options of `read_image`.
struct ReadImageOptions {
  ImageMode mode = ImageMode::RGB;  ///< The channels of the result.
  /// Turn the image upright, as its EXIF data says and as a viewer shows it.
  bool apply_exif_orientation = true;
  /// The grey level that shows through transparent pixels. If it is `std::nullopt`, they get
  /// whatever colour the file stores for them, as in torchvision.
  std::optional<std::uint8_t> background = 255;
  /// Let a JPEG image be shrunk by 2, 4 or 8 while it is decoded, as long as both its sides keep
  /// this many pixels. That is much faster for a photo that will be resized anyway.
  std::optional<std::int64_t> min_size = {};
  /// An image with more pixels than this is refused before any memory is allocated for it.
  std::int64_t max_pixels = 250'000'000;
};

/// Reads a PNG or JPEG file, whatever its name, as a uint8 CPU tensor of shape [C, H, W] with
/// channels-last strides. Of a 16-bit value it keeps the high byte. Throws an `Error` that names
/// the file if it has another format, is damaged or is too large, or if Lockstep was built without
/// libjpeg and libpng.
Tensor read_image(const std::filesystem::path& path, const ReadImageOptions& options = {});

}  // namespace lockstep::data
