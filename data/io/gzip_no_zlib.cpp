#include <array>

#include <lockstep/data/io/byte_source.hpp>

namespace lockstep::detail {

std::unique_ptr<ByteSource> open_gzip(const os::InputFile& file) {
  file.refuse("is gzipped, and this build of Lockstep has no zlib; unpack it with gunzip first");
}

std::unique_ptr<ByteSource> open_deflate(const FilePart& part) {
  part.refuse("is compressed, and this build of Lockstep has no zlib; save it with numpy.savez");
}

std::uint32_t update_crc32(std::uint32_t crc, std::span<const std::byte> bytes) {
  static constexpr auto kRemainders = [] {
    constexpr std::uint32_t kPolynomial = 0xedb88320;
    std::array<std::uint32_t, 256> table{};
    for (std::uint32_t byte = 0; byte < table.size(); ++byte) {
      std::uint32_t rest = byte;
      for (int bit = 0; bit < 8; ++bit) rest = rest >> 1 ^ (rest & 1) * kPolynomial;
      table[byte] = rest;
    }
    return table;
  }();
  crc = ~crc;
  for (const std::byte byte : bytes) {
    crc = crc >> 8 ^ kRemainders[(crc ^ std::to_integer<std::uint32_t>(byte)) & 0xff];
  }
  return ~crc;
}

}  // namespace lockstep::detail
