#pragma once

// The fast path for the plain numbers that make up most of a large table.

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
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

// These helpers take eight characters at a time, as the bytes of one integer. A loop over single
// digits would end at a place that the processor cannot predict.
namespace digit_words {

static_assert(std::endian::native == std::endian::little);

inline constexpr std::uint64_t kEachByte = 0x0101010101010101;

/// Puts 1 to 8 characters in the high bytes, with zeros below. A digit's byte holds its value.
[[gnu::always_inline]] inline std::uint64_t load(const char* text, std::size_t count) {
  const auto bytes_at = [text](std::size_t start, std::size_t size) {
    std::uint32_t bytes = 0;
    std::memcpy(&bytes, text + start, size);
    return std::uint64_t{bytes} << 8 * start;
  };
  // The pieces may overlap, so that none reaches beyond the text.
  const std::uint64_t word = count >= 4
                                 ? bytes_at(0, 4) | bytes_at(count - 4, 4)
                                 : bytes_at(0, 1) | bytes_at(count / 2, 1) | bytes_at(count - 1, 1);
  return (word ^ '0' * kEachByte) << 8 * (8 - count);
}

/// Sets the top bit of each byte that is over 9.
inline std::uint64_t non_digits(std::uint64_t word) {
  return (((word & 0x7f * kEachByte) + 0x76 * kEachByte) | word) & 0x80 * kEachByte;
}

/// Removes the byte at `place`, and moves the lower ones up.
inline std::uint64_t without_byte(std::uint64_t word, int place) {
  const std::uint64_t below = (std::uint64_t{1} << 8 * place) - 1;
  return (word & below) << 8 | (word & ~below << 8);
}

/// Joins eight digits into pairs, then into fours, and then into one number.
inline std::uint64_t value_of(std::uint64_t word) {
  word = (10 * word + (word >> 8)) & 0x00ff00ff00ff00ff;
  word = (100 * word + (word >> 16)) & 0x0000ffff0000ffff;
  return (10'000 * word + (word >> 32)) & 0xffffffff;
}

}  // namespace digit_words

/// Reads a long number with a point and over three decimals, which no other convention can read.
/// Returns NaN for any other text.
[[gnu::noinline]] inline double read_long_decimal(std::string_view cell) {
  constexpr double kNone = std::numeric_limits<double>::quiet_NaN();
  const std::string_view text = cell.substr(cell.starts_with('-') ? 1 : 0);
  if (text.size() <= 16) return kNone;
  const std::size_t lead = std::ranges::find_if_not(text, is_digit) - text.begin();
  if (lead == 0 || lead + 4 >= text.size() || text[lead] != '.' || !is_digit(text[lead + 4]))
    return kNone;
  double value = 0;
  const auto [stop, error] = std::from_chars(cell.data(), cell.data() + cell.size(), value);
  return stop == cell.data() + cell.size() && error == std::errc{} ? value : kNone;
}

[[gnu::always_inline]] inline PlainNumber read_long_number(std::string_view cell) {
  const double value = read_long_decimal(cell);
  return {.is_valid = !std::isnan(value), .value = value};
}

/// The result is not valid for any other text, which may still be a number.
[[gnu::always_inline]] inline PlainNumber read_plain_number(std::string_view cell) {
  static constexpr std::array kPowers{1e0, 1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,
                                      1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17};
  static constexpr std::array<std::uint64_t, 9> kShifts{
      1, 10, 100, 1000, 10'000, 100'000, 1'000'000, 10'000'000, 100'000'000};
  // Looking the sign up avoids a branch that could not be predicted.
  static constexpr std::array kSigns{1.0, -1.0};
  if (cell.empty()) return {};
  const auto minus = static_cast<std::size_t>(cell.front() == '-');
  const char* const first = cell.data() + minus;
  const std::size_t size = cell.size() - minus;
  if (size > kPowers.size() + 1) return read_long_number(cell);

  std::uint64_t digits = 0;
  std::size_t lead = size;
#pragma GCC unroll 3
  for (std::size_t at = 0; at < 24; at += 8) {
    if (at >= size) break;
    std::size_t count = std::min<std::size_t>(8, size - at);
    std::uint64_t word = digit_words::load(first + at, count);
    if (const std::uint64_t others = digit_words::non_digits(word)) {
      if (lead != size || (others & (others - 1)) != 0) return read_long_number(cell);
      const int place = std::countr_zero(others) / 8;
      lead = at + count + place - 8;
      word = digit_words::without_byte(word, place);
      --count;
    }
    digits = digits * kShifts[count] + digit_words::value_of(word);
  }
  const bool has_mark = lead != size;
  if (lead == 0 || (has_mark && first[lead] != '.' && first[lead] != ',')) return {};
  const bool has_comma = has_mark && first[lead] == ',';
  const std::size_t decimals = has_mark ? size - lead - 1 : 0;

  if (lead + decimals > 15) {
    if (has_comma || decimals <= 3) return {};
    if (std::numeric_limits<long double>::digits != 64) return read_long_number(cell);
    // A long double holds 18 digits exactly. Rounding the quotient a second time is correct unless
    // it lies halfway between two doubles, and then its mirror image is a double too.
    const long double quotient =
        static_cast<long double>(static_cast<std::int64_t>(digits)) / kPowers[decimals];
    const auto value = static_cast<double>(quotient);
    const long double mirrored = quotient + (quotient - value);
    if (static_cast<double>(mirrored) == mirrored && mirrored != value)
      return read_long_number(cell);
    return {.is_valid = true, .value = kSigns[minus] * value};
  }
  // A number of up to 15 digits and these powers are exact, so their quotient is correctly rounded.
  const double whole = kSigns[minus] * static_cast<double>(static_cast<std::int64_t>(digits));
  return {.is_valid = true,
          .has_comma = has_comma,
          .may_be_whole = !has_mark || (decimals == 3 && lead <= 3 && *first != '0'),
          .value = has_mark ? whole / kPowers[decimals] : whole,
          .whole = whole};
}

}  // namespace mlp
