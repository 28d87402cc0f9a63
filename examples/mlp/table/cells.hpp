#pragma once

// Interprets the text of one cell as a number, a category or a missing value.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "dates.hpp"

namespace mlp {

/// The decimal mark. The other of the two marks may then separate thousands.
enum class Decimal : std::uint8_t { Point, Comma };

/// Larger numbers are refused, so that sums of their squares stay finite.
inline constexpr double kLargestNumber = 1e100;

inline bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
/// The number of digits at the start of `text`.
inline std::size_t leading_digits(std::string_view text) {
  return std::ranges::find_if_not(text, is_digit) - text.begin();
}

/// Removes the spaces at both ends, including no-break spaces.
std::string_view trimmed(std::string_view cell);
/// Removes differences of spelling: it folds case, composes accents, turns full-width characters
/// into ASCII, and leaves single spaces between words.
std::string folded(std::string_view text);
/// Whether the cell is empty, or holds a word for a missing value, such as "NA".
bool is_missing(std::string_view cell);

/// Reads a number, which may have its thousands separated. Returns nothing for any other text.
std::optional<double> read_number(std::string_view cell, Decimal decimal);
/// Whether the cell is a number or a date, with either decimal mark or in either order.
bool is_quantity(std::string_view cell);
/// Whether the cell starts like a number or a date, as "12 kg", "$5" and "1/2/24" do. Such a cell
/// cannot be read, but it is unlikely to be meant as a category.
bool resembles_quantity(std::string_view cell);

/// Returns a key that is equal for all spellings of one category. They may differ in what `folded`
/// removes, in a final full stop, or as 1 and 1.0 do. Saved models match their categories by this
/// key, so spellings that share a key today must share one in every later release.
std::string category_key(std::string_view cell);
/// Returns a key that is equal for all spellings of a column's name. An underscore counts as a
/// space.
std::string name_key(std::string_view name);

}  // namespace mlp
