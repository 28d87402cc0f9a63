#pragma once

// Reads zip archives through libzip, and adds the checks against hostile files that libzip lacks.

#include <exception>
#include <vector>

#include <zip.h>

#include <lockstep/data/io/byte_source.hpp>

namespace lockstep::detail {

class ZipArchive : NonCopyable {
 public:
  struct Member {
    FileOrMember input;
    zip_uint64_t index;
    std::int64_t size;        ///< The unpacked size that the archive's directory claims.
    std::int64_t size_limit;  ///< The same, but no more than the packed bytes can unpack to.
  };

  /// Reads the directory. Throws if a member is encrypted, lies outside the file or overlaps
  /// another, or if the members together are a decompression bomb. `file` must outlive the archive.
  explicit ZipArchive(const os::InputFile& file);

  /// The members in the directory's order, without folders.
  const std::vector<Member>& members() const { return members_; }
  /// Opens a member. Reading it to the end verifies its size and its checksum.
  std::unique_ptr<ByteSource> open(const Member& member);

 private:
  class MemberSource;
  /// The range of the file that a member's header and packed bytes occupy.
  struct Extent {
    std::int64_t begin;
    std::int64_t end;
  };

  zip_int64_t answer_libzip(void* data, zip_uint64_t length, zip_source_cmd_t command);
  void open_directory();
  Extent locate(const Member& member, std::int64_t packed_size);
  [[noreturn]] void refuse(const FileOrMember& input, zip_error_t* error) const;

  const os::InputFile& file_;
  std::int64_t position_ = 0;     ///< Where libzip's next read starts.
  std::int64_t lowest_read_ = 0;  ///< The lowest offset that libzip has read since `locate` began.
  std::int64_t directory_bytes_read_ = 0;
  /// An exception must not pass through libzip's C code, so it waits here for `refuse` to throw it.
  std::exception_ptr read_failure_;
  std::unique_ptr<zip_t, decltype(&zip_discard)> archive_{nullptr, zip_discard};
  std::vector<Member> members_;
};

}  // namespace lockstep::detail
