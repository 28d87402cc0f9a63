#pragma once

#include <string>
#include <string_view>

namespace gpt {

/// Throws, with the line, unless `text` is valid UTF-8. The error calls the text `name`.
void require_utf8(std::string_view text, const std::string& name);

/// Returns the text of a UTF-8 file, without a byte-order mark and with "\n" at the end of each
/// line, whichever system saved it. Throws if the file cannot be read or is not such a text.
std::string read_text(const std::string& path);

}  // namespace gpt
