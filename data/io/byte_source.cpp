#include <algorithm>
#include <array>
#include <vector>

#include <zlib.h>

#include <lockstep/core/message.hpp>
#include <lockstep/data/io/byte_source.hpp>

namespace lockstep::detail {
namespace {

class PlainSource final : public ByteSource {
 public:
  explicit PlainSource(const os::InputFile& file) : file_(file) {}

  std::size_t read(std::span<std::byte> out) override {
    const std::int64_t count = std::min<std::int64_t>(std::ssize(out), file_.size() - position_);
    file_.read(position_, out.first(count));
    position_ += count;
    return count;
  }

  std::int64_t size_limit() const override { return file_.size(); }
  bool at_end() const { return position_ == file_.size(); }

 private:
  const os::InputFile& file_;
  std::int64_t position_ = 0;
};

class GzipSource final : public ByteSource, NonCopyable {
 public:
  explicit GzipSource(const os::InputFile& file)
      : file_(file), packed_(file), input_(std::min<std::int64_t>(file.size(), 1 << 18)) {
    // Adding 16 to the window size tells zlib to expect gzip's header and checksum.
    const int status = inflateInit2(&stream_, 16 + MAX_WBITS);
    if (status != Z_OK) file_.refuse(message("cannot be unpacked: {}", zError(status)));
  }
  ~GzipSource() override { inflateEnd(&stream_); }

  std::size_t read(std::span<std::byte> out) override {
    std::size_t written = 0;
    while (written < out.size() && !finished_) {
      if (stream_.avail_in == 0) {
        stream_.next_in = reinterpret_cast<Bytef*>(input_.data());
        stream_.avail_in = static_cast<uInt>(packed_.read(input_));
      }
      const auto room = static_cast<uInt>(std::min<std::size_t>(out.size() - written, 1U << 30));
      stream_.next_out = reinterpret_cast<Bytef*>(out.data() + written);
      stream_.avail_out = room;
      const int status = inflate(&stream_, Z_NO_FLUSH);
      written += room - stream_.avail_out;
      if (status == Z_STREAM_END) {
        // A second gzip stream may follow the first, as in the output of `cat a.gz b.gz`.
        finished_ = stream_.avail_in == 0 && packed_.at_end();
        inflateReset(&stream_);
      } else if (status == Z_BUF_ERROR) {
        file_.refuse("is truncated: its compressed data ends early");
      } else if (status == Z_MEM_ERROR) {
        throw std::bad_alloc();
      } else if (status != Z_OK) {
        file_.refuse(message("is damaged: zlib says {}",
                             quote(stream_.msg != nullptr ? stream_.msg : zError(status))));
      }
    }
    return written;
  }

  std::int64_t size_limit() const override { return max_inflated_size(file_.size()); }

 private:
  const os::InputFile& file_;
  PlainSource packed_;
  std::vector<std::byte> input_;
  z_stream stream_{};
  bool finished_ = false;
};

}  // namespace

void FileOrMember::refuse(const std::string& problem) const {
  file.refuse(member.empty() ? problem
                             : message("has a member {} that {}", quote(member), problem));
}

std::unique_ptr<ByteSource> open_content(const os::InputFile& file) {
  constexpr std::array kGzipMagic{std::byte{0x1f}, std::byte{0x8b}};
  std::array<std::byte, 2> start{};
  PlainSource(file).read(start);
  if (start == kGzipMagic) return std::make_unique<GzipSource>(file);
  return std::make_unique<PlainSource>(file);
}

std::int64_t max_inflated_size(std::int64_t packed_bytes) {
  constexpr std::int64_t kBestDeflateRatio = 1032;
  return std::min(packed_bytes, INT64_MAX / kBestDeflateRatio) * kBestDeflateRatio;
}

void require_modest_expansion(const os::InputFile& file, std::int64_t bytes) {
  // Small results are always allowed, because an honest array of zeros reaches deflate's best
  // ratio.
  constexpr std::int64_t kHarmlessMiB = 256;
  constexpr std::int64_t kMaxRatio = 200;
  if (bytes <= kHarmlessMiB << 20 || bytes / kMaxRatio <= file.size()) return;
  file.refuse(
      message("would unpack from {} to {} bytes, and the limit is {} MiB or {} times a file's "
              "size; if you trust it, store it without compression",
              file.size(), bytes, kHarmlessMiB, kMaxRatio));
}

}  // namespace lockstep::detail
