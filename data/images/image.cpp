// `read_image` chooses a decoder, converts the channels and turns the image upright.

#include <algorithm>
#include <array>
#include <string_view>

#include <lockstep/autograd/graph.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/data/images/decoders.hpp>
#include <lockstep/data/images/image_format.hpp>

namespace lockstep {
namespace detail {
namespace {

/// Returns the orientation in EXIF data, from 1 to 8. As in a viewer, data that is damaged counts
/// as 1, which is upright.
int exif_orientation(std::string_view exif) {
  const bool is_big_endian = exif.starts_with("MM");
  const auto number_at = [&](std::size_t offset, std::size_t bytes) {
    std::size_t value = 0;
    for (std::size_t i = 0; i < bytes && offset + bytes <= exif.size(); ++i)
      value = value << 8 | std::uint8_t(exif[offset + (is_big_endian ? i : bytes - 1 - i)]);
    return value;
  };
  // The header points to a count of entries. Each entry is a tag, a type, a length and a value.
  constexpr std::size_t kOrientationTag = 0x112, kEntryBytes = 12;
  const std::size_t directory = number_at(4, 4);
  for (std::size_t i = 0; i < number_at(directory, 2); ++i) {
    const std::size_t entry = directory + 2 + i * kEntryBytes;
    if (number_at(entry, 2) != kOrientationTag) continue;
    const bool is_long = number_at(entry + 2, 2) == 4;
    const std::size_t value = number_at(entry + 8, is_long ? 4 : 2);
    return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
  }
  return 1;
}

/// Mirrors and turns [H, W, C] pixels as an EXIF orientation says.
template <int kChannels>
Array turn_upright(const Array& stored, int orientation) {
  const bool is_transposed = orientation >= 5;
  const std::int64_t height = stored.size(is_transposed ? 1 : 0);
  const std::int64_t width = stored.size(is_transposed ? 0 : 1);
  // Find the stored pixel of the top left corner, and the steps down and to the right from there.
  const auto* corner = stored.data<std::uint8_t>();
  std::int64_t down = stored.strides()[is_transposed ? 1 : 0];
  std::int64_t right = stored.strides()[is_transposed ? 0 : 1];
  if (orientation == 3 || orientation == 4 || orientation == 7 || orientation == 8) {
    corner += (height - 1) * down;
    down = -down;
  }
  if (orientation == 2 || orientation == 3 || orientation == 6 || orientation == 7) {
    corner += (width - 1) * right;
    right = -right;
  }

  Array upright = Array::empty({height, width, kChannels}, DType::UInt8);
  auto* const out = upright.data<std::uint8_t>();
  // A transposition stays in the cache if it fills a narrow band of columns at a time.
  const std::int64_t band = is_transposed ? 64 : width;
  for (std::int64_t left = 0; left < width; left += band) {
    const std::int64_t end = std::min(left + band, width);
    for (std::int64_t y = 0; y < height; ++y) {
      for (std::int64_t x = left; x < end; ++x) {
        for (int c = 0; c < kChannels; ++c)
          out[(y * width + x) * kChannels + c] = corner[y * down + x * right + c];
      }
    }
  }
  return upright;
}

/// Converts a decoder's pixels to the channels that the options ask for.
Array convert_channels(const Array& stored, const data::ReadImageOptions& options) {
  const std::int64_t channels = stored.size(2);
  const std::int64_t wanted = options.mode == data::ImageMode::RGB ? 3 : 1;
  if (channels == wanted) return stored;
  const bool has_colour = channels >= 3;
  const bool blends = channels % 2 == 0 && options.background;
  const int background = options.background.value_or(0);

  Array converted = Array::empty({stored.size(0), stored.size(1), wanted}, DType::UInt8);
  const auto* in = stored.data<std::uint8_t>();
  auto* out = converted.data<std::uint8_t>();
  for (std::int64_t left = stored.size(0) * stored.size(1); left > 0; --left, in += channels) {
    const int alpha = blends ? in[channels - 1] : 255;
    std::array<int, 3> rgb{};
    for (int c = 0; c < 3; ++c)
      rgb[c] = (in[has_colour ? c : 0] * alpha + background * (255 - alpha) + 127) / 255;
    if (wanted == 3) {
      for (const int value : rgb) *out++ = value;
    } else {
      // These are the luma weights of ITU-R BT.601, in units of 2^-16.
      *out++ = (19595 * rgb[0] + 38470 * rgb[1] + 7471 * rgb[2] + 32768) >> 16;
    }
  }
  return converted;
}

DecodedImage decode_image(const os::InputFile& file, const data::ReadImageOptions& options) {
  const std::string_view format = image_format(file);
  if (format == "JPEG") return decode_jpeg(file, options);
  if (format == "PNG") return decode_png(file, options);
  if (!format.empty())
    file.refuse(message("is in the {} format; convert it to PNG or JPEG", format));
  file.refuse(file.size() == 0 ? "is empty" : "is not a PNG or JPEG file");
}

}  // namespace

void require_pixel_limit(const os::InputFile& file, std::int64_t height, std::int64_t width,
                         const data::ReadImageOptions& options) {
  if (height * width <= options.max_pixels) return;
  file.refuse(message("has {} rows of {} pixels; the limit, max_pixels, is {} in all", height,
                      width, options.max_pixels));
}

}  // namespace detail

Tensor data::read_image(const std::filesystem::path& path, const ReadImageOptions& options) {
  using namespace detail;
  DecodedImage image = decode_image(os::InputFile("read_image", path), options);
  Array& pixels = image.pixels;
  pixels = convert_channels(pixels, options);
  if (const int turn = options.apply_exif_orientation ? exif_orientation(image.exif) : 1; turn != 1)
    pixels = pixels.size(2) == 3 ? turn_upright<3>(pixels, turn) : turn_upright<1>(pixels, turn);
  return wrap(pixels.permute({2, 0, 1}));
}

}  // namespace lockstep
