#include <lockstep/data/image.hpp>

#include "harness.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer requires this name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  using namespace lockstep::data;
  const ReadImageOptions options{.mode = size % 2 == 0 ? ImageMode::RGB : ImageMode::Gray,
                                 .min_size = 8,
                                 .max_pixels = 1 << 20};
  return fuzz::try_input(
      bytes, size, [&](const std::string& path) { return read_image(path, options).contiguous(); });
}
