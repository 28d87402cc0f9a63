#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cells.hpp"

namespace mlp {

/// Splits the value of --missing at its commas. An empty value gives no words.
std::vector<std::string> split_words(const std::string& list);

/// The cells that mean "missing", besides the empty one.
class MissingWords {
 public:
  /// `given` replaces the usual words. Its words match exactly, and its numbers by value.
  explicit MissingWords(const std::optional<std::vector<std::string>>& given);

  /// A quick test, which rules out plain numbers unless a given word could be one.
  bool may_contain(std::string_view cell) const {
    return !cell.empty() && (given_ || !is_digit(cell.back()));
  }
  bool contains(std::string_view cell) const;

 private:
  std::optional<std::vector<std::string>> given_;
  std::vector<double> numbers_;
};

}  // namespace mlp
