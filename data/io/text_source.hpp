#pragma once

#include <memory>
#include <string>

#include <iconv.h>

#include <lockstep/data/io/byte_source.hpp>

namespace lockstep::detail {

/// Reads a text file in blocks, and converts it to UTF-8 with iconv. It drops a leading byte-order
/// mark.
class TextSource : NonCopyable {
 public:
  /// Throws if iconv does not know `encoding`, or if the file is a workbook or Parquet. `file` must
  /// outlive the source.
  TextSource(const os::InputFile& file, const std::string& encoding);
  ~TextSource() { iconv_close(converter_); }

  /// Returns the next block of text, or an empty one when no valid text is left.
  std::string read();
  /// True if the text ends at bytes that are invalid in the encoding. `read` still returns all the
  /// text before them, so the caller can count lines and say where they are.
  bool found_invalid_bytes() const { return found_invalid_bytes_; }

 private:
  void fill_buffer();
  std::string convert_buffer();

  std::unique_ptr<ByteSource> content_;
  iconv_t converter_;
  bool is_utf8_;
  std::string buffer_;  ///< Bytes that have been read but not yet converted.
  bool at_start_ = true;
  bool at_end_ = false;
  bool found_invalid_bytes_ = false;
};

}  // namespace lockstep::detail
