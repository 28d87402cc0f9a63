#define FMT_HEADER_ONLY
#include <fmt/format.h>

#include <lockstep/core/message.hpp>

namespace lockstep::detail {

std::string format_message(fmt::string_view pattern, fmt::format_args args) {
  return fmt::vformat(pattern, args);
}

std::string quote(std::string_view text) {
  std::string quoted = "'";
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    quoted += code < 0x20 || code == 0x7f ? fmt::format("\\x{:02x}", code) : std::string{letter};
  }
  return quoted + "'";
}

}  // namespace lockstep::detail
