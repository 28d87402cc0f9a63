#include "missing.hpp"

#include <algorithm>
#include <sstream>

namespace mlp {

std::vector<std::string> split_words(const std::string& list) {
  std::vector<std::string> words;
  std::istringstream items(list);
  for (std::string item; std::getline(items, item, ',');) words.emplace_back(trimmed(item));
  return words;
}

MissingWords::MissingWords(const std::optional<std::vector<std::string>>& given) : given_(given) {
  if (!given) return;
  for (const std::string& word : *given) {
    if (const auto number = read_number(word, Decimal::Point)) numbers_.push_back(*number);
  }
}

bool MissingWords::contains(std::string_view cell) const {
  if (!given_) return is_usual_missing_word(cell);
  if (std::ranges::count(*given_, cell) > 0) return true;
  if (numbers_.empty()) return false;
  // The decimal mark is not known yet. Of the two readings of 9.000, the one with decimals counts.
  const bool has_comma = cell.find(',') != std::string_view::npos;
  const std::optional<double> value =
      read_number(cell, has_comma ? Decimal::Comma : Decimal::Point);
  return value && std::ranges::count(numbers_, *value) > 0;
}

}  // namespace mlp
