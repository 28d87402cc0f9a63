#pragma once

// The element types that files can hold, and their conversion to a tensor's dtypes.

#include <bit>
#include <functional>
#include <optional>
#include <span>
#include <variant>

#include <lockstep/core/array.hpp>
#include <lockstep/data/io/byte_source.hpp>

namespace lockstep::detail {

struct Float16Bits {
  std::uint16_t bits;
};

struct BoolByte {
  std::uint8_t byte;
};

/// Names an element type by holding a zero of it.
using StoredType =
    std::variant<BoolByte, std::uint8_t, std::uint16_t, std::uint32_t, std::int8_t, std::int16_t,
                 std::int32_t, std::int64_t, Float16Bits, BFloat16, float, double>;

/// Returns the number of bytes that an array takes in a file, or nothing if the shape is invalid.
std::optional<std::int64_t> stored_bytes(StoredType type, const Shape& shape);

/// Reads a CPU array through `read`, which must fill the span that it is given. A type that
/// tensors lack is widened without loss: integers to int64, and 16-bit floats to float32.
Array read_array(StoredType type, std::endian order, const Shape& shape,
                 const std::function<void(std::span<std::byte>)>& read);

/// Throws if the array that a header describes does not fit in the `room` bytes after the header,
/// or if it would make the file a decompression bomb.
void require_room(const FileOrMember& input, std::int64_t room, StoredType type,
                  const Shape& shape);

/// Reads the rest of `content` as an array, and throws if it is too short or too long. Call
/// `require_room` first, because this function allocates the whole array at once.
Array read_remaining_array(const FileOrMember& input, ByteSource& content, StoredType type,
                           std::endian order, const Shape& shape);

}  // namespace lockstep::detail
