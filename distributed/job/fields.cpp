#include <charconv>

#include <lockstep/core/message.hpp>
#include <lockstep/distributed/job/fields.hpp>

namespace lockstep::detail {

FieldWriter& FieldWriter::add(std::string_view text) {
  for (std::size_t i = 0; i < FieldReader::kLengthBytes; ++i)
    bytes_ += static_cast<char>(text.size() >> 8 * i);
  bytes_ += text;
  return *this;
}

std::size_t FieldReader::length_at(std::string_view bytes) {
  std::size_t length = 0;
  for (std::size_t i = 0; i < kLengthBytes; ++i)
    length |= std::size_t{static_cast<unsigned char>(bytes[i])} << 8 * i;
  return length;
}

std::string FieldReader::text() {
  if (rest_.size() < kLengthBytes || length_at(rest_) > rest_.size() - kLengthBytes)
    fail("[dist::run] a message from another host is cut short");
  const std::string_view field = rest_.substr(kLengthBytes, length_at(rest_));
  rest_.remove_prefix(kLengthBytes + field.size());
  return std::string(field);
}

std::int64_t FieldReader::number_between(std::int64_t least, std::int64_t most) {
  const std::string field = text();
  std::int64_t value = 0;
  const char* end = field.data() + field.size();
  const auto [stop, error] = std::from_chars(field.data(), end, value);
  if (error != std::errc{} || stop != end || value < least || value > most)
    fail("[dist::run] a message from another host lacks a number from {} to {}", least, most);
  return value;
}

}  // namespace lockstep::detail
