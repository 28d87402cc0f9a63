#include "words.hpp"

#include <memory>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "../common/text.hpp"

namespace gpt {
namespace {

// GPT-2's pattern. White space is spelled out, because PCRE2's \s includes U+180E, which Unicode no
// longer counts as white space.
constexpr std::string_view kWordPattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\t-\r\x85\p{Z}\p{L}\p{N}]+)"
    R"(|[\t-\r\x85\p{Z}]+(?![^\t-\r\x85\p{Z}])|[\t-\r\x85\p{Z}]+)";

using Pattern = std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)>;
using Match = std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)>;

PCRE2_SPTR bytes_of(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

Pattern compile_word_pattern() {
  int error = 0;
  PCRE2_SIZE where = 0;
  Pattern pattern(pcre2_compile(bytes_of(kWordPattern), kWordPattern.size(),
                                PCRE2_UTF | PCRE2_ANCHORED, &error, &where, nullptr),
                  pcre2_code_free);
  if (!pattern) throw std::runtime_error(common::concat("PCRE2 refuses the pattern: ", error));
  return pattern;
}

}  // namespace

void for_each_word(std::string_view text, const std::function<void(std::string_view)>& visit) {
  static const Pattern pattern = compile_word_pattern();
  const Match match(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  while (!text.empty()) {
    // Without this option, every match would check all the rest of the text for bad UTF-8.
    const int result = pcre2_match(pattern.get(), bytes_of(text), text.size(), 0,
                                   PCRE2_NO_UTF_CHECK, match.get(), nullptr);
    if (result < 0) throw std::runtime_error(common::concat("PCRE2 cannot split a text: ", result));
    const std::size_t length = pcre2_get_ovector_pointer(match.get())[1];
    visit(text.substr(0, length));
    text.remove_prefix(length);
  }
}

}  // namespace gpt
