#include "text.hpp"

#include <algorithm>

#include <utf8proc.h>

namespace common {

Character first_character(std::string_view text) {
  utf8proc_int32_t code = -1;
  const utf8proc_ssize_t length = utf8proc_iterate(
      reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &code);
  return length > 0 ? Character{code, static_cast<std::size_t>(length)} : Character{-1, 1};
}

std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const Character next = first_character(text);
    shown += next.is_control() ? "?" : text.substr(0, next.length);
    text.remove_prefix(next.length);
  }
  return shown;
}

std::string in_quotes(std::string_view text) { return "'" + printable(text) + "'"; }

std::string excerpt(std::string_view text) {
  constexpr std::size_t kMaxBytes = 48;
  if (text.size() <= kMaxBytes) return in_quotes(text);
  std::size_t length = 0;
  for (std::size_t end = 0; end <= kMaxBytes; end += first_character(text.substr(end)).length)
    length = end;
  return in_quotes(std::string(text.substr(0, length)) + "...");
}

std::string joined(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (std::size_t i = 0; i < parts.size(); ++i)
    text.append(i > 0 ? separator : "").append(parts[i]);
  return text;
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

}  // namespace common
