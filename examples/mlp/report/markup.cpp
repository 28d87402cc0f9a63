#include "markup.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <iomanip>

#include "../text.hpp"

namespace mlp::report {
namespace {

struct Character {
  char32_t code;
  std::size_t length;
};

Character first_character(std::string_view text) {
  constexpr Character kInvalid{0, 1};
  const auto lead = static_cast<unsigned char>(text[0]);
  const auto length = static_cast<std::size_t>(std::countl_one(lead));
  if (length == 0) return {lead, 1};
  if (length == 1 || length > 4 || length > text.size()) return kInvalid;
  char32_t code = lead & (0x7fU >> length);
  for (const unsigned char next : text.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80) return kInvalid;
    code = code << 6 | (next & 0x3fU);
  }
  constexpr std::array<char32_t, 3> kLeastOfLength{0x80, 0x800, 0x10000};
  return code < kLeastOfLength.at(length - 2) ? kInvalid : Character{code, length};
}

bool can_be_shown(char32_t code) {
  const auto within = [code](char32_t first, char32_t last) {
    return code >= first && code <= last;
  };
  const bool controls = code < 0x20 || within(0x7f, 0x9f);
  const bool reorders = within(0x2028, 0x202e) || within(0x2066, 0x2069);
  const bool is_no_character = within(0xd800, 0xdfff) || within(0xfffe, 0xffff) || code > 0x10ffff;
  return !controls && !reorders && !is_no_character;
}

/// 1, 2 or 5 times a power of ten, which cuts `range` into five parts at most.
double round_step(double range) {
  const double least = range / 5.001;
  const double power = std::pow(10, std::floor(std::log10(least)));
  for (const double factor : {1, 2, 5}) {
    if (factor * power >= least) return factor * power;
  }
  return 10 * power;
}

}  // namespace

std::string escaped(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const auto [code, length] = first_character(text);
    switch (code) {
      case '&': shown += "&amp;"; break;
      case '<': shown += "&lt;"; break;
      case '>': shown += "&gt;"; break;
      case '"': shown += "&quot;"; break;
      case '\'': shown += "&#39;"; break;
      default: shown += can_be_shown(code) ? text.substr(0, length) : "?";
    }
    text.remove_prefix(length);
  }
  return shown;
}

std::string fixed(double value, int decimals) {
  return concat(std::fixed, std::setprecision(decimals), value);
}

std::string significant(double value, int digits) {
  const bool is_long_and_plain = std::abs(value) >= std::pow(10, digits) - 0.5 && value < 1e9;
  return is_long_and_plain ? fixed(value, 0) : concat(std::setprecision(digits), value);
}

std::string percent(double share, int decimals) { return fixed(100 * share, decimals) + "%"; }

std::string duration(double seconds) {
  if (seconds == 0) return "0";
  if (seconds < 1e-3) return significant(1e6 * seconds, 3) + " µs";
  return seconds < 1 ? significant(1e3 * seconds, 3) + " ms" : significant(seconds, 3) + " s";
}

std::string size_in_bytes(double bytes) {
  for (const char* unit : {" B", " KiB", " MiB"}) {
    if (bytes < 1024) return significant(bytes, 3) + unit;
    bytes /= 1024;
  }
  return significant(bytes, 3) + " GiB";
}

Axis Axis::around(double least, double most) {
  if (most - least <= 1e-3 * std::abs(most)) {  // Nearly one value: show it against zero.
    least = std::min(least, 0.0);
    if (most <= least) most = least + 1;
  }
  const double step = round_step(most - least);
  return {step * std::floor(least / step), step * std::ceil(most / step)};
}

std::vector<double> Axis::ticks() const {
  constexpr double kSlack = 1e-6;
  const double step = round_step(high - low);
  std::vector<double> values;
  for (auto i = std::llround(std::ceil(low / step - kSlack));
       static_cast<double>(i) <= high / step + kSlack; ++i)
    values.push_back(static_cast<double>(i) * step);
  return values;
}

}  // namespace mlp::report
