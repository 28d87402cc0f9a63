// Howard Hinnant's date library does the parsing. Trying every format on every cell would be slow,
// so this file first chooses the one format that a cell's punctuation allows.

#include "dates.hpp"

#include <algorithm>
#include <array>
#include <istream>

// With this, month names are English and the decimal mark is a point, whatever the locale.
#define ONLY_C_LOCALE 1
// GCC warns of a variable in date.h that is uninitialised only after the parse has failed.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wpragmas"
#pragma GCC diagnostic ignored "-Wunknown-warning-option"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#include <date/date.h>
#pragma GCC diagnostic pop

#include "cells.hpp"

namespace mlp {
namespace {

struct TimeFormat {
  std::string_view shape;  ///< What `time_shape` returns for a time in this format.
  std::string_view format;
};

// "%18S" reads seconds with up to 15 decimals.
constexpr std::array<TimeFormat, 10> kTimeFormats{{
    {":", "%H:%M"},             // 14:30
    {"::", "%H:%M:%18S"},       // 14:30:05.25
    {":Z", "%H:%MZ"},           // 14:30Z
    {"::Z", "%H:%M:%18SZ"},     // 14:30:05Z
    {":+", "%H:%M%z"},          // 14:30+02 or 14:30-0230
    {"::+", "%H:%M:%18S%z"},    // 14:30:05+0200
    {":+:", "%H:%M%Ez"},        // 14:30+02:00
    {"::+:", "%H:%M:%18S%Ez"},  // 14:30:05+02:00
    {":M", "%I:%M %p"},         // 2:30 PM
    {"::M", "%I:%M:%18S %p"},   // 2:30:05 pm
}};

/// The characters of a time that tell its format.
std::string time_shape(std::string_view time) {
  std::string shape;
  for (const char letter : time) {
    if (letter == ':' || letter == 'Z') shape += letter;
    if (letter == '+' || letter == '-') shape += '+';
    if (letter == 'M' || letter == 'm') shape += 'M';
  }
  return shape;
}

bool is_date_separator(char letter) {
  return letter == '-' || letter == '/' || letter == '.' || letter == ' ';
}

/// Removes a date's first or second field from `text`, with the separator after it, and returns
/// the field. It is empty if no separator follows.
std::string_view take_field(std::string_view& text) {
  const std::size_t end = std::ranges::find_if(text, is_date_separator) - text.begin();
  if (end == text.size()) return {};
  std::string_view field = text.substr(0, end);
  if (text[end] == ' ' && field.ends_with(',')) field.remove_suffix(1);
  text.remove_prefix(end + 1);
  return field;
}

/// Chooses the format of the day from the first two fields of a date.
const char* day_format(std::string_view first, std::string_view second, DateOrder order) {
  if (leading_digits(first) == 4) return "%Y-%m-%d";
  if (leading_digits(first) == 0) return "%b-%d-%Y";
  if (leading_digits(second) == 0) return "%d-%b-%Y";
  return order == DateOrder::DayFirst ? "%d-%m-%Y" : "%m-%d-%Y";
}

/// Lets a stream read a string without copying it.
struct StringBuffer : std::streambuf {
  void point_at(std::string& text) { setg(text.data(), text.data(), text.data() + text.size()); }
};

struct ParsedDate {
  date::fields<std::chrono::nanoseconds> fields;
  std::chrono::minutes utc_offset{};
};

/// Returns nothing unless all of `text` fits `format`.
std::optional<ParsedDate> parse_date(std::string& text, const std::string& format) {
  // Constructing a stream takes longer than parsing a date, so each thread keeps one.
  thread_local StringBuffer buffer;
  thread_local std::istream stream(&buffer);
  buffer.point_at(text);
  stream.clear();
  ParsedDate parsed;
  std::string* const no_zone_name = nullptr;
  date::from_stream(stream, format.c_str(), parsed.fields, no_zone_name, &parsed.utc_offset);
  if (stream.fail() || buffer.in_avail() > 0) return std::nullopt;
  return parsed;
}

std::optional<double> days_since_1970(const ParsedDate& parsed) {
  const auto& day = parsed.fields.ymd;
  const auto& time = parsed.fields.tod;
  // ISO 8601 allows 24:00 for the end of a day, and a leap second is number 60.
  if (!day.ok() || time.hours().count() > 24 || time.minutes().count() > 59 ||
      time.seconds().count() > 60)
    return std::nullopt;
  const std::chrono::duration<double> seconds = time.to_duration() - parsed.utc_offset;
  return static_cast<double>(date::sys_days(day).time_since_epoch().count()) +
         seconds.count() / 86400;
}

}  // namespace

std::optional<double> read_full_date(std::string_view cell, DateOrder order) {
  // By convention, a date that is written with dots has the day first.
  if (cell.substr(leading_digits(cell)).starts_with('.')) order = DateOrder::DayFirst;
  const std::string_view first = take_field(cell);
  const std::string_view second = take_field(cell);
  const std::size_t third_length = leading_digits(cell);
  // The library would take a year of fewer digits literally, and read 1/2/24 as the year 24.
  const bool has_full_year = leading_digits(first) == 4 || third_length == 4;
  if (first.empty() || second.empty() || !has_full_year) return std::nullopt;

  // Every separator becomes a dash, so that one format serves them all. The strings are kept
  // between calls to save their allocation.
  thread_local std::string text;
  thread_local std::string format;
  text.assign(first).append("-").append(second).append("-").append(cell.substr(0, third_length));
  format = day_format(first, second, order);

  if (const std::string_view time = cell.substr(third_length); !time.empty()) {
    if (time.front() != 'T' && time.front() != ' ') return std::nullopt;
    const auto* found = std::ranges::find(kTimeFormats, time_shape(time), &TimeFormat::shape);
    if (found == kTimeFormats.end()) return std::nullopt;
    // Folding turns the no-break space that some programs put before "PM" into a plain one.
    text += 'T';
    text += found->shape.ends_with('M') ? folded(time.substr(1)) : time.substr(1);
    format.append("T").append(found->format);
  }
  const std::optional<ParsedDate> parsed = parse_date(text, format);
  return parsed ? days_since_1970(*parsed) : std::nullopt;
}

std::optional<double> read_month(std::string_view cell) {
  const std::string_view first = take_field(cell);
  const bool is_year_first = first.size() == 4 && leading_digits(first) == 4;
  const std::string_view year = is_year_first ? first : cell;
  const std::string_view month = is_year_first ? cell : first;
  if (year.size() != 4 || leading_digits(year) != 4 || month.empty()) return std::nullopt;
  std::string text = std::string(year).append("-").append(month).append("-1");
  const std::optional<ParsedDate> parsed =
      parse_date(text, is_digit(month.front()) ? "%Y-%m-%d" : "%Y-%b-%d");
  return parsed ? days_since_1970(*parsed) : std::nullopt;
}

std::optional<double> read_date(std::string_view cell, DateOrder order) {
  const std::optional<double> day = read_full_date(cell, order);
  return day ? day : read_month(cell);
}

std::optional<double> read_time(std::string_view cell) {
  const std::size_t digits = leading_digits(cell);
  // The minutes need two digits, so that a ratio such as 16:9 is not a time.
  if (digits == 0 || !cell.substr(digits).starts_with(':') ||
      leading_digits(cell.substr(digits + 1)) != 2) {
    return std::nullopt;
  }
  return read_full_date(std::string("1970-01-01 ").append(cell), DateOrder::DayFirst);
}

bool may_depend_on_date_order(std::string_view cell) {
  const std::size_t digits = leading_digits(cell);
  if (digits != 1 && digits != 2) return false;
  return !cell.substr(digits).starts_with('.') && !take_field(cell).empty() &&
         leading_digits(cell) > 0;
}

bool is_month_name(std::string_view word) {
  // The names run from "May" to "September".
  if (word.size() < 3 || word.size() > 9) return false;
  std::string text(word);
  return parse_date(text, "%b").has_value();
}

std::string_view without_month_name(std::string_view cell) {
  const std::size_t length = cell.find_first_of(" -");
  // Text without a digit cannot be a date.
  if (length == std::string_view::npos || std::ranges::none_of(cell, is_digit)) return cell;
  return is_month_name(cell.substr(0, length)) ? cell.substr(length) : cell;
}

}  // namespace mlp
