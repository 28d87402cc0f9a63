#include "markup.hpp"

#include <algorithm>
#include <cmath>
#include <iomanip>

#include "../text.hpp"

namespace common::report {
namespace {

bool can_be_shown(Character character) {
  const auto within = [code = character.code](std::int32_t first, std::int32_t last) {
    return code >= first && code <= last;
  };
  // These are the line and paragraph separators, and the marks that change the text's direction.
  const bool changes_layout = within(0x2028, 0x202e) || within(0x2066, 0x2069);
  const bool is_invalid_in_xml = character.code < 0 || within(0xfffe, 0xffff);
  return !character.is_control() && !changes_layout && !is_invalid_in_xml;
}

/// Returns a step that divides `range` into at most five parts. It is 1, 2 or 5 times a power of
/// ten.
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
    const Character next = first_character(text);
    switch (next.code) {
      case '&': shown += "&amp;"; break;
      case '<': shown += "&lt;"; break;
      case '>': shown += "&gt;"; break;
      case '"': shown += "&quot;"; break;
      case '\'': shown += "&#39;"; break;
      default: shown += can_be_shown(next) ? text.substr(0, next.length) : "?";
    }
    text.remove_prefix(next.length);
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
  if (most - least <= 1e-3 * std::abs(most)) {
    // The values are nearly equal, so extend the axis to zero.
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

}  // namespace common::report
