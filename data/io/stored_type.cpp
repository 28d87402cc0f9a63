#include <cmath>
#include <cstring>

#include <lockstep/core/bfloat16.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/data/io/stored_type.hpp>

namespace lockstep::detail {
namespace {

template <class T>
auto as_tensor_type(T value) {
  using Loaded = std::conditional_t<dtype_for<T>() == DType::Int64, std::int64_t, T>;
  return Loaded{value};
}

bool as_tensor_type(BoolByte value) { return value.byte != 0; }

float as_tensor_type(BFloat16 value) { return widen(value); }

float as_tensor_type(Float16Bits value) {
  const int exponent = value.bits >> 10 & 31;
  const auto fraction = static_cast<float>(value.bits & 1023);
  const float magnitude = exponent == 31  ? (fraction == 0 ? INFINITY : NAN)
                          : exponent == 0 ? std::ldexp(fraction, -24)
                                          : std::ldexp(1024 + fraction, exponent - 25);
  return value.bits >> 15 != 0 ? -magnitude : magnitude;
}

[[noreturn]] void refuse_as_short(const FileOrMember& input, const Shape& shape) {
  input.refuse(message("is truncated: it is too short for its shape {}", shape));
}

}  // namespace

std::optional<std::int64_t> stored_bytes(StoredType type, const Shape& shape) {
  if (!is_valid(shape)) return std::nullopt;
  return product(shape) * std::visit([](auto zero) { return int{sizeof(zero)}; }, type);
}

Array read_array(StoredType type, std::endian order, const Shape& shape,
                 const std::function<void(std::span<std::byte>)>& read) {
  const auto read_as = [&]<class Stored>(Stored zero) {
    using Loaded = decltype(as_tensor_type(zero));
    Array array = Array::empty(shape, dtype_for<Loaded>());
    const std::span<std::byte> raw = array.host_bytes().first(array.numel() * sizeof(Stored));
    read(raw);
    const bool swapped = order != std::endian::native && sizeof(Stored) > 1;
    if (std::is_same_v<Stored, Loaded> && !swapped) return array;

    // Convert in place, starting from the last element. A widened element then overwrites only
    // stored elements that have already been converted.
    for (std::int64_t i = array.numel(); i-- > 0;) {
      std::array<std::byte, sizeof(Stored)> bytes{};
      std::memcpy(bytes.data(), raw.data() + i * sizeof(Stored), sizeof(Stored));
      if (swapped) std::ranges::reverse(bytes);
      array.data<Loaded>()[i] = as_tensor_type(std::bit_cast<Stored>(bytes));
    }
    return array;
  };
  return std::visit(read_as, type);
}

void require_room(const FileOrMember& input, std::int64_t room, StoredType type,
                  const Shape& shape) {
  const std::optional<std::int64_t> bytes = stored_bytes(type, shape);
  if (!bytes || *bytes > room) refuse_as_short(input, shape);
  require_modest_expansion(input.file, *bytes);
}

Array read_remaining_array(const FileOrMember& input, ByteSource& content, StoredType type,
                           std::endian order, const Shape& shape) {
  Array array = read_array(type, order, shape, [&](std::span<std::byte> out) {
    if (content.read(out) != out.size()) refuse_as_short(input, shape);
  });
  // Reading to the very end also makes gzip and zip verify their checksums.
  std::array<std::byte, 1> extra{};
  if (content.read(extra) != 0) input.refuse(message("holds more data than its shape {}", shape));
  return array;
}

}  // namespace lockstep::detail
