#include "text.hpp"

#include <algorithm>

namespace mlp {

std::string printable(std::string_view text) {
  std::string shown;
  for (const unsigned char code : text) {
    const bool is_upper_control = code >= 0x80 && code < 0xa0 && shown.ends_with('\xc2');
    if (is_upper_control) shown.pop_back();
    shown += code < 0x20 || code == 0x7f || is_upper_control ? '?' : static_cast<char>(code);
  }
  return shown;
}

std::string in_quotes(std::string_view text) { return "'" + printable(text) + "'"; }

std::string excerpt(std::string_view text) {
  std::size_t length = 48;
  if (text.size() <= length) return in_quotes(text);
  while (length > 0 && (text[length] & 0xc0) == 0x80) --length;  // Not inside a character.
  return in_quotes(std::string(text.substr(0, length)) + "...");
}

std::string listed(const std::vector<std::string>& names, std::size_t most) {
  std::string text;
  for (std::size_t i = 0; i < std::min(most, names.size()); ++i) {
    text += (i > 0 ? ", " : "") + excerpt(names[i]);
  }
  return names.size() > most ? concat(text, " and ", names.size() - most, " more") : text;
}

std::string counted(std::int64_t count, const char* noun) {
  return concat(count, ' ', noun, count == 1 ? "" : "s");
}

}  // namespace mlp
