#pragma once

// Interprets the text of one cell as a number, a category or a missing value.

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "dates.hpp"
#include "plain_number.hpp"

namespace mlp {

/// The decimal mark. The other of the two marks may then separate thousands.
enum class Decimal : std::uint8_t { Point, Comma };

/// Larger numbers are refused, so that sums of their squares stay finite.
inline constexpr double kLargestNumber = 1e100;

inline bool is_letter(char letter) { return (letter | 0x20) >= 'a' && (letter | 0x20) <= 'z'; }
/// The number of digits at the start of `text`.
inline std::size_t leading_digits(std::string_view text) {
  return std::ranges::find_if_not(text, is_digit) - text.begin();
}

/// A quick test that passes most cells: whether both ends are visible ASCII characters.
inline bool is_plainly_trimmed(std::string_view cell) {
  const auto is_visible = [](unsigned char letter) { return letter > ' ' && letter < 0x80; };
  return !cell.empty() && is_visible(cell.front()) && is_visible(cell.back());
}
/// Removes the spaces at both ends, including no-break spaces.
std::string_view trimmed(std::string_view cell);
/// Removes differences of spelling: it folds case, composes accents, turns full-width characters
/// into ASCII, and leaves single spaces between words.
std::string folded(std::string_view text);

/// Whether the cell is one of the usual words for a missing value, such as "NA".
bool is_usual_missing_word(std::string_view cell);
/// Whether the cell is "None", which marks a missing number but is often a real category.
bool is_none(std::string_view cell);
/// Whether a cell of a `Row` is missing. `TableFile` empties the cells that mean "missing".
inline bool is_missing(std::string_view cell) { return cell.empty(); }

/// A cell's value with each decimal mark, indexed by `Decimal`.
using Readings = std::array<std::optional<double>, 2>;

/// The slow path of `read_number`, which reads every form.
std::optional<double> read_any_number(std::string_view cell, Decimal decimal);

/// Reads a number, which may have its thousands separated. Returns nothing for any other text.
[[gnu::always_inline]] inline std::optional<double> read_number(std::string_view cell,
                                                                Decimal decimal) {
  const PlainNumber plain = read_plain_number(cell);
  if (plain.is_valid && plain.has_comma == (decimal == Decimal::Comma)) return plain.value;
  if (plain.is_valid && plain.may_be_whole) return plain.whole;
  // Returning this result itself would force the fast path's through memory too.
  const std::optional<double> slow = read_any_number(cell, decimal);
  if (!slow) return std::nullopt;
  const double value = *slow;
  return value;
}

/// Reads a number with each of the two decimal marks.
Readings read_number_both_ways(std::string_view cell);
/// Reads a number with a decimal point if it can, and otherwise with a decimal comma.
std::optional<double> read_number_either_way(std::string_view cell);

/// Whether the cell is a number or a date, with either decimal mark or in either order.
bool is_quantity(std::string_view cell);
/// Whether the cell starts like a number or a date, as "12 kg", "$5" and "1/2/24" do. Such a cell
/// cannot be read, but it is unlikely to be meant as a category.
bool resembles_quantity(std::string_view cell);

/// Whether the cell has a digit after a letter, as "PC 887" and "3f2a" do, and is not part of a
/// date or an amount of money.
bool is_code(std::string_view cell);

/// Returns a key that is equal for all spellings of one category. They may differ in what `folded`
/// removes, in a final full stop, or as 1, +1 and 1.0 do. Saved models match their categories by
/// this key, so spellings that share a key today must share one in every later release.
std::string category_key(std::string_view cell);
/// Returns a key that is equal for all spellings of a column's name. An underscore counts as a
/// space.
std::string name_key(std::string_view name);

}  // namespace mlp
