#pragma once

#include <string>
#include <string_view>

namespace gpt {

/// Throws, with the line, unless `text` is valid UTF-8. The error calls the text `name`.
void require_utf8(std::string_view text, const std::string& name);

/// Drops a byte-order mark, and replaces Windows' "\r\n" and the "\r" of old Macs with "\n".
std::string in_plain_form(std::string text);

/// Returns the text of a UTF-8 file, in plain form. Throws if the file cannot be read or is not
/// such a text.
std::string read_text(const std::string& path);

}  // namespace gpt
