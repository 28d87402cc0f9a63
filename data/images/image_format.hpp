#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include <lockstep/core/os/file.hpp>

namespace lockstep::detail {

/// Names a file's image format, such as "PNG", by its first bytes. Returns "" if it is none that
/// is common.
inline std::string_view image_format(const os::InputFile& file) {
  constexpr std::int64_t kBytes = 12;
  std::string start(kBytes, ' ');
  file.read(0, std::as_writable_bytes(std::span(start).first(std::min(file.size(), kBytes))));
  if (start.starts_with("\xff\xd8\xff")) return "JPEG";
  if (start.starts_with("\x89PNG")) return "PNG";
  if (start.starts_with("GIF8")) return "GIF";
  if (start.starts_with("RIFF") && start.ends_with("WEBP")) return "WebP";
  if (start.ends_with("ftypheic") || start.ends_with("ftypmif1")) return "HEIC";
  if (start.ends_with("ftypavif")) return "AVIF";
  if (start.starts_with("BM") && start[6] == '\0') return "BMP";
  if (start.starts_with("II*") || (start.starts_with("MM") && start[3] == '*')) return "TIFF";
  return "";
}

}  // namespace lockstep::detail
