#pragma once

// Formatting of error messages, with fmt's `{}` syntax.

#include <string>
#include <type_traits>

#include <lockstep/core/error.hpp>

// Only fmt's small header is included here. message.cpp compiles the rest of the library, once.
#if __has_include(<fmt/base.h>)
#include <fmt/base.h>
#else
#include <fmt/core.h>
#endif

namespace lockstep::detail {

/// Converts `value` with its `to_string` if it has one, so that a message can contain shapes,
/// dtypes and devices.
template <class T>
decltype(auto) printable(const T& value) {
  if constexpr (!std::is_arithmetic_v<T> && requires { to_string(value); }) {
    return to_string(value);
  } else {
    return value;
  }
}

/// A format string that is checked against `Args` at compile time.
template <class... Args>
using Pattern = fmt::format_string<decltype(printable(std::declval<const Args&>()))...>;

/// The part of `message` that is not a template.
std::string format_message(fmt::string_view pattern, fmt::format_args args);

/// Replaces each `{}` in `pattern` with the next argument. It is never inlined, because it seldom
/// runs and inlining would slow the compilation of every caller.
template <class... Args>
[[gnu::noinline, gnu::cold]] std::string message(Pattern<Args...> pattern, const Args&... args) {
#if FMT_VERSION >= 100000
  const fmt::string_view text = pattern.get();
#else
  const fmt::string_view text = pattern;
#endif
  return [text](const auto&... values) {
    return format_message(text, fmt::make_format_args(values...));
  }(printable(args)...);
}

/// Throws an `Error` whose text is `message(pattern, args...)`.
template <class... Args>
[[noreturn, gnu::noinline, gnu::cold]] void fail(Pattern<Args...> pattern, const Args&... args) {
  throw Error(message<Args...>(pattern, args...));
}

/// Puts text from a file or a user in quotes, for a message. Control characters are escaped, so
/// that the text stays on one line and cannot send commands to the terminal.
std::string quote(std::string_view text);

}  // namespace lockstep::detail
