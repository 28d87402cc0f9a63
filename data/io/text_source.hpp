#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <lockstep/data/io/byte_source.hpp>

namespace lockstep::detail {

class Converter;

/// A text file's content in blocks. It drops a byte-order mark, and turns UTF-16 into UTF-8.
/// `file` must outlive it.
class TextSource {
 public:
  explicit TextSource(const os::InputFile& file);
  ~TextSource();

  /// The next block, which is empty only at the end.
  std::string read();
  /// Whether the text ended early, at bytes that are not UTF-16.
  bool is_damaged() const { return damaged_; }

  /// UTF-8 and Windows-1252 look alike until a file's first accent, which may be anywhere, so they
  /// are told apart piece by piece. Empty if `piece` is neither.
  std::optional<std::string> to_utf8(std::string_view piece);

 private:
  bool read_bytes();

  std::unique_ptr<ByteSource> content_;
  std::string bytes_;  ///< Read, and not yet returned.
  bool damaged_ = false;
  std::unique_ptr<Converter> from_utf16_, from_utf8_, from_windows_;
};

}  // namespace lockstep::detail
