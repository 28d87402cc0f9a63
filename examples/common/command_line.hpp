#pragma once

// A thin layer over CLI11 that gives every trainer the same kinds of flag and the same errors.
// CLI11 is slow to compile, so only command_line.cpp includes it.

#include <charconv>
#include <functional>
#include <memory>

#include "text.hpp"

namespace common {

/// The largest value that a count, such as --epochs, may have.
inline constexpr std::int64_t kMaxCount = 1'000'000'000;

/// Parses a decimal number from `least` to `most`, and throws for any other text. CLI11's own
/// parser would take "010" as octal, and "-1" as a huge unsigned number.
template <class T>
T parse_number(const std::string& flag, const std::string& text, T least, T most) {
  T value{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error == std::errc{} && stop == end && value >= least && value <= most) return value;
  throw std::runtime_error(concat(flag, ": ", in_quotes(text), " is not a ",
                                  std::is_integral_v<T> ? "whole " : "", "number from ", least,
                                  " to ", most));
}

/// A program's flags. Add them in the order in which --help should list them, then call `parse`.
/// Each `target` must stay alive until then. If a flag is repeated, its last value counts.
class CommandLine {
 public:
  using Text = const std::string&;
  /// Receives a flag's value during `parse`, and throws if the value is bad.
  using Store = std::function<void(Text)>;

  CommandLine(Text program, Text description);
  CommandLine(const CommandLine&) = delete;
  CommandLine& operator=(const CommandLine&) = delete;
  ~CommandLine();

  /// Lists the following flags under `heading` in --help. An empty heading hides them.
  void begin_group(Text heading) { group_ = heading; }

  /// Adds a flag that takes one value, which --help shows as `value_name`.
  void add(Text flag, Text value_name, Text help, const Store& store);
  /// Adds a flag that takes no value. Giving it sets `target` to `value`.
  void add_switch(Text flag, bool& target, bool value, Text help);
  /// Adds a flag whose value must be one of `choices`.
  void add_choice(Text flag, const std::vector<std::string>& choices, Text help,
                  const Store& store);
  /// Adds a flag whose value is any text but the empty one.
  void add_text(Text flag, Text value_name, std::string& target, Text help);
  /// Adds a flag that may be repeated. Every value is appended to `target`.
  void add_list(Text flag, Text value_name, std::vector<std::string>& target, Text help);

  /// Adds a flag whose value is a number from `least` to `most`.
  template <class T, class Target>
  void add_number(Text flag, Target& target, T least, T most, Text help) {
    add(flag, std::is_integral_v<T> ? "N" : "X", help,
        [=, &target](Text text) { target = parse_number<T>(flag, text, least, most); });
  }
  /// Adds a flag whose value is a positive whole number.
  template <class Target>
  void add_count(Text flag, Target& target, Text help) {
    add_number<std::int64_t>(flag, target, 1, kMaxCount, help);
  }
  /// Makes `parse` refuse these two flags together. --help says so too.
  void make_exclusive(Text flag, Text other);

  /// Stores the values. Returns false if it has answered --help or --version instead, and throws a
  /// one-line message for a bad flag.
  bool parse(int argc, const char* const* argv);

  // The rest are called after `parse`.

  /// Whether the user gave `flag`. False for a flag that this program does not have.
  bool is_given(Text flag) const;
  /// Throws if `flag` was given without `other`.
  void require_with(Text flag, Text other) const;
  /// Throws, quoting `reason`, if `flag` was given together with one of `others`.
  void refuse_with(Text flag, const std::vector<std::string>& others, Text reason) const;

 private:
  struct Parser;
  std::unique_ptr<Parser> parser_;
  std::string group_ = "Options";
};

}  // namespace common
