#include <algorithm>
#include <array>

#include <lockstep/data/byte_source.hpp>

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

 private:
  const os::InputFile& file_;
  std::int64_t position_ = 0;
};

}  // namespace

std::unique_ptr<ByteSource> open_content(const os::InputFile& file) {
  constexpr std::array kGzipMagic{std::byte{0x1f}, std::byte{0x8b}};
  std::array<std::byte, 2> start{};
  PlainSource(file).read(start);
  if (start == kGzipMagic) return open_gzip(file);
  return std::make_unique<PlainSource>(file);
}

}  // namespace lockstep::detail
