#include <algorithm>
#include <cstdint>
#include <string_view>
#include <utility>

#include <lockstep/core/message.hpp>
#include <lockstep/data/io/text_source.hpp>

namespace lockstep::detail {
namespace {

/// Returns where the first code point above U+10FFFF starts in `text`, or the size of `text`. Such
/// a code point is not Unicode, but glibc's iconv lets it through.
std::size_t find_beyond_unicode(std::string_view text) {
  std::size_t first = text.size();
  // U+110000 starts with the bytes F4 90. One search for each lead byte is faster than a loop over
  // the text, because `find` is vectorised.
  for (const char lead : std::string_view("\xf4\xf5\xf6\xf7\xf8\xf9\xfa\xfb\xfc\xfd")) {
    for (std::size_t at = text.find(lead); at < first; at = text.find(lead, at + 1)) {
      if (text.substr(at, 2) >= "\xf4\x90") first = at;
    }
  }
  return first;
}

bool is_all_ascii(std::string_view text) {
  unsigned char bits = 0;
  for (const unsigned char byte : text) bits |= byte;
  return bits < 0x80;
}

}  // namespace

TextSource::TextSource(const os::InputFile& file, const std::string& encoding)
    : content_(open_content(file)), is_utf8_(encoding == "UTF-8") {
  fill_buffer();
  // These are the first bytes of a zip archive, such as an .xlsx file, and of an .xls file.
  if (buffer_.starts_with("PK\x03\x04") || buffer_.starts_with("\xd0\xcf\x11\xe0")) {
    file.refuse("is a workbook or an archive, not text; save the sheet as CSV");
  }
  if (buffer_.starts_with("PAR1\x15")) {
    file.refuse(
        "is a Parquet file, not text; convert it with "
        "pandas.read_parquet(path).to_csv(out, index=False)");
  }
  // To iconv, an empty name means the locale's encoding, which would differ between machines.
  converter_ = iconv_open("UTF-8", encoding.empty() ? "none" : encoding.c_str());
  if (reinterpret_cast<std::intptr_t>(converter_) == -1) {
    file.refuse(message("cannot be read as {}: the encoding is unknown; see iconv --list",
                        quote(encoding)));
  }
}

std::string TextSource::read() {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  std::string text;
  while (text.empty() && !at_end_) {
    text = convert_buffer();
    if (std::exchange(at_start_, false) && text.starts_with(kByteOrderMark)) {
      text.erase(0, kByteOrderMark.size());
    }
    if (!at_end_) fill_buffer();
  }
  return text;
}

void TextSource::fill_buffer() {
  constexpr std::int64_t kBlockBytes = 1 << 18;
  const std::size_t kept = buffer_.size();
  buffer_.resize(std::min(kBlockBytes, content_->size_limit()));
  buffer_.resize(kept + content_->read(std::as_writable_bytes(std::span(buffer_).subspan(kept))));
}

std::string TextSource::convert_buffer() {
  // ASCII is valid UTF-8 already, and iconv would take longer over it than the parser does.
  if (is_utf8_ && !buffer_.empty() && is_all_ascii(buffer_)) return std::exchange(buffer_, {});

  // If the text outgrows this room, iconv stops early and the rest waits for the next call.
  std::string text(2 * buffer_.size() + 64, '\0');
  char* input = buffer_.data();
  char* output = text.data();
  std::size_t unread = buffer_.size();
  std::size_t room = text.size();
  // A null input tells iconv that the file has ended, so it writes any character that it held back.
  iconv(converter_, buffer_.empty() ? nullptr : &input, &unread, &output, &room);
  text.resize(text.size() - room);

  // iconv stops before an invalid character, and before one that the block's edge divides. The
  // next block completes the latter, so only a call that converts nothing shows invalid bytes.
  const bool is_stuck = unread == buffer_.size();
  const std::size_t valid = find_beyond_unicode(text);
  found_invalid_bytes_ = (is_stuck && unread > 0) || valid < text.size();
  at_end_ = is_stuck || found_invalid_bytes_;
  buffer_.erase(0, buffer_.size() - unread);
  text.resize(valid);
  return text;
}

}  // namespace lockstep::detail
