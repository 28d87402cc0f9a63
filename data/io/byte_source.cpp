#include <algorithm>
#include <array>

#include <lockstep/core/message.hpp>
#include <lockstep/data/io/byte_source.hpp>

namespace lockstep::detail {
namespace {

class PlainSource final : public ByteSource {
 public:
  explicit PlainSource(const FilePart& part) : part_(part), position_(part.begin) {}

  std::size_t read(std::span<std::byte> out) override {
    const std::int64_t count = std::min<std::int64_t>(std::ssize(out), part_.end - position_);
    part_.file.read(position_, out.first(count));
    position_ += count;
    return count;
  }

  std::int64_t size_limit() const override { return part_.end - part_.begin; }

 private:
  FilePart part_;
  std::int64_t position_;
};

}  // namespace

void FilePart::refuse(const std::string& problem) const {
  file.refuse(member.empty() ? problem
                             : message("has a member {} that {}", quote(member), problem));
}

std::unique_ptr<ByteSource> open_plain(const FilePart& part) {
  return std::make_unique<PlainSource>(part);
}

std::unique_ptr<ByteSource> open_content(const os::InputFile& file) {
  constexpr std::array kGzipMagic{std::byte{0x1f}, std::byte{0x8b}};
  std::array<std::byte, 2> start{};
  PlainSource({file}).read(start);
  return start == kGzipMagic ? open_gzip(file) : open_plain({file});
}

void require_modest_expansion(const os::InputFile& file, std::int64_t bytes) {
  // Small arrays of zeros reach deflate's best ratio, and harm nobody.
  constexpr std::int64_t kHarmlessMiB = 256;
  constexpr std::int64_t kMaxRatio = 200;
  if (bytes <= kHarmlessMiB << 20 || bytes / kMaxRatio <= file.size()) return;
  file.refuse(
      message("would unpack from {} to {} bytes, and the limit is {} MiB or {} times a file's "
              "size; if you trust it, store it without compression",
              file.size(), bytes, kHarmlessMiB, kMaxRatio));
}

}  // namespace lockstep::detail
