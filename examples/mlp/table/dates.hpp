#pragma once

// Reads the dates and times in a table's cells.

#include <cstdint>
#include <optional>
#include <string_view>

namespace mlp {

/// Whether 01/02/2024 is the first of February, or the second of January.
enum class DateOrder : std::uint8_t { DayFirst, MonthFirst };

/// Returns the days since the start of 1970 in UTC, or nothing if `cell` is not a date. The year
/// must have four digits. A time may follow, and becomes a fraction of a day.
std::optional<double> read_full_date(std::string_view cell, DateOrder order);
/// Reads a year and a month, such as 2024-12, 12/2024 or Dec 2024, as the first day of that month.
std::optional<double> read_month(std::string_view cell);
/// Reads a full date or a month.
std::optional<double> read_date(std::string_view cell, DateOrder order);
/// Reads a time of day, such as 14:30 or 2:30:05 PM, as a fraction of a day.
std::optional<double> read_time(std::string_view cell);

/// False if `read_date` is sure to give the same result in both orders.
bool may_depend_on_date_order(std::string_view cell);

/// Whether `word` is the English name of a month, in full or in three letters.
bool is_month_name(std::string_view word);
/// Returns the rest of a cell such as "Dec 2024" after the month's name, or else all of `cell`.
std::string_view without_month_name(std::string_view cell);

}  // namespace mlp
