#include <algorithm>
#include <array>

#include <lockstep/core/message.hpp>
#include <lockstep/data/io/zip_archive.hpp>

namespace lockstep::detail {

class ZipArchive::MemberSource final : public ByteSource {
 public:
  MemberSource(const ZipArchive& owner, const Member& member, zip_flags_t flags)
      : owner_(owner),
        member_(member),
        stream_(zip_fopen_index(owner.archive_.get(), member.index, flags), zip_fclose) {
    if (!stream_) owner.refuse(member.input, zip_get_error(owner.archive_.get()));
  }

  std::size_t read(std::span<std::byte> out) override {
    std::size_t written = 0;
    while (written < out.size()) {
      const zip_int64_t count = zip_fread(stream_.get(), &out[written], out.size() - written);
      if (count < 0) owner_.refuse(member_.input, zip_file_get_error(stream_.get()));
      if (count == 0) break;
      written += count;
    }
    position_ += written;
    if (written < out.size() ? position_ != member_.size : position_ > member_.size) {
      member_.input.refuse(
          message("is damaged: it does not unpack to the {} bytes claimed", member_.size));
    }
    return written;
  }

  std::int64_t size_limit() const override { return member_.size_limit; }

 private:
  const ZipArchive& owner_;
  const Member& member_;
  std::unique_ptr<zip_file_t, decltype(&zip_fclose)> stream_;
  std::int64_t position_ = 0;
};

ZipArchive::ZipArchive(const os::InputFile& file) : file_(file) {
  open_directory();
  std::vector<std::pair<Extent, std::size_t>> extents;
  std::int64_t total_size = 0;
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive_.get(), 0); ++index) {
    zip_stat_t entry;
    if (zip_stat_index(archive_.get(), index, ZIP_FL_ENC_RAW, &entry) != 0) {
      refuse({file}, zip_get_error(archive_.get()));
    }
    const FileOrMember input{file, entry.name};
    if (input.member.ends_with('/') && entry.size == 0) continue;
    // This bound keeps the sums below from overflowing.
    if (std::max(entry.size, entry.comp_size) >> 60 != 0) input.refuse("claims an impossible size");
    const auto size = static_cast<std::int64_t>(entry.size);
    const auto packed_size = static_cast<std::int64_t>(entry.comp_size);
    const int method = entry.comp_method;
    if (entry.encryption_method != ZIP_EM_NONE) input.refuse("is encrypted");
    if (method != ZIP_CM_STORE && method != ZIP_CM_DEFLATE) {
      input.refuse(message("is compressed by zip method {}; only deflate can be read", method));
    }
    if (method == ZIP_CM_STORE && packed_size != size) {
      input.refuse(
          message("is damaged: it is stored in {} bytes, but claims {}", packed_size, size));
    }
    if (size == 0 || packed_size == 0) input.refuse("is empty");
    if (packed_size > file.size()) input.refuse("is damaged: it is larger than the file");
    total_size += size;
    require_modest_expansion(file, total_size);
    members_.push_back({input, entry.index, size, std::min(size, max_inflated_size(packed_size))});
    extents.emplace_back(locate(members_.back(), packed_size), members_.size() - 1);
  }

  // Members that shared their bytes would let a small file unpack to a huge size.
  std::ranges::sort(extents, std::greater{}, [](const auto& pair) { return pair.first.begin; });
  std::int64_t next_begin = file.size();
  for (const auto& [extent, member] : extents) {
    if (extent.end > next_begin)
      members_[member].input.refuse("is damaged: it overlaps what follows it");
    next_begin = extent.begin;
  }
}

std::unique_ptr<ByteSource> ZipArchive::open(const Member& member) {
  return std::make_unique<MemberSource>(*this, member, 0);
}

// libzip reads the file only through this function, so we can limit and observe what it reads.
zip_int64_t ZipArchive::answer_libzip(void* data, zip_uint64_t length, zip_source_cmd_t command) {
  constexpr std::int64_t kMaxDirectoryBytes = 100'000'000;
  switch (command) {
    case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    case ZIP_SOURCE_TELL: return position_;
    case ZIP_SOURCE_STAT:
      static_cast<zip_stat_t*>(data)->size = file_.size();
      static_cast<zip_stat_t*>(data)->valid |= ZIP_STAT_SIZE;
      return sizeof(zip_stat_t);
    case ZIP_SOURCE_SEEK:
      position_ = zip_source_seek_compute_offset(position_, file_.size(), data, length, nullptr);
      // A seek outside the file stops at its end, and libzip then reports that data is missing.
      if (position_ < 0) position_ = file_.size();
      return 0;
    case ZIP_SOURCE_READ:
      length = std::min<zip_uint64_t>(length, file_.size() - position_);
      if (!archive_) directory_bytes_read_ += length;
      if (directory_bytes_read_ > kMaxDirectoryBytes) {
        file_.refuse(
            message("has a zip directory beyond the limit of {} bytes", kMaxDirectoryBytes));
      }
      file_.read(position_, {static_cast<std::byte*>(data), length});
      lowest_read_ = std::min(lowest_read_, position_);
      position_ += length;
      return static_cast<zip_int64_t>(length);
    default: return 0;
  }
}

void ZipArchive::open_directory() {
  const auto callback = [](void* self, void* data, zip_uint64_t length, zip_source_cmd_t command) {
    auto& archive = *static_cast<ZipArchive*>(self);
    try {
      if (!archive.read_failure_) return archive.answer_libzip(data, length, command);
    } catch (...) {
      archive.read_failure_ = std::current_exception();
    }
    return zip_int64_t{-1};
  };
  zip_error_t error;
  zip_error_init_with_code(&error, ZIP_ER_NOZIP);
  // libzip would take an empty file for an empty archive.
  if (file_.size() == 0) refuse({file_}, &error);
  // ZIP_CHECKCONS is left off. It does not find overlaps, and it can reject what NumPy writes.
  zip_source_t* source = zip_source_function_create(callback, this, &error);
  archive_.reset(zip_open_from_source(source, ZIP_RDONLY, &error));
  if (archive_) return;
  zip_source_free(source);
  refuse({file_}, &error);
}

// libzip does not say where a member lies. To find out, we let it read the member's first packed
// byte, for which it must first read the member's own header, and watch the offsets.
ZipArchive::Extent ZipArchive::locate(const Member& member, std::int64_t packed_size) {
  lowest_read_ = file_.size();
  std::array<std::byte, 1> first_byte{};
  MemberSource(*this, member, ZIP_FL_COMPRESSED).read(first_byte);
  const std::int64_t data_begin = position_ - 1;

  // The checksum does not cover the name, so check the directory's copy against the header's.
  constexpr std::int64_t kFixedHeaderBytes = 30;
  const std::string& name = member.input.member;
  std::string header(
      std::clamp<std::int64_t>(data_begin - lowest_read_, 0, kFixedHeaderBytes + std::ssize(name)),
      '\0');
  file_.read(lowest_read_, std::as_writable_bytes(std::span(header)));
  if (header.find(name) == std::string::npos) {
    member.input.refuse("is damaged: its own header gives another name");
  }
  return {lowest_read_, data_begin + packed_size};
}

void ZipArchive::refuse(const FileOrMember& input, zip_error_t* error) const {
  const std::string cause = quote(zip_error_strerror(error));
  const int code = zip_error_code_zip(error);
  zip_error_fini(error);
  if (read_failure_) std::rethrow_exception(read_failure_);
  if (code == ZIP_ER_MEMORY) throw std::bad_alloc();
  if (code == ZIP_ER_CRC) input.refuse("is damaged: its checksum is wrong");
  input.refuse(message("is {}: libzip says {}",
                       archive_ ? "damaged" : "truncated, damaged or not a zip archive", cause));
}

}  // namespace lockstep::detail
