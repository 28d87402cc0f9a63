#pragma once

// The fast path for the plain numbers that make up most of a large table.

#include <array>
#include <charconv>
#include <cstdint>
#include <string_view>

namespace mlp {

inline bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

/// A number that is written as digits, with at most a minus and one point or comma.
struct PlainNumber {
  bool is_valid = false;
  bool has_comma = false;
  /// Whether it can also be read without decimals: it has no mark, or one that may group thousands.
  bool may_be_whole = false;
  double value = 0;  ///< Its value if the mark is the decimal mark.
  double whole = 0;  ///< Its value without the mark.
};

/// The result is not valid for any other text, which may still be a number.
[[gnu::always_inline]] inline PlainNumber read_plain_number(std::string_view cell) {
  // A number of up to 15 digits and these powers are exact, so their quotient is correctly rounded.
  static constexpr std::array kPowers{1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6, 1e7,
                                      1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14};
  // Looking the sign up avoids a branch that could not be predicted.
  static constexpr std::array kSigns{1.0, -1.0};
  if (cell.empty()) return {};
  const auto minus = static_cast<int>(cell.front() == '-');
  const char* const first = cell.data() + minus;
  const char* const end = cell.data() + cell.size();
  const char* at = first;
  std::uint64_t digits = 0;
  for (; at != end && is_digit(*at); ++at) digits = 10 * digits + (*at - '0');
  const std::ptrdiff_t lead = at - first;
  if (lead == 0) return {};
  const char mark = at != end && (*at == '.' || *at == ',') ? *at++ : '\0';
  const std::ptrdiff_t decimals = end - at;

  if (lead + decimals > std::ssize(kPowers)) {
    if (mark != '.' || decimals <= 3 || !is_digit(at[3])) return {};
    double value = 0;
    const auto [stop, error] = std::from_chars(first - minus, end, value);
    return {.is_valid = stop == end && error == std::errc{}, .value = value};
  }
  for (; at != end && is_digit(*at); ++at) digits = 10 * digits + (*at - '0');
  if (at != end) return {};
  const double whole = kSigns[minus] * static_cast<double>(static_cast<std::int64_t>(digits));
  return {.is_valid = true,
          .has_comma = mark == ',',
          .may_be_whole = mark == '\0' || (decimals == 3 && lead <= 3 && *first != '0'),
          .value = mark == '\0' ? whole : whole / kPowers[decimals],
          .whole = whole};
}

}  // namespace mlp
