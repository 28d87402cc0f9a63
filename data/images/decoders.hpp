#pragma once

// The decoders of image files. jpeg.cpp and png.cpp each call one C library. In a build without
// those, no_decoders.cpp takes their place.

#include <csetjmp>
#include <string>

#include <lockstep/core/array.hpp>
#include <lockstep/core/os/file.hpp>
#include <lockstep/data/image.hpp>

namespace lockstep::detail {

struct DecodedImage {
  /// Contiguous uint8 of shape [H, W, C]. The channels are grey, grey and alpha, RGB, or RGBA.
  Array pixels;
  std::string exif = {};  ///< The EXIF data from its TIFF header on, or nothing.
};

DecodedImage decode_jpeg(const os::InputFile& file, const data::ReadImageOptions& options);
DecodedImage decode_png(const os::InputFile& file, const data::ReadImageOptions& options);

/// Throws if the image is larger than the options allow.
void require_pixel_limit(const os::InputFile& file, std::int64_t height, std::int64_t width,
                         const data::ReadImageOptions& options);

/// Runs `calls`, and returns false if they ended in a `longjmp` to `on_error`, which is how both
/// libraries report an error. The jump skips destructors, so `calls` must create no object that has
/// one.
template <class Calls>
bool completes(std::jmp_buf& on_error, const Calls& calls) {
  if (setjmp(on_error) != 0) return false;
  calls();
  return true;
}

}  // namespace lockstep::detail
