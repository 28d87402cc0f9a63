#pragma once

// What the text of one cell means.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace mlp {

/// The decimal mark. The other one may then group thousands.
enum class Decimal : std::uint8_t { Point, Comma };

/// How to read 01/02/2024.
enum class DateOrder : std::uint8_t { DayFirst, MonthFirst };

/// Larger numbers are refused, so that sums of their squares stay finite.
inline constexpr double kLargestNumber = 1e100;

/// Without spaces at either end, no-break ones included.
std::string_view trimmed(std::string_view cell);
bool is_missing(std::string_view cell);

std::optional<double> read_number(std::string_view cell, Decimal decimal);
/// Days since 1970. The year has four digits, and a time and a zone may follow.
std::optional<double> read_date(std::string_view cell, DateOrder order);
/// A number or a date, read either way.
bool is_quantity(std::string_view cell);
/// "12 kg", "$5" or "1/2/24": not readable, and yet hardly a category.
bool resembles_quantity(std::string_view cell);

/// Equal for spellings of one category, which differ in case, spaces or a full stop, or as 1 and
/// 1.0 do. Saved models match their categories by it, so it must never tell more spellings apart.
std::string category_key(std::string_view cell);
/// Equal for spellings of one column's name, where an underscore is a space too.
std::string name_key(std::string_view name);

}  // namespace mlp
