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
std::optional<double> read_date(std::string_view cell, DateOrder order);

/// False if `read_date` is sure to give the same result in both orders.
bool may_depend_on_date_order(std::string_view cell);

/// Returns the rest of a cell such as "Dec 2024" after the month's name, or else all of `cell`.
std::string_view without_month_name(std::string_view cell);

}  // namespace mlp
