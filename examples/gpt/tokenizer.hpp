#pragma once

// Turns text into tokens, by characters or by GPT-2's byte-pair encoding (BPE).

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace gpt {

using Tokens = std::vector<std::int64_t>;

/// All that defines a tokenizer.
struct Vocabulary {
  /// Says that two neighbouring tokens may be replaced by a longer one.
  struct Merge {
    std::int64_t left, right, result;
  };

  std::vector<std::string> texts;  ///< The bytes that each token stands for.
  /// If false, each character is one token. If true, each word starts as one token for each of its
  /// bytes, and these are then merged.
  bool is_byte_level = false;
  std::vector<Merge> merges = {};  ///< An earlier merge is applied before a later one.
  Tokens special = {};  ///< Tokens, such as <|endoftext|>, that are found before anything else.
};

/// Returns a vocabulary of the characters in `texts`, in the order of their code points.
Vocabulary characters_of(const std::vector<std::string_view>& texts);

class Tokenizer {
 public:
  explicit Tokenizer(Vocabulary vocabulary);

  /// Throws if `text` is not UTF-8, or has a character that the vocabulary lacks. The error calls
  /// the text `name`.
  Tokens encode(std::string_view text, const std::string& name) const;
  /// The bytes that `token` stands for. They may be only part of a character.
  const std::string& decode(std::int64_t token) const { return vocabulary_.texts.at(token); }
  /// The token that stands for exactly `text`, if there is one.
  std::optional<std::int64_t> find(std::string_view text) const;

  std::int64_t size() const { return std::ssize(vocabulary_.texts); }
  const Vocabulary& vocabulary() const { return vocabulary_; }

 private:
  std::optional<std::int64_t> special_at_start(std::string_view text) const;
  void merge(Tokens& word) const;

  Vocabulary vocabulary_;
  std::unordered_map<std::string, std::int64_t> tokens_;
  /// Each merge's position in the list, by `left * size() + right`.
  std::unordered_map<std::int64_t, std::int64_t> merge_ranks_;
};

/// The text of the token that GPT-2 saw between documents.
inline constexpr std::string_view kEndOfText = "<|endoftext|>";

}  // namespace gpt
