// Takes the place of words.cpp in a build without PCRE2.

#include <stdexcept>

#include "words.hpp"

namespace gpt {

void for_each_word(std::string_view /*text*/,
                   const std::function<void(std::string_view)>& /*visit*/) {
  throw std::runtime_error(
      "GPT-2's tokenizer needs PCRE2, which this build lacks; install libpcre2-dev or run ./run "
      "setup, and build again");
}

}  // namespace gpt
