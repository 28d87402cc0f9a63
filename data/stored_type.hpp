#pragma once

// The number types that files hold, and how they become a tensor's.

#include <bit>
#include <functional>
#include <optional>
#include <span>

#include <lockstep/core/array.hpp>
#include <lockstep/data/byte_source.hpp>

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

/// Reads the array that is all the rest of `content`, after a header of `header_bytes`. A shape
/// that `content` cannot fill is refused before memory is allocated for it.
Array read_remaining_array(const FilePart& part, ByteSource& content, std::int64_t header_bytes,
                           StoredType type, std::endian order, const Shape& shape);

}  // namespace lockstep::detail
