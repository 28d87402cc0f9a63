// Decodes JPEG files with libjpeg.

#include <algorithm>
#include <array>
#include <cstdio>
#include <string_view>
#include <vector>

#include <jpeglib.h>
// This header needs the one above.
#include <jerror.h>

#include <lockstep/core/message.hpp>
#include <lockstep/data/images/decoders.hpp>

namespace lockstep::detail {
namespace {

/// Each scan of a progressive file is a pass over the whole image. Real files have about ten.
constexpr int kMaxJpegScans = 500;
constexpr int kExifMarker = JPEG_APP0 + 1;

/// Owns libjpeg's state, and turns its errors into exceptions.
class JpegDecoder : NonCopyable {
 public:
  explicit JpegDecoder(const os::InputFile& file) : file_(file) {
    info.err = jpeg_std_error(&errors_);
    info.client_data = this;
    errors_.error_exit = stop;
    errors_.emit_message = stop_if_pixels_are_lost;
    progress_.progress_monitor = limit_scans;
    run([&] { jpeg_create_decompress(&info); });
    info.progress = &progress_;
  }
  ~JpegDecoder() { jpeg_destroy_decompress(&info); }

  template <class Calls>
  void run(const Calls& calls) {
    if (completes(on_error_, calls)) return;
    if (info.input_scan_number > kMaxJpegScans)
      file_.refuse(message("has more than {} scans, which is the limit", kMaxJpegScans));
    if (errors_.msg_code == JWRN_JPEG_EOF) file_.refuse("is truncated: its JPEG data ends early");
    std::array<char, JMSG_LENGTH_MAX> text{};
    errors_.format_message(reinterpret_cast<j_common_ptr>(&info), text.data());
    file_.refuse(message("is damaged, or is a kind of JPEG that cannot be read: {}", text.data()));
  }

  jpeg_decompress_struct info = {};

 private:
  static JpegDecoder& of(j_common_ptr common) {
    return *static_cast<JpegDecoder*>(common->client_data);
  }
  static void stop(j_common_ptr common) { std::longjmp(of(common).on_error_, 1); }
  /// libjpeg only warns of damaged data, and makes up the pixels. The warnings that are let through
  /// are about quirks that many cameras have.
  static void stop_if_pixels_are_lost(j_common_ptr common, int level) {
    const int code = common->err->msg_code;
    const bool is_quirk = code == JWRN_EXTRANEOUS_DATA || code == JWRN_NOT_SEQUENTIAL ||
                          code == JWRN_JFIF_MAJOR || code == JWRN_ADOBE_XFORM;
    if (level < 0 && !is_quirk) stop(common);
  }
  static void limit_scans(j_common_ptr common) {
    if (of(common).info.input_scan_number > kMaxJpegScans) stop(common);
  }

  const os::InputFile& file_;
  jpeg_error_mgr errors_ = {};
  jpeg_progress_mgr progress_ = {};
  std::jmp_buf on_error_ = {};
};

std::string exif_of(const jpeg_decompress_struct& info) {
  constexpr std::string_view kPrefix("Exif\0\0", 6);
  for (const auto* marker = info.marker_list; marker != nullptr; marker = marker->next) {
    const std::string_view bytes(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (bytes.starts_with(kPrefix)) return std::string(bytes.substr(kPrefix.size()));
  }
  return "";
}

/// A JPEG file stores its inks inverted, so that 255 means none.
Array cmyk_to_rgb(const Array& cmyk) {
  Array rgb = Array::empty({cmyk.size(0), cmyk.size(1), 3}, DType::UInt8);
  const auto* in = cmyk.data<std::uint8_t>();
  auto* out = rgb.data<std::uint8_t>();
  for (std::int64_t left = cmyk.size(0) * cmyk.size(1); left > 0; --left, in += 4) {
    for (int channel = 0; channel < 3; ++channel) *out++ = (in[channel] * in[3] + 127) / 255;
  }
  return rgb;
}

}  // namespace

DecodedImage decode_jpeg(const os::InputFile& file, const data::ReadImageOptions& options) {
  std::vector<unsigned char> bytes(file.size());
  file.read(0, std::as_writable_bytes(std::span(bytes)));
  JpegDecoder decoder(file);
  jpeg_decompress_struct& info = decoder.info;
  decoder.run([&] {
    jpeg_mem_src(&info, bytes.data(), bytes.size());
    jpeg_save_markers(&info, kExifMarker, 0xffff);
    jpeg_read_header(&info, TRUE);
  });
  require_pixel_limit(file, info.image_height, info.image_width, options);
  if (info.out_color_space == JCS_UNKNOWN)
    file.refuse("has colours that are not grey, RGB or CMYK");

  const std::int64_t shorter = std::min(info.image_height, info.image_width);
  for (const int factor : {2, 4, 8}) {
    if (!options.min_size || shorter / factor < *options.min_size) break;
    info.scale_num = 1;
    info.scale_denom = factor;
  }
  decoder.run([&] { jpeg_start_decompress(&info); });

  const Array pixels =
      Array::empty({info.output_height, info.output_width, info.output_components}, DType::UInt8);
  auto* const first_row = pixels.data<JSAMPLE>();
  decoder.run([&] {
    while (info.output_scanline < info.output_height) {
      JSAMPROW row = first_row + info.output_scanline * pixels.strides()[0];
      jpeg_read_scanlines(&info, &row, 1);
    }
  });
  return {info.out_color_space == JCS_CMYK ? cmyk_to_rgb(pixels) : pixels, exif_of(info)};
}

}  // namespace lockstep::detail
