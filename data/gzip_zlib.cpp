#include <algorithm>
#include <vector>

#include <zlib.h>

#include <lockstep/core/message.hpp>
#include <lockstep/data/byte_source.hpp>

namespace lockstep::detail {
namespace {

class GzipSource final : public ByteSource {
 public:
  explicit GzipSource(const os::InputFile& file) : file_(file) {
    constexpr int kGzipWrapper = 16;
    if (inflateInit2(&stream_, kGzipWrapper + MAX_WBITS) != Z_OK) {
      file_.refuse("cannot be unpacked: zlib did not start");
    }
  }
  GzipSource(const GzipSource&) = delete;
  GzipSource& operator=(const GzipSource&) = delete;
  ~GzipSource() override { inflateEnd(&stream_); }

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
        // Another member may follow, as `cat a.gz b.gz` makes.
        finished_ = stream_.avail_in == 0 && position_ == file_.size();
        inflateReset(&stream_);
      } else if (status == Z_BUF_ERROR) {
        file_.refuse("is truncated: its gzip data ends early");
      } else if (status != Z_OK) {
        file_.refuse(message("is damaged: gzip says {}",
                             quote(stream_.msg != nullptr ? stream_.msg : zError(status))));
      }
    }
    return written;
  }

  std::int64_t size_limit() const override {
    constexpr std::int64_t kBestDeflateRatio = 1032;
    return file_.size() * kBestDeflateRatio;
  }

 private:
  void refill() {
    const std::int64_t count = std::min<std::int64_t>(std::ssize(input_), file_.size() - position_);
    file_.read(position_, std::span(input_).first(count));
    position_ += count;
    stream_.next_in = reinterpret_cast<Bytef*>(input_.data());
    stream_.avail_in = static_cast<uInt>(count);
  }

  const os::InputFile& file_;
  std::vector<std::byte> input_ = std::vector<std::byte>(1 << 18);
  std::int64_t position_ = 0;
  z_stream stream_{};
  bool finished_ = false;
};

}  // namespace

std::unique_ptr<ByteSource> open_gzip(const os::InputFile& file) {
  return std::make_unique<GzipSource>(file);
}

}  // namespace lockstep::detail
