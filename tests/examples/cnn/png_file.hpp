#pragma once

#include <png.h>

#include "support/support.hpp"

namespace test {

/// Returns the contents of a PNG file of a uint8 picture of shape [3, H, W].
inline std::string png_bytes(const lockstep::Tensor& picture) {
  const auto pixels = picture.permute({1, 2, 0}).to_vector<std::uint8_t>();
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  image.height = picture.size(1);
  image.width = picture.size(2);
  image.format = PNG_FORMAT_RGB;
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string bytes(size, '\0');
  REQUIRE(png_image_write_to_memory(&image, bytes.data(), &size, 0, pixels.data(), 0, nullptr));
  return bytes.substr(0, size);
}

}  // namespace test
