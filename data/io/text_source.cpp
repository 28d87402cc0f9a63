#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include <iconv.h>

#include <lockstep/core/message.hpp>
#include <lockstep/data/io/text_source.hpp>

namespace lockstep::detail {

class Converter {
 public:
  Converter(const char* from, const char* to) : handle_(iconv_open(to, from)) {
    if (reinterpret_cast<std::intptr_t>(handle_) == -1) {
      fail("[iconv] this system's C library cannot convert {} text to {}", from, to);
    }
  }
  Converter(const Converter&) = delete;
  Converter& operator=(const Converter&) = delete;
  ~Converter() { iconv_close(handle_); }

  /// Takes whole, valid characters from the front of `input` for as long as there are any.
  std::string convert(std::string_view& input) {
    constexpr std::size_t kMostGrowth = 3;  // Windows-1252's euro sign, in UTF-8.
    std::string output(kMostGrowth * input.size(), '\0');
    if (input.empty()) return output;
    char* from = const_cast<char*>(input.data());
    char* to = output.data();
    std::size_t unread = input.size();
    std::size_t room = output.size();
    iconv(handle_, &from, &unread, &to, &room);
    input.remove_prefix(input.size() - unread);
    output.resize(output.size() - room);
    return output;
  }

 private:
  iconv_t handle_;
};

namespace {

constexpr std::int64_t kBlockBytes = 1 << 18;

/// Null for 8-bit text. Without a mark, UTF-16 shows in the zero halves of digits and delimiters.
const char* utf16_order(std::string_view start) {
  if (start.starts_with("\xff\xfe")) return "UTF-16LE";
  if (start.starts_with("\xfe\xff")) return "UTF-16BE";
  std::array<std::size_t, 2> zeros{};
  for (std::size_t i = 0; i < start.size(); ++i) zeros[i % 2] += start[i] == '\0' ? 1 : 0;
  const std::size_t many = start.size() / 8;
  if (zeros[1] > many && zeros[1] > 8 * zeros[0]) return "UTF-16LE";
  if (zeros[0] > many && zeros[0] > 8 * zeros[1]) return "UTF-16BE";
  return nullptr;
}

}  // namespace

TextSource::TextSource(const os::InputFile& file) : content_(open_content(file)) {
  read_bytes();
  if (const char* order = utf16_order(bytes_)) {
    from_utf16_ = std::make_unique<Converter>(order, "UTF-8");
  }
  for (const std::string_view mark : {"\xff\xfe", "\xfe\xff", "\xef\xbb\xbf"}) {
    if (!bytes_.starts_with(mark)) continue;
    bytes_.erase(0, mark.size());
    break;
  }
}

TextSource::~TextSource() = default;

bool TextSource::read_bytes() {
  const std::size_t kept = bytes_.size();
  bytes_.resize(kept + std::min(kBlockBytes, content_->size_limit()));
  bytes_.resize(kept + content_->read(std::as_writable_bytes(std::span(bytes_).subspan(kept))));
  return bytes_.size() > kept;
}

std::string TextSource::read() {
  constexpr std::size_t kLongestCharacter = 4;
  if (bytes_.size() < kLongestCharacter) read_bytes();
  if (!from_utf16_) return std::exchange(bytes_, {});
  std::string_view rest = bytes_;
  std::string text = from_utf16_->convert(rest);
  damaged_ = text.empty() && !rest.empty();
  bytes_.erase(0, bytes_.size() - rest.size());
  return text;
}

std::optional<std::string> TextSource::to_utf8(std::string_view piece) {
  if (!from_utf8_) from_utf8_ = std::make_unique<Converter>("UTF-8", "UTF-16LE");
  std::string_view rest = piece;
  from_utf8_->convert(rest);  // Only to see how far it is valid.
  if (rest.empty()) return std::string(piece);
  if (!from_windows_) from_windows_ = std::make_unique<Converter>("WINDOWS-1252", "UTF-8");
  std::string text = from_windows_->convert(piece);
  if (!piece.empty()) return std::nullopt;
  return text;
}

}  // namespace lockstep::detail
