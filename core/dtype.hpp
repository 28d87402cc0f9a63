#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>
#include <type_traits>

#include <lockstep/core/bfloat16.hpp>

namespace lockstep {

/// The type of a tensor's elements.
enum class DType : std::uint8_t { Bool, UInt8, Int64, BFloat16, Float32, Float64 };

std::string to_string(DType dtype);
std::ostream& operator<<(std::ostream& out, DType dtype);

constexpr bool is_floating_point(DType dtype) { return dtype >= DType::BFloat16; }

namespace detail {

/// Calls `body` with a zero of the C++ type that stores `dtype`.
template <class Body>
constexpr decltype(auto) with_type(DType dtype, Body&& body) {
  switch (dtype) {
    case DType::Bool: return body(bool{});
    case DType::UInt8: return body(std::uint8_t{});
    case DType::Int64: return body(std::int64_t{});
    case DType::BFloat16: return body(BFloat16{});
    case DType::Float32: return body(float{});
    case DType::Float64: break;
  }
  return body(double{});
}

/// The same, for a dtype that is known to be float32 or float64.
template <class Body>
constexpr decltype(auto) with_float_type(DType dtype, Body&& body) {
  return dtype == DType::Float32 ? body(float{}) : body(double{});
}

/// The dtype that elements of `dtype` are computed in.
constexpr DType widened(DType dtype) { return dtype == DType::BFloat16 ? DType::Float32 : dtype; }

constexpr std::int64_t element_size(DType dtype) {
  return with_type(dtype, [](auto zero) { return std::int64_t{sizeof(zero)}; });
}

/// The dtype that holds values of the C++ type `T`. Integers widen to int64.
template <class T>
constexpr DType dtype_for() {
  if (std::is_same_v<T, bool>) return DType::Bool;
  if (std::is_same_v<T, std::uint8_t>) return DType::UInt8;
  if (std::is_integral_v<T>) return DType::Int64;
  return std::is_same_v<T, float> ? DType::Float32 : DType::Float64;
}

}  // namespace detail
}  // namespace lockstep
