#pragma once

// Lets the file readers read plain files, gzipped files and zip members in the same way.

#include <cstddef>
#include <memory>
#include <span>

#include <lockstep/core/os/file.hpp>

namespace lockstep::detail {

/// A stream of bytes that is read from start to end, and decompressed on the way if need be.
class ByteSource {
 public:
  virtual ~ByteSource() = default;

  /// Fills `out` and returns the number of bytes written. That is less than the size of `out` only
  /// at the end of the stream.
  virtual std::size_t read(std::span<std::byte> out) = 0;
  /// Returns an upper bound on the stream's whole length. A reader checks a header's sizes against
  /// it before it allocates memory.
  virtual std::int64_t size_limit() const = 0;
};

/// Names what is being read in error messages: a whole file, or one member of an archive.
struct FileOrMember {
  const os::InputFile& file;
  std::string member = {};  ///< The member's name, or empty for a whole file.

  /// Throws as `InputFile::refuse` does, and also names the member.
  [[noreturn]] void refuse(const std::string& problem) const;
};

/// Opens a plain or gzipped file. Gzip is recognised by the file's first bytes, not by its name.
/// `file` must outlive the source.
std::unique_ptr<ByteSource> open_content(const os::InputFile& file);

/// Returns the most bytes that `packed_bytes` of deflate data can unpack to.
std::int64_t max_inflated_size(std::int64_t packed_bytes);

/// Throws if `file` is a decompression bomb, which means that its unpacked size of `bytes` is out
/// of all proportion to its size on the disk.
void require_modest_expansion(const os::InputFile& file, std::int64_t bytes);

}  // namespace lockstep::detail
