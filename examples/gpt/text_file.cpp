#include "text_file.hpp"

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <utility>

#include "../common/text.hpp"

namespace gpt {
namespace {

std::string read_bytes(const std::string& path) {
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::status(path, error);
  if (error) common::refuse(path, "cannot be read: ", error.message());
  if (!is_regular_file(status)) common::refuse(path, "cannot be read: it is not a regular file");
  std::string bytes(std::filesystem::file_size(path), '\0');
  if (!std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes)))
    common::refuse(path, "cannot be read: ", std::generic_category().message(errno));
  return bytes;
}

}  // namespace

std::string in_plain_form(std::string text) {
  constexpr std::string_view kByteOrderMark = "\ufeff";
  std::size_t kept = 0;
  const std::size_t start = text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0;
  for (std::size_t i = start; i < text.size(); ++i) {
    if (text[i] == '\r' && text[i + 1] == '\n') continue;
    text[kept++] = text[i] == '\r' ? '\n' : text[i];
  }
  text.resize(kept);
  return text;
}

void require_utf8(std::string_view text, const std::string& name) {
  for (std::size_t at = 0; at < text.size();) {
    const common::Character character = common::first_character(text.substr(at));
    if (character.code < 0) {
      throw std::runtime_error(common::concat(
          name, " is not UTF-8 in line ", std::ranges::count(text.substr(0, at), '\n') + 1,
          "; save it as UTF-8, or convert it with a command such as iconv -f windows-1252"));
    }
    at += character.length;
  }
}

std::string read_text(const std::string& path) {
  std::string text = read_bytes(path);
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
    common::refuse(path, "is UTF-16; save it as UTF-8, or convert it with iconv -f utf-16");
  if (text.find('\0') != std::string::npos)
    common::refuse(path, "is not plain text, since it has zero bytes; save it as text in UTF-8");
  text = in_plain_form(std::move(text));
  require_utf8(text, common::in_quotes(path));
  return text;
}

}  // namespace gpt
