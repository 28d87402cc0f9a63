#pragma once

// Judges from the first block of a text file how its cells are written.

#include <string_view>

#include <lockstep/core/os/file.hpp>

namespace lockstep::detail {

inline bool is_line_end(int letter) { return letter == '\n' || letter == '\r'; }

/// Returns the delimiter that splits most of the first rows of `text` evenly. A space stands for
/// runs of spaces and tabs.
char detect_delimiter(std::string_view text);

/// Throws if `text`, the start of `file`, is in a format that could be mistaken for CSV. The error
/// names the format and the way to convert it.
void refuse_other_text_formats(const os::InputFile& file, std::string_view text);

}  // namespace lockstep::detail
