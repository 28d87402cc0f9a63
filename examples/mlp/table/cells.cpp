#include "cells.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <memory>

#include <utf8proc.h>

#include "text.hpp"

namespace mlp {
namespace {

using namespace std::string_view_literals;

constexpr std::array kSpaces{" "sv, "\t"sv, "\n"sv, "\u00a0"sv, "\u202f"sv};

/// Removes `prefix` from the start of `text`. Returns false if it is not there.
bool take(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

template <std::size_t N>
bool take_any(std::string_view& text, const std::array<std::string_view, N>& prefixes) {
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return take(text, prefix); });
}

/// Maps East Asia's full-width forms of ASCII characters to ASCII. Unicode's compatibility mapping
/// does that too, but it would also make "10³" the same as "103".
utf8proc_int32_t to_half_width(utf8proc_int32_t code, void* /*context*/) {
  return code >= 0xff01 && code <= 0xff5e ? code - 0xff01 + '!' : code;
}

/// Folds the case and the width of `text`, and composes its accents. Text that is not valid UTF-8,
/// as a file's name may be, is returned unchanged.
std::string fold_unicode(std::string_view text) {
  constexpr int kOptions = UTF8PROC_CASEFOLD | UTF8PROC_COMPOSE;
  utf8proc_uint8_t* bytes = nullptr;
  const utf8proc_ssize_t length =
      utf8proc_map_custom(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text),
                          &bytes, static_cast<utf8proc_option_t>(kOptions), to_half_width, nullptr);
  const std::unique_ptr<void, void (*)(void*)> owner(bytes, std::free);
  return length < 0 ? std::string(text) : std::string(reinterpret_cast<char*>(bytes), length);
}

}  // namespace

std::string_view trimmed(std::string_view cell) {
  if (is_plainly_trimmed(cell)) return cell;
  for (std::size_t before = 0; before != cell.size();) {
    before = cell.size();
    for (const std::string_view space : kSpaces) {
      take(cell, space);
      if (cell.ends_with(space)) cell.remove_suffix(space.size());
    }
  }
  return cell;
}

std::string folded(std::string_view text) {
  // Most cells are ASCII, and for those the loop below does all the work much faster.
  std::string unicode;
  if (std::ranges::any_of(text, [](unsigned char byte) { return byte >= 0x80; })) {
    unicode = fold_unicode(text);
    text = unicode;
  }
  std::string result;
  for (text = trimmed(text); !text.empty();) {
    if (take_any(text, kSpaces)) {
      if (!result.ends_with(' ')) result += ' ';
      continue;
    }
    const char letter = text.front();
    result += letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
    text.remove_prefix(1);
  }
  return result;
}

bool is_usual_missing_word(std::string_view cell) {
  // "none" and "-" are not in this list, because they are often real categories.
  constexpr std::array kMarks{"na"sv, "n/a"sv, "nan"sv, "null"sv, "?"sv, "#n/a"sv, "<na>"sv};
  return !cell.empty() && !is_digit(cell.back()) && cell.size() <= 4 &&
         std::ranges::count(kMarks, folded(cell)) > 0;
}

bool is_none(std::string_view cell) { return cell == "None" || cell == "none" || cell == "NONE"; }

std::optional<double> read_any_number(std::string_view cell, Decimal decimal) {
  const double sign = take(cell, "-") || take(cell, "\u2212") ? -1 : 1;
  if (sign > 0) take(cell, "+");
  const std::string_view mark = decimal == Decimal::Point ? "." : ",";
  const std::size_t lead = leading_digits(cell);
  if (lead == 0 && !cell.starts_with(mark)) {
    const std::string word = cell.size() <= 8 ? folded(cell) : "";
    return word == "inf" || word == "infinity" ? std::optional(sign * HUGE_VAL) : std::nullopt;
  }

  // Copy the number in the form that from_chars reads: with a decimal point, and without separators
  // of thousands.
  std::array<char, 512> plain;
  if (cell.size() > plain.size()) return std::nullopt;
  char* end = plain.data();
  const auto keep = [&](std::size_t count) {
    end = std::copy_n(cell.begin(), count, end);
    cell.remove_prefix(count);
  };
  const bool may_group = lead >= 1 && lead <= 3 && cell.front() != '0';
  keep(lead);
  while (may_group && !cell.empty() && !cell.starts_with(mark) &&
         (take_any(cell, std::array{"."sv, ","sv, "'"sv}) || take_any(cell, kSpaces))) {
    if (leading_digits(cell) != 3) return std::nullopt;
    keep(3);
  }
  if (take(cell, mark)) *end++ = '.';
  keep(leading_digits(cell));
  if (!cell.empty() && cell.front() != 'e' && cell.front() != 'E') return std::nullopt;
  const bool is_tiny = cell.size() > 1 && cell[1] == '-';
  keep(cell.size());

  double value = 0;
  const auto [stop, error] = std::from_chars(plain.data(), end, value);
  if (stop != end) return std::nullopt;
  if (error == std::errc::result_out_of_range) value = is_tiny ? 0 : HUGE_VAL;
  return sign * value;
}

Readings read_number_both_ways(std::string_view cell) {
  return {read_number(cell, Decimal::Point), read_number(cell, Decimal::Comma)};
}

std::optional<double> read_number_either_way(std::string_view cell) {
  const std::optional<double> with_point = read_number(cell, Decimal::Point);
  return with_point ? with_point : read_any_number(cell, Decimal::Comma);
}

bool is_quantity(std::string_view cell) {
  return read_number_either_way(cell) || read_full_date(cell, DateOrder::DayFirst) ||
         read_full_date(cell, DateOrder::MonthFirst);
}

bool resembles_quantity(std::string_view cell) {
  constexpr std::array kSigns{"-"sv,      "+"sv,      "("sv,   "<"sv,   ">"sv,      "~"sv,
                              "'"sv,      "."sv,      " "sv,   "$"sv,   "\u00a3"sv, "\u00a5"sv,
                              "\u20ac"sv, "\u2212"sv, "USD"sv, "EUR"sv, "GBP"sv,    "CHF"sv};
  cell = without_month_name(cell);
  while (take_any(cell, kSigns)) {
  }
  if (cell.empty()) return false;
  const utf8proc_int32_t first = to_half_width(common::first_character(cell).code, nullptr);
  return first >= '0' && first <= '9';
}

bool is_code(std::string_view cell) {
  const auto letters = std::ranges::find_if(cell, is_letter);
  if (std::none_of(letters, cell.end(), is_digit)) return false;
  if (!resembles_quantity(cell)) return true;
  const auto is_in_code = [](char next) {
    return is_letter(next) || is_digit(next) || next == '-';
  };
  return is_digit(cell.front()) && std::ranges::all_of(cell, is_in_code) &&
         !is_month_name({letters, std::find_if_not(letters, cell.end(), is_letter)});
}

std::string category_key(std::string_view cell) {
  std::string key = folded(cell);
  if (key.size() > 1 && key.ends_with('.')) key.pop_back();
  if (key.starts_with('+') && is_quantity(key)) key.erase(0, 1);
  const std::size_t mark = key.find_first_of(".,");
  // Leave a mark alone if three digits follow it, because it may then separate thousands.
  if (mark == std::string::npos || key.size() - mark > 3 || !is_quantity(key)) return key;
  key[mark] = '.';
  if (key.find_first_not_of('0', mark + 1) == std::string::npos) key.resize(mark);
  return key;
}

std::string name_key(std::string_view name) {
  std::string spaced(name);
  std::ranges::replace(spaced, '_', ' ');
  return folded(spaced);
}

}  // namespace mlp
