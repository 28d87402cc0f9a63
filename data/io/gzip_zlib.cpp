#include <algorithm>
#include <vector>

#include <zlib.h>

#include <lockstep/core/message.hpp>
#include <lockstep/data/io/byte_source.hpp>

namespace lockstep::detail {
namespace {

// zlib is told the wrapper through its window size.
constexpr int kGzipWrapper = 16 + MAX_WBITS;
constexpr int kNoWrapper = -MAX_WBITS;

class InflatingSource final : public ByteSource {
 public:
  InflatingSource(const FilePart& part, int wrapper)
      : part_(part),
        packed_(open_plain(part)),
        unread_(packed_->size_limit()),
        input_(std::min<std::int64_t>(unread_, 1 << 18)) {
    if (inflateInit2(&stream_, wrapper) != Z_OK) {
      part_.refuse("cannot be unpacked: zlib did not start");
    }
  }
  InflatingSource(const InflatingSource&) = delete;
  InflatingSource& operator=(const InflatingSource&) = delete;
  ~InflatingSource() override { inflateEnd(&stream_); }

  std::size_t read(std::span<std::byte> out) override {
    std::size_t written = 0;
    while (written < out.size() && !finished_) {
      if (stream_.avail_in == 0) refill();
      const auto room = static_cast<uInt>(std::min<std::size_t>(out.size() - written, 1U << 30));
      stream_.next_out = reinterpret_cast<Bytef*>(out.data() + written);
      stream_.avail_out = room;
      const int status = inflate(&stream_, Z_NO_FLUSH);
      written += room - stream_.avail_out;
      if (status == Z_STREAM_END) {
        // Another stream may follow, as `cat a.gz b.gz` makes.
        finished_ = stream_.avail_in == 0 && unread_ == 0;
        inflateReset(&stream_);
      } else if (status == Z_BUF_ERROR) {
        part_.refuse("is truncated: its compressed data ends early");
      } else if (status != Z_OK) {
        part_.refuse(message("is damaged: zlib says {}",
                             quote(stream_.msg != nullptr ? stream_.msg : zError(status))));
      }
    }
    return written;
  }

  std::int64_t size_limit() const override {
    constexpr std::int64_t kBestDeflateRatio = 1032;
    return std::min(packed_->size_limit(), INT64_MAX / kBestDeflateRatio) * kBestDeflateRatio;
  }

 private:
  void refill() {
    stream_.next_in = reinterpret_cast<Bytef*>(input_.data());
    stream_.avail_in = static_cast<uInt>(packed_->read(input_));
    unread_ -= stream_.avail_in;
  }

  FilePart part_;
  std::unique_ptr<ByteSource> packed_;
  std::int64_t unread_;
  std::vector<std::byte> input_;
  z_stream stream_{};
  bool finished_ = false;
};

}  // namespace

std::unique_ptr<ByteSource> open_gzip(const os::InputFile& file) {
  return std::make_unique<InflatingSource>(FilePart{file}, kGzipWrapper);
}

std::unique_ptr<ByteSource> open_deflate(const FilePart& part) {
  return std::make_unique<InflatingSource>(part, kNoWrapper);
}

std::uint32_t update_crc32(std::uint32_t crc, std::span<const std::byte> bytes) {
  if (bytes.empty()) return crc;  // zlib takes a null pointer as the order to start again.
  return crc32_z(crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

}  // namespace lockstep::detail
