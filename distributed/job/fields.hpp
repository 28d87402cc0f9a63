#pragma once

// The encoding of the messages that hosts send each other about their job. A message is a list of
// fields. Each is a length of four bytes, little-endian, followed by that many bytes. A number is
// written as decimal text.

#include <cstdint>
#include <string>
#include <string_view>

namespace lockstep::detail {

class FieldWriter {
 public:
  FieldWriter& add(std::string_view text);
  FieldWriter& add(std::int64_t number) { return add(std::to_string(number)); }

  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

/// Reads the fields of a message in order. It trusts nothing: each method throws an `Error` if the
/// next field is missing or is not as asked for.
class FieldReader {
 public:
  static constexpr std::size_t kLengthBytes = 4;
  /// Returns the length of the field that `bytes` start with. They must hold that length.
  static std::size_t length_at(std::string_view bytes);

  /// `bytes` must outlive this object.
  explicit FieldReader(std::string_view bytes) : rest_(bytes) {}

  std::string text();
  template <class T>
  T number(T least, T most) {
    return static_cast<T>(number_between(least, most));
  }

 private:
  std::int64_t number_between(std::int64_t least, std::int64_t most);

  std::string_view rest_;
};

}  // namespace lockstep::detail
