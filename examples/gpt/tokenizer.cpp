#include "tokenizer.hpp"

#include <algorithm>
#include <iomanip>
#include <queue>
#include <unordered_set>

#include "../common/text.hpp"
#include "text_file.hpp"
#include "words.hpp"

namespace gpt {
namespace {

void for_each_character(std::string_view text, const auto& visit) {
  while (!text.empty()) {
    const std::size_t length = common::first_character(text).length;
    visit(text.substr(0, length));
    text.remove_prefix(length);
  }
}

[[noreturn]] void refuse_character(std::string_view character, const std::string& name) {
  throw std::runtime_error(common::concat(name, " has the character ", common::in_quotes(character),
                                          " (U+", std::hex, std::uppercase, std::setfill('0'),
                                          std::setw(4), common::first_character(character).code,
                                          "), which is not in the model's vocabulary"));
}

}  // namespace

Vocabulary characters_of(const std::vector<std::string_view>& texts) {
  std::unordered_set<std::string_view> seen;
  for (const std::string_view text : texts)
    for_each_character(text, [&](std::string_view character) { seen.insert(character); });
  Vocabulary vocabulary{.texts = {seen.begin(), seen.end()}};
  std::ranges::sort(vocabulary.texts);
  return vocabulary;
}

Tokenizer::Tokenizer(Vocabulary vocabulary) : vocabulary_(std::move(vocabulary)) {
  for (std::int64_t token = 0; token < size(); ++token) tokens_.emplace(decode(token), token);
  std::int64_t rank = 0;
  for (const Vocabulary::Merge& pair : vocabulary_.merges)
    merge_ranks_[pair.left * size() + pair.right] = rank++;
  // Where two special tokens start at the same place, the longer one must be found first.
  std::ranges::sort(vocabulary_.special, std::greater(),
                    [&](std::int64_t token) { return decode(token).size(); });
}

std::optional<std::int64_t> Tokenizer::find(std::string_view text) const {
  const auto found = tokens_.find(std::string(text));
  return found == tokens_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<std::int64_t> Tokenizer::special_at_start(std::string_view text) const {
  for (const std::int64_t token : vocabulary_.special) {
    if (text.starts_with(decode(token))) return token;
  }
  return std::nullopt;
}

/// Applies the earliest merge that fits, at its first place, until none fits. Searching the word
/// again after each merge would take quadratic time. So the candidates wait in a heap, and the
/// tokens that are left form a linked list.
void Tokenizer::merge(Tokens& word) const {
  constexpr std::int64_t kGone = -1;
  const std::int64_t end = std::ssize(word);
  std::vector<std::int64_t> next(end), previous(end);
  const auto rank_at = [&](std::int64_t at) -> std::optional<std::int64_t> {
    if (at < 0 || word[at] == kGone || next[at] == end) return std::nullopt;
    const auto found = merge_ranks_.find(word[at] * size() + word[next[at]]);
    return found == merge_ranks_.end() ? std::nullopt : std::optional(found->second);
  };
  using Candidate = std::pair<std::int64_t, std::int64_t>;  // A merge's rank, and its place.
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto consider = [&](std::int64_t at) {
    if (const auto rank = rank_at(at)) candidates.emplace(*rank, at);
  };

  for (std::int64_t at = 0; at < end; ++at) {
    previous[at] = at - 1;
    next[at] = at + 1;
    consider(at);
  }
  while (!candidates.empty()) {
    const auto [rank, at] = candidates.top();
    candidates.pop();
    if (rank_at(at) != rank) continue;  // An earlier merge has taken one of the two tokens.
    word[at] = vocabulary_.merges[rank].result;
    word[next[at]] = kGone;
    next[at] = next[next[at]];
    if (next[at] != end) previous[next[at]] = at;
    consider(previous[at]);
    consider(at);
  }
  std::erase(word, kGone);
}

Tokens Tokenizer::encode(std::string_view text, const std::string& name) const {
  require_utf8(text, name);
  Tokens result;
  // Most words come many times, so each is encoded only once.
  std::unordered_map<std::string_view, Tokens> known;
  const auto add_word = [&](std::string_view word) {
    Tokens& tokens = known[word];
    if (tokens.empty()) {
      for_each_character(word, [&](std::string_view character) {
        const std::size_t unit = vocabulary_.is_byte_level ? 1 : character.size();
        for (std::size_t at = 0; at < character.size(); at += unit) {
          const auto token = find(character.substr(at, unit));
          if (!token) refuse_character(character, name);
          tokens.push_back(*token);
        }
      });
      merge(tokens);
    }
    result.insert(result.end(), tokens.begin(), tokens.end());
  };

  while (!text.empty()) {
    std::size_t length = 0;
    while (length < text.size() && !special_at_start(text.substr(length))) ++length;
    if (length == 0) {
      result.push_back(*special_at_start(text));
      length = decode(result.back()).size();
    } else if (vocabulary_.is_byte_level) {
      for_each_word(text.substr(0, length), add_word);
    } else {
      for_each_character(text.substr(0, length), add_word);
    }
    text.remove_prefix(length);
  }
  return result;
}

}  // namespace gpt
