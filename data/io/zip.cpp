// A zip archive is its members, each behind a local header; a directory that lists them; and an
// end record that locates the directory. A number too large for its field is all ones there, and
// stands in a "zip64" record instead. Everything is little-endian.

#include <algorithm>
#include <array>
#include <string_view>

#include <lockstep/core/message.hpp>
#include <lockstep/data/io/zip.hpp>

namespace lockstep::detail {
namespace {

constexpr std::string_view kLocalHeader = "PK\3\4";
constexpr std::string_view kDirectoryEntry = "PK\1\2";
constexpr std::string_view kEnd = "PK\5\6";
constexpr std::string_view kZip64End = "PK\6\6";
constexpr std::string_view kZip64Locator = "PK\6\7";
constexpr std::int64_t kMaxDirectoryBytes = 100'000'000;

std::string read_range(const os::InputFile& file, std::int64_t begin, std::int64_t size) {
  if (begin < 0 || size > file.size() - begin) {
    file.refuse("is damaged: its zip directory points outside the file");
  }
  std::string bytes(size, '\0');
  file.read(begin, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

/// Takes one field after another from a record, and never goes past its end.
class Fields {
 public:
  Fields(const os::InputFile& file, std::string_view bytes) : file_(file), rest_(bytes) {}

  std::size_t remaining() const { return rest_.size(); }

  std::string_view take(std::size_t count) {
    if (count > rest_.size()) file_.refuse("is damaged: a zip record ends early");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  std::int64_t number(std::size_t bytes) {
    const std::string_view digits = take(bytes);
    std::uint64_t value = 0;
    for (std::size_t i = bytes; i-- > 0;) value = value << 8 | static_cast<std::uint8_t>(digits[i]);
    // This leaves room to add a few of them.
    if (value >> 60 != 0) file_.refuse(message("is damaged: it claims a size of {}", value));
    return static_cast<std::int64_t>(value);
  }

  void expect(std::string_view signature) {
    if (take(signature.size()) != signature) {
      file_.refuse("is damaged: a zip record is not where it should be");
    }
  }

 private:
  const os::InputFile& file_;
  std::string_view rest_;
};

struct Directory {
  std::int64_t entries;
  std::int64_t size;
  std::int64_t begin;
};

constexpr std::int64_t kEndBytes = 22;

/// Only a comment follows the end record, whose last field is that comment's length.
std::int64_t find_end_record(const os::InputFile& file) {
  const std::int64_t begin = std::max<std::int64_t>(0, file.size() - kEndBytes - UINT16_MAX);
  const std::string tail = read_range(file, begin, file.size() - begin);
  for (std::int64_t at = std::ssize(tail) - kEndBytes; at >= 0; --at) {
    Fields record(file, std::string_view(tail).substr(at));
    if (!record.take(kEndBytes - 2).starts_with(kEnd)) continue;
    const std::size_t comment_bytes = record.number(2);
    if (comment_bytes <= record.remaining()) return begin + at;
  }
  file.refuse("is truncated or is not a zip archive: it does not end with a zip directory");
}

Directory find_directory(const os::InputFile& file) {
  constexpr std::int64_t kLocatorBytes = 20;
  constexpr std::int64_t kZip64EndBytes = 56;
  const std::int64_t end = find_end_record(file);
  if (end >= kLocatorBytes) {
    const std::string locator_bytes = read_range(file, end - kLocatorBytes, kLocatorBytes);
    if (Fields locator(file, locator_bytes); locator.take(8).starts_with(kZip64Locator)) {
      const std::string bytes = read_range(file, locator.number(8), kZip64EndBytes);
      Fields record(file, bytes);
      record.expect(kZip64End);
      record.take(28);  // Its size, versions and disks.
      return {.entries = record.number(8), .size = record.number(8), .begin = record.number(8)};
    }
  }
  const std::string bytes = read_range(file, end, kEndBytes);
  Fields record(file, bytes);
  record.take(10);  // The signature and disks.
  return {.entries = record.number(2), .size = record.number(4), .begin = record.number(4)};
}

/// Replaces each of `numbers` that is all ones by its value in the zip64 block of `extra`.
void widen(const os::InputFile& file, std::string_view extra,
           const std::array<std::int64_t*, 3>& numbers) {
  constexpr std::int64_t kZip64Block = 1;
  for (Fields blocks(file, extra); blocks.remaining() >= 4;) {
    const std::int64_t kind = blocks.number(2);
    Fields block(file, blocks.take(blocks.number(2)));
    if (kind != kZip64Block) continue;
    for (std::int64_t* number : numbers) {
      if (*number == UINT32_MAX) *number = block.number(8);
    }
    return;
  }
}

/// Returns where the data after the local header at `position` begins.
std::int64_t skip_local_header(const FilePart& part, std::int64_t position) {
  constexpr std::int64_t kFixedBytes = 30;
  const std::string bytes = read_range(part.file, position, kFixedBytes + std::ssize(part.member));
  Fields header(part.file, bytes);
  header.expect(kLocalHeader);
  header.take(22);  // What the directory says too; a writer that cannot seek leaves zeros here.
  const std::int64_t name_bytes = header.number(2);
  const std::int64_t extra_bytes = header.number(2);
  if (name_bytes != std::ssize(part.member) || header.take(name_bytes) != part.member) {
    part.refuse("is damaged: its own header gives another name");
  }
  return position + kFixedBytes + name_bytes + extra_bytes;
}

struct DirectoryEntry {
  ZipMember member;
  std::int64_t header_begin;
};

DirectoryEntry take_entry(const os::InputFile& file, Fields& directory) {
  constexpr std::int64_t kEncrypted = 1;
  constexpr std::int64_t kStored = 0;
  constexpr std::int64_t kDeflated = 8;
  directory.expect(kDirectoryEntry);
  directory.take(4);  // Versions.
  const std::int64_t flags = directory.number(2);
  const std::int64_t method = directory.number(2);
  directory.take(4);  // The time.
  const auto crc = static_cast<std::uint32_t>(directory.number(4));
  std::int64_t packed_size = directory.number(4);
  std::int64_t unpacked_size = directory.number(4);
  const std::int64_t name_bytes = directory.number(2);
  const std::int64_t extra_bytes = directory.number(2);
  const std::int64_t comment_bytes = directory.number(2);
  directory.take(8);  // The disk and attributes.
  std::int64_t header_begin = directory.number(4);
  FilePart part{.file = file, .member = std::string(directory.take(name_bytes))};
  widen(file, directory.take(extra_bytes), {&unpacked_size, &packed_size, &header_begin});
  directory.take(comment_bytes);

  if ((flags & kEncrypted) != 0) part.refuse("is encrypted");
  if (method != kStored && method != kDeflated) {
    part.refuse(message("is compressed by zip method {}; only deflate can be read", method));
  }
  if (method == kStored && packed_size != unpacked_size) {
    part.refuse(
        message("is damaged: it is stored in {} bytes, but claims {}", packed_size, unpacked_size));
  }
  part.begin = skip_local_header(part, header_begin);
  part.end = part.begin + packed_size;
  return {{part, unpacked_size, crc, method == kDeflated}, header_begin};
}

/// Members that shared their bytes could make a small file unpack to any size.
void require_apart(const std::vector<DirectoryEntry>& entries, std::int64_t directory_begin) {
  std::vector<const DirectoryEntry*> last_first;
  last_first.reserve(entries.size());
  for (const DirectoryEntry& entry : entries) last_first.push_back(&entry);
  std::ranges::sort(last_first, std::greater{}, &DirectoryEntry::header_begin);
  std::int64_t next_begin = directory_begin;
  for (const DirectoryEntry* entry : last_first) {
    const FilePart& part = entry->member.part;
    if (part.end > next_begin) part.refuse("is damaged: it overlaps what follows it");
    next_begin = entry->header_begin;
  }
}

class MemberSource final : public ByteSource {
 public:
  explicit MemberSource(const ZipMember& member)
      : member_(member),
        content_(member.deflated ? open_deflate(member.part) : open_plain(member.part)) {}

  std::size_t read(std::span<std::byte> out) override {
    const std::size_t count = content_->read(out);
    crc_ = update_crc32(crc_, out.first(count));
    position_ += count;
    const bool ended = count < out.size();
    if (ended ? position_ != member_.unpacked_size : position_ > member_.unpacked_size) {
      member_.part.refuse(
          message("is damaged: it does not unpack to the {} bytes claimed", member_.unpacked_size));
    }
    if (ended && crc_ != member_.crc) member_.part.refuse("is damaged: its checksum is wrong");
    return count;
  }

  std::int64_t size_limit() const override {
    return std::min(member_.unpacked_size, content_->size_limit());
  }

 private:
  ZipMember member_;
  std::unique_ptr<ByteSource> content_;
  std::int64_t position_ = 0;
  std::uint32_t crc_ = 0;
};

}  // namespace

std::vector<ZipMember> list_zip(const os::InputFile& file) {
  const Directory directory = find_directory(file);
  if (directory.size > kMaxDirectoryBytes) {
    file.refuse(message("claims a zip directory of {} bytes; the limit is {}", directory.size,
                        kMaxDirectoryBytes));
  }
  const std::string bytes = read_range(file, directory.begin, directory.size);
  std::vector<DirectoryEntry> entries;
  for (Fields rest(file, bytes); rest.remaining() > 0;) entries.push_back(take_entry(file, rest));
  if (std::ssize(entries) != directory.entries) {
    file.refuse(message("is damaged: it claims {} members, but lists {}", directory.entries,
                        entries.size()));
  }
  require_apart(entries, directory.begin);

  std::vector<ZipMember> members;
  std::int64_t unpacked_size = 0;
  for (const DirectoryEntry& entry : entries) {
    unpacked_size += entry.member.unpacked_size;
    require_modest_expansion(file, unpacked_size);
    if (!entry.member.part.member.ends_with('/')) members.push_back(entry.member);
  }
  return members;
}

std::unique_ptr<ByteSource> open_member(const ZipMember& member) {
  return std::make_unique<MemberSource>(member);
}

}  // namespace lockstep::detail
