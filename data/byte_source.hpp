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

/// Tells gzip by its first bytes, not by its name. `file` must outlive the source.
std::unique_ptr<ByteSource> open_content(const os::InputFile& file);

/// Defined by gzip_zlib.cpp or gzip_no_zlib.cpp, whichever the build chose.
std::unique_ptr<ByteSource> open_gzip(const os::InputFile& file);

}  // namespace lockstep::detail
