#pragma once

// A tokenizer in the files that Hugging Face's libraries read and write.

#include <string>

#include "tokenizer.hpp"

namespace gpt {

/// Reads tokenizer.json, or else vocab.json and merges.txt, from `folder`. Throws if they are
/// missing or damaged, or describe a kind of tokenizer that `Tokenizer` would not reproduce.
Tokenizer load_tokenizer(const std::string& folder);

/// Writes tokenizer.json and tokenizer_config.json to `folder`, which must exist.
void save_tokenizer(const std::string& folder, const Tokenizer& tokenizer);

}  // namespace gpt
