#pragma once

#include <cstdint>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace mlp {

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

/// A user's text with '?' for control characters: it stays on one line, and cannot drive a
/// terminal.
std::string printable(std::string_view text);
std::string in_quotes(std::string_view text);
/// For a cell or a name, which may be very long.
std::string excerpt(std::string_view text);
/// "'a', 'b' and 7 more".
std::string listed(const std::vector<std::string>& names, std::size_t most = 4);
/// "1 row", "2 rows".
std::string counted(std::int64_t count, const char* noun);

template <class... Parts>
[[noreturn]] void refuse(const std::string& path, const Parts&... problem) {
  throw std::runtime_error(concat(in_quotes(path), ' ', problem...));
}

}  // namespace mlp
