#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include <lockstep/core/os/file.hpp>

namespace lockstep::detail {

/// A file's content from start to end, whether or not it is compressed.
class ByteSource {
 public:
  virtual ~ByteSource() = default;

  /// Returns how many bytes it wrote, which is fewer than fit only at the end.
  virtual std::size_t read(std::span<std::byte> out) = 0;
  /// The content cannot be longer than this, so a header that claims more is lying.
  virtual std::int64_t size_limit() const = 0;
};

/// A whole file, or the bytes of one member of an archive.
struct FilePart {
  const os::InputFile& file;
  std::int64_t begin = 0;
  std::int64_t end = file.size();
  std::string member = {};  ///< Empty for a whole file.

  /// As `InputFile::refuse`, and names the member too.
  [[noreturn]] void refuse(const std::string& problem) const;
};

/// Tells gzip by its first bytes, not by its name. `file` must outlive the source.
std::unique_ptr<ByteSource> open_content(const os::InputFile& file);
std::unique_ptr<ByteSource> open_plain(const FilePart& part);

/// Refuses a decompression bomb: a file that would unpack to `bytes`, out of all proportion to
/// its size.
void require_modest_expansion(const os::InputFile& file, std::int64_t bytes);

// Defined by gzip_zlib.cpp or gzip_no_zlib.cpp, whichever the build chose.

std::unique_ptr<ByteSource> open_gzip(const os::InputFile& file);
/// Deflate with no wrapper, as zip archives hold it.
std::unique_ptr<ByteSource> open_deflate(const FilePart& part);
/// Continues zip's checksum, which starts at 0.
std::uint32_t update_crc32(std::uint32_t crc, std::span<const std::byte> bytes);

}  // namespace lockstep::detail
