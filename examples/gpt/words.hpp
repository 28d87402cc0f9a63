#pragma once

#include <functional>
#include <string_view>

namespace gpt {

/// Splits valid UTF-8 as GPT-2 does before it merges bytes, and calls `visit` with each piece. A
/// piece is a run of letters, of digits or of other signs, with any one space before it; a run of
/// white space; or an English ending such as 's. Throws in a build without PCRE2.
void for_each_word(std::string_view text, const std::function<void(std::string_view)>& visit);

}  // namespace gpt
