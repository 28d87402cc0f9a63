#pragma once

#include <string>
#include <type_traits>

#include <lockstep/core/error.hpp>

// Only fmt's light header is included here; message.cpp compiles the rest of it, once.
#if __has_include(<fmt/base.h>)
#include <fmt/base.h>
#else
#include <fmt/core.h>
#endif

namespace lockstep::detail {

/// Lets a message hold anything that has a `to_string`: shapes, dtypes, devices.
template <class T>
decltype(auto) printable(const T& value) {
  if constexpr (!std::is_arithmetic_v<T> && requires { to_string(value); }) {
    return to_string(value);
  } else {
    return value;
  }
}

template <class... Args>
using Pattern = fmt::format_string<decltype(printable(std::declval<const Args&>()))...>;

std::string format_message(fmt::string_view pattern, fmt::format_args args);

// Messages are rarely made. Keeping them out of line makes their callers quicker to compile.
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

template <class... Args>
[[noreturn, gnu::noinline, gnu::cold]] void fail(Pattern<Args...> pattern, const Args&... args) {
  throw Error(message<Args...>(pattern, args...));
}

/// Text from a file or a user, in quotes, with control characters escaped so that it stays on
/// one line and cannot drive the terminal.
std::string quote(std::string_view text);

}  // namespace lockstep::detail
