// An IDX file is two zero bytes, a type code, the number of dimensions, each size in four bytes,
// and the elements. Everything is big-endian.

#include <lockstep/autograd/graph.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/data/idx.hpp>
#include <lockstep/data/io/byte_source.hpp>
#include <lockstep/data/io/stored_type.hpp>

namespace lockstep::data {

using namespace detail;

namespace {

std::optional<StoredType> type_of(std::uint32_t magic) {
  switch (magic >> 8) {
    case 0x08: return std::uint8_t{};
    case 0x09: return std::int8_t{};
    case 0x0B: return std::int16_t{};
    case 0x0C: return std::int32_t{};
    case 0x0D: return float{};
    case 0x0E: return double{};
    default: return std::nullopt;
  }
}

}  // namespace

Tensor load_idx(const std::filesystem::path& path) {
  const os::InputFile file("load_idx", path);
  const std::unique_ptr<ByteSource> content = open_content(file);
  const auto read_word = [&] {
    std::array<std::byte, 4> bytes{};
    if (content->read(bytes) != bytes.size()) file.refuse("is too short to hold an IDX header");
    std::uint32_t word = 0;
    for (const std::byte byte : bytes) word = word << 8 | std::to_integer<std::uint32_t>(byte);
    return word;
  };

  const std::uint32_t magic = read_word();
  const std::optional<StoredType> type = type_of(magic);
  if (!type) file.refuse(message("is not an IDX file: it starts with 0x{:08x}", magic));
  const std::uint32_t dims = magic & 0xff;
  if (dims > Shape::kMaxDims) {
    file.refuse(message("has {} dimensions; a tensor has at most {}", dims, Shape::kMaxDims));
  }
  Shape shape;
  for (std::uint32_t d = 0; d < dims; ++d) shape.push_back(read_word());

  const std::int64_t header_bytes = 4 * (1 + dims);
  require_room({file}, content->size_limit() - header_bytes, *type, shape);
  return wrap(read_remaining_array({file}, *content, *type, std::endian::big, shape));
}

}  // namespace lockstep::data
