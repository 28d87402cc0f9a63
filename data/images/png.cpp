// Decodes PNG files with libpng.

#include <algorithm>
#include <new>
#include <vector>

#include <png.h>

#include <lockstep/core/message.hpp>
#include <lockstep/data/images/decoders.hpp>

namespace lockstep::detail {
namespace {

/// libpng clears whole rows before it reads any pixel, so a tiny file could cost gigabytes.
constexpr std::int64_t kMaxPngWidth = 1'000'000;

/// Owns libpng's state, feeds it the file, and turns its errors into exceptions.
class PngDecoder : NonCopyable {
 public:
  explicit PngDecoder(const os::InputFile& file) : file_(file), bytes_(file.size()) {
    file.read(0, std::as_writable_bytes(std::span(bytes_)));
    // libpng's warnings are about chunks that do not affect the pixels.
    png = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, stop,
                                 [](png_structp, png_const_charp) {});
    info = png_create_info_struct(png);
    if (info == nullptr) {
      png_destroy_read_struct(&png, nullptr, nullptr);
      throw std::bad_alloc();
    }
    png_set_read_fn(png, this, read);
  }
  ~PngDecoder() { png_destroy_read_struct(&png, &info, nullptr); }

  template <class Calls>
  void run(const Calls& calls) {
    if (!completes(on_error_, calls)) file_.refuse("is a damaged PNG file: " + problem_);
  }

  png_structp png = nullptr;
  png_infop info = nullptr;

 private:
  static void stop(png_structp state, png_const_charp problem) {
    auto& decoder = *static_cast<PngDecoder*>(png_get_error_ptr(state));
    decoder.problem_ = problem;
    std::longjmp(decoder.on_error_, 1);
  }
  static void read(png_structp state, png_bytep out, std::size_t count) {
    auto& decoder = *static_cast<PngDecoder*>(png_get_io_ptr(state));
    const std::size_t left = decoder.bytes_.size() - decoder.position_;
    if (count > left) png_error(state, "it is truncated");
    std::copy_n(decoder.bytes_.data() + decoder.position_, count, out);
    decoder.position_ += count;
    // libpng would allocate as much memory as a chunk's header claims.
    if ((png_get_io_state(state) & PNG_IO_CHUNK_HDR) != 0 && png_get_uint_32(out) > left)
      png_error(state, "it is truncated");
  }

  const os::InputFile& file_;
  std::vector<png_byte> bytes_;
  std::size_t position_ = 0;
  std::string problem_;
  std::jmp_buf on_error_ = {};
};

}  // namespace

DecodedImage decode_png(const os::InputFile& file, const data::ReadImageOptions& options) {
  PngDecoder decoder(file);
  png_structp png = decoder.png;
  png_infop info = decoder.info;
  decoder.run([&] {
    // The limits are checked below, with clearer messages than libpng's.
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    // Skip every chunk that the pixels do not depend on, except for the EXIF data.
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT,
                                reinterpret_cast<png_const_bytep>("eXIf"), 1);
    png_read_info(png, info);
  });
  const std::int64_t height = png_get_image_height(png, info);
  const std::int64_t width = png_get_image_width(png, info);
  require_pixel_limit(file, height, width, options);
  if (width > kMaxPngWidth)
    file.refuse(message("has rows of {} pixels; the limit is {}", width, kMaxPngWidth));

  int passes = 1;
  decoder.run([&] {
    png_set_expand(png);  // This covers palettes, greys of under 8 bits and transparent colours.
    png_set_strip_16(png);
    passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
  });
  DecodedImage image{Array::empty({height, width, png_get_channels(png, info)}, DType::UInt8)};
  auto* const first_row = image.pixels.data<png_byte>();
  decoder.run([&] {
    for (std::int64_t i = 0; i < passes * height; ++i)
      png_read_row(png, first_row + i % height * image.pixels.strides()[0], nullptr);
    png_read_end(png, info);
  });

  png_uint_32 exif_bytes = 0;
  if (png_bytep exif = nullptr; png_get_eXIf_1(png, info, &exif_bytes, &exif) != 0)
    image.exif.assign(reinterpret_cast<const char*>(exif), exif_bytes);
  return image;
}

}  // namespace lockstep::detail
