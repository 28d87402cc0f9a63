#pragma once

// Helpers that build messages, and that make a user's text safe to show in them.

#include <cstdint>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace common {

/// Writes the parts one after another, as a stream would print them.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  text.exceptions(std::ios::badbit);  // Otherwise a lack of memory would silently cut the text.
  (text << ... << parts);
  return text.str();
}

/// One character of UTF-8 text.
struct Character {
  std::int32_t code;   ///< Its code point, or -1 for a byte that is not valid UTF-8.
  std::size_t length;  ///< The number of bytes that it takes.

  bool is_control() const { return (code >= 0 && code < 0x20) || (code >= 0x7f && code < 0xa0); }
};
/// Decodes the first character of `text`, which must not be empty.
Character first_character(std::string_view text);

/// Replaces each control character with '?', so that the text stays on one line and cannot send
/// commands to a terminal.
std::string printable(std::string_view text);
/// The printable text between single quotes.
std::string in_quotes(std::string_view text);
/// Like `in_quotes`, but shortens a long text. Use it for text that comes from a data file.
std::string excerpt(std::string_view text);
/// The parts, with `separator` between them.
std::string joined(const std::vector<std::string>& parts, std::string_view separator);
/// Quotes at most `most` names and counts the rest, as in "'a', 'b' and 7 more".
std::string listed(const std::vector<std::string>& names, std::size_t most = 4);
/// A count with its noun, as in "1 row" or "2 rows".
std::string counted(std::int64_t count, const char* noun);

/// Throws an error that quotes the file's `path`, and goes on with the parts of `problem`.
template <class... Parts>
[[noreturn]] void refuse(const std::string& path, const Parts&... problem) {
  throw std::runtime_error(concat(in_quotes(path), ' ', problem...));
}

}  // namespace common
