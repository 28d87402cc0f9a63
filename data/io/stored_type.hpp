#pragma once

// The number types that files hold, and how they become a tensor's.

#include <bit>
#include <functional>
#include <optional>
#include <span>

#include <lockstep/core/array.hpp>
#include <lockstep/data/io/byte_source.hpp>

namespace lockstep::detail {

enum class StoredType : std::uint8_t {
  Bool,
  UInt8,
  UInt16,
  UInt32,
  Int8,
  Int16,
  Int32,
  Int64,
  Float16,
  BFloat16,
  Float32,
  Float64
};

/// The bytes that an array takes in a file. Empty if the shape is not valid.
std::optional<std::int64_t> stored_bytes(StoredType type, const Shape& shape);

/// Reads a CPU array through `read`, which must fill the span that it is given. Types that
/// tensors lack widen without loss: integers to int64, and 16-bit floats to float32.
Array read_array(StoredType type, std::endian order, const Shape& shape,
                 const std::function<void(std::span<std::byte>)>& read);

/// Refuses a header whose array cannot lie in the `room` bytes after it, or would be a bomb.
void require_room(const FilePart& part, std::int64_t room, StoredType type, const Shape& shape);

/// Reads the array that is all the rest of `content`, once `require_room` has passed it.
Array read_remaining_array(const FilePart& part, ByteSource& content, StoredType type,
                           std::endian order, const Shape& shape);

}  // namespace lockstep::detail
