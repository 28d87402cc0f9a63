#include "cells.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <cmath>

namespace mlp {
namespace {

using namespace std::string_view_literals;

constexpr std::array kSpaces{" "sv, "\t"sv, "\n"sv, "\u00a0"sv, "\u202f"sv};

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

std::size_t leading_digits(std::string_view text) {
  return std::ranges::find_if_not(text, is_digit) - text.begin();
}

bool take(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

template <std::size_t N>
bool take_any(std::string_view& text, const std::array<std::string_view, N>& prefixes) {
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return take(text, prefix); });
}

/// -1 unless `text` starts with that many digits.
int take_digits(std::string_view& text, std::size_t least, std::size_t most) {
  const std::size_t count = std::min(leading_digits(text), most);
  if (count < least) return -1;
  int value = 0;
  for (const char digit : text.substr(0, count)) value = 10 * value + (digit - '0');
  text.remove_prefix(count);
  return value;
}

/// macOS spells "é" as "e" and a combining accent. Joins such a pair at the end of `text`.
void join_accent(std::string& text) {
  // Each accent, the letters that take it, and what they become.
  constexpr std::array<std::array<std::string_view, 3>, 7> kAccents{{{"\u0300", "aeiou", "àèìòù"},
                                                                     {"\u0301", "aeiouy", "áéíóúý"},
                                                                     {"\u0302", "aeiou", "âêîôû"},
                                                                     {"\u0303", "ano", "ãñõ"},
                                                                     {"\u0308", "aeiouy", "äëïöüÿ"},
                                                                     {"\u030a", "a", "å"},
                                                                     {"\u0327", "c", "ç"}}};
  for (const auto& [accent, plain, joined] : kAccents) {
    if (text.size() < 3 || !text.ends_with(accent)) continue;
    if (const std::size_t i = plain.find(text[text.size() - 3]); i != std::string_view::npos) {
      text.replace(text.size() - 3, 3, joined.substr(2 * i, 2));
    }
  }
}

/// Takes one byte, or one of East Asia's full-width forms of an ASCII character.
unsigned char take_narrow(std::string_view& text) {
  const bool is_wide =
      text.size() >= 3 && text.front() == '\xef' && text >= "\uff01" && text < "\uff5f";
  const int code = is_wide ? 0x20 + ((text[1] & 1) << 6) + (text[2] & 0x3f) : text.front();
  text.remove_prefix(is_wide ? 3 : 1);
  return static_cast<unsigned char>(code);
}

/// Lower case for ASCII and Latin-1, whatever the locale, with single spaces between words.
std::string folded(std::string_view text) {
  std::string result;
  for (text = trimmed(text); !text.empty();) {
    if (take_any(text, kSpaces)) {
      if (!result.ends_with(' ')) result += ' ';
      continue;
    }
    const unsigned char code = take_narrow(text);
    const bool is_capital = result.ends_with('\xc3') ? code >= 0x80 && code <= 0x9e && code != 0x97
                                                     : code >= 'A' && code <= 'Z';
    result += static_cast<char>(is_capital ? code + 0x20 : code);
    if (code >= 0x80) join_accent(result);
  }
  return result;
}

/// 1 to 12 for an English name or its first three letters, else -1.
int take_month_name(std::string_view& text) {
  constexpr std::array kMonths{"january"sv,   "february"sv, "march"sv,    "april"sv,
                               "may"sv,       "june"sv,     "july"sv,     "august"sv,
                               "september"sv, "october"sv,  "november"sv, "december"sv};
  const std::size_t length = text.find_first_of(" -");
  if (length < 3 || length > 9) return -1;
  const std::string word = folded(text.substr(0, length));
  for (int i = 0; i < std::ssize(kMonths); ++i) {
    if (word != kMonths[i] && word != kMonths[i].substr(0, 3)) continue;
    text.remove_prefix(length);
    return i + 1;
  }
  return -1;
}

std::optional<std::chrono::year_month_day> take_day(std::string_view& text, DateOrder order) {
  constexpr std::array kSeparators{"-"sv, "/"sv, "."sv, ", "sv, " "sv};
  const auto next = [&](std::size_t least, std::size_t most) {
    return take_any(text, kSeparators) ? take_digits(text, least, most) : -1;
  };
  int year = -1;
  int month = take_month_name(text);
  int day = -1;
  if (month > 0) {
    day = next(1, 2);
  } else if (leading_digits(text) == 4) {
    year = take_digits(text, 4, 4);
    month = next(1, 2);
    day = next(1, 2);
  } else {
    day = take_digits(text, 1, 2);
    const bool has_dots = text.starts_with('.');  // Those who write dots put the day first.
    if (day < 0 || !take_any(text, kSeparators)) return std::nullopt;
    month = take_month_name(text);
    if (month < 0) {
      month = take_digits(text, 1, 2);
      if (order == DateOrder::MonthFirst && !has_dots) std::swap(day, month);
    }
  }
  if (year < 0) year = next(4, 4);
  if (year < 0 || month < 0 || day < 0) return std::nullopt;
  const std::chrono::year_month_day date = std::chrono::year(year) / month / day;
  return date.ok() ? std::optional(date) : std::nullopt;
}

/// Reads "14:30", "2:30 PM", "14:30:05.25Z" or "14:30+02:00" as seconds after midnight in UTC.
std::optional<double> read_time(std::string_view text) {
  const int hour = take_digits(text, 1, 2);
  const int minute = take(text, ":") ? take_digits(text, 2, 2) : -1;
  double seconds = take(text, ":") ? take_digits(text, 2, 2) : 0;
  if (hour < 0 || hour > 24 || minute < 0 || minute > 59 || seconds < 0) return std::nullopt;
  if (take(text, ".")) {
    for (double place = 0.1; leading_digits(text) > 0; place /= 10) {
      seconds += place * take_digits(text, 1, 1);
    }
  }
  seconds += 3600 * hour + 60 * minute;
  if (text.empty() || text == "Z") return seconds;
  if (const std::string half = folded(text); hour <= 12 && (half == "am" || half == "pm")) {
    return seconds + (half == "pm" ? 43200 : 0) - (hour == 12 ? 43200 : 0);
  }
  const int sign = take(text, "-") ? -1 : 1;
  if (sign > 0 && !take(text, "+")) return std::nullopt;
  const int zone_hours = take_digits(text, 2, 2);
  take(text, ":");
  const int zone_minutes = text.empty() ? 0 : take_digits(text, 2, 2);
  if (zone_hours < 0 || zone_minutes < 0 || !text.empty()) return std::nullopt;
  return seconds - sign * (3600 * zone_hours + 60 * zone_minutes);
}

}  // namespace

std::string_view trimmed(std::string_view cell) {
  if (!cell.empty() && is_digit(cell.back()) && (is_digit(cell.front()) || cell.front() == '-')) {
    return cell;  // Most cells of a large file.
  }
  for (std::size_t before = 0; before != cell.size();) {
    before = cell.size();
    for (const std::string_view space : kSpaces) {
      take(cell, space);
      if (cell.ends_with(space)) cell.remove_suffix(space.size());
    }
  }
  return cell;
}

bool is_missing(std::string_view cell) {
  // Not "none" or "-", which are categories as often as not.
  constexpr std::array kMarks{"na"sv, "n/a"sv, "nan"sv, "null"sv, "?"sv, "#n/a"sv, "<na>"sv};
  if (cell.empty()) return true;
  return cell.size() <= 4 && !is_digit(cell.back()) && std::ranges::count(kMarks, folded(cell)) > 0;
}

std::optional<double> read_number(std::string_view cell, Decimal decimal) {
  const double sign = take(cell, "-") || take(cell, "\u2212") ? -1 : 1;
  if (sign > 0) take(cell, "+");
  const std::string_view mark = decimal == Decimal::Point ? "." : ",";
  const std::size_t lead = leading_digits(cell);
  if (lead == 0 && !cell.starts_with(mark)) {
    const std::string word = cell.size() <= 8 ? folded(cell) : "";
    return word == "inf" || word == "infinity" ? std::optional(sign * HUGE_VAL) : std::nullopt;
  }

  // Spell it as from_chars wants it: no groups, and a point.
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

std::optional<double> read_date(std::string_view cell, DateOrder order) {
  const std::optional<std::chrono::year_month_day> date = take_day(cell, order);
  if (!date) return std::nullopt;
  const auto days = static_cast<double>(std::chrono::sys_days(*date).time_since_epoch().count());
  if (cell.empty()) return days;
  const auto seconds = take(cell, "T") || take(cell, " ") ? read_time(cell) : std::nullopt;
  return seconds ? std::optional(days + *seconds / 86400) : std::nullopt;
}

bool is_quantity(std::string_view cell) {
  return read_number(cell, Decimal::Point) || read_number(cell, Decimal::Comma) ||
         read_date(cell, DateOrder::DayFirst) || read_date(cell, DateOrder::MonthFirst);
}

bool resembles_quantity(std::string_view cell) {
  constexpr std::array kSigns{"-"sv,      "+"sv,      "("sv,   "<"sv,   ">"sv,      "~"sv,
                              "'"sv,      "."sv,      " "sv,   "$"sv,   "\u00a3"sv, "\u00a5"sv,
                              "\u20ac"sv, "\u2212"sv, "USD"sv, "EUR"sv, "GBP"sv,    "CHF"sv};
  take_month_name(cell);
  while (take_any(cell, kSigns)) {
  }
  return !cell.empty() && is_digit(static_cast<char>(take_narrow(cell)));
}

std::string category_key(std::string_view cell) {
  std::string key = folded(cell);
  if (key.size() > 1 && key.ends_with('.')) key.pop_back();
  const std::size_t mark = key.find_first_of(".,");
  // With three digits after it, the mark may group thousands.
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
