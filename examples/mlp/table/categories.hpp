#pragma once

// Counts the spellings in a column, and decides which of them are one category.

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace mlp {

/// A column with more different values than this is taken to hold ids or free text.
inline constexpr std::size_t kMaxCategories = 50'000;

struct Category {
  std::string spelling;   ///< The commonest spelling, or in a tie the earliest.
  std::int64_t rows = 0;  ///< The number of training rows. A class may have none.
  std::int64_t test_rows = 0;
};

struct Categories {
  /// Sorted by value if all are numbers, and otherwise by key, so the order of the model's inputs
  /// does not depend on the order of the rows.
  std::vector<Category> all;
  std::int64_t rows = 0;      ///< The sum of their rows.
  std::size_t trained = 0;    ///< How many of them occur in training rows.
  bool is_cut_short = false;  ///< Whether there were over `kMaxCategories` spellings.
  bool has_merged = false;    ///< Whether some category is spelt in more than one way.

  std::vector<std::string> names() const;
};

class SpellingCounter {
 public:
  /// Adds a cell. One from a test row is listed, but steers no decision.
  void add(std::string_view cell, bool trains);
  /// Merges the spellings that share a `category_key`, unless their letter case carries meaning.
  Categories categories(bool are_numbers) const;

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };
  std::unordered_map<std::string, std::size_t, Hash, std::equal_to<>> positions_;
  std::vector<Category> spellings_;
};

}  // namespace mlp
