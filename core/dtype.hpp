#pragma once

/// \file
/// The element types of tensors.

#include <cstdint>
#include <iosfwd>
#include <string>
#include <type_traits>

#include <lockstep/core/bfloat16.hpp>

namespace lockstep {

/// The type of a tensor's elements.
enum class DType : std::uint8_t {
  Bool,      ///< True or false, stored in one byte.
  UInt8,     ///< An unsigned 8-bit integer.
  Int64,     ///< A signed 64-bit integer. Indices and class labels have this type.
  BFloat16,  ///< A 16-bit float with the range of float32 and 8 bits of precision.
  Float32,   ///< A C++ `float`.
  Float64,   ///< A C++ `double`.
};

/// Returns the dtype's name in lower case, such as "float32".
std::string to_string(DType dtype);
/// Writes `to_string(dtype)` to `out`.
std::ostream& operator<<(std::ostream& out, DType dtype);

/// Returns whether `dtype` is bfloat16, float32 or float64.
constexpr bool is_floating_point(DType dtype) { return dtype >= DType::BFloat16; }

namespace detail {

/// Calls `body` with a zero of the C++ type that stores `dtype`. A generic lambda learns the type
/// from that argument, so this turns a run-time dtype into a template argument.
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

/// Like `with_type`, for a dtype that must be float32 or float64.
template <class Body>
constexpr decltype(auto) with_float_type(DType dtype, Body&& body) {
  return dtype == DType::Float32 ? body(float{}) : body(double{});
}

/// The dtype that kernels compute in: float32 for bfloat16, or else `dtype` itself.
constexpr DType widened(DType dtype) { return dtype == DType::BFloat16 ? DType::Float32 : dtype; }

/// The size of one element in bytes.
constexpr std::int64_t element_size(DType dtype) {
  return with_type(dtype, [](auto zero) { return std::int64_t{sizeof(zero)}; });
}

/// The dtype that holds values of the built-in type `T`. Every integer type but bool and uint8 maps
/// to int64.
template <class T>
constexpr DType dtype_for() {
  if (std::is_same_v<T, bool>) return DType::Bool;
  if (std::is_same_v<T, std::uint8_t>) return DType::UInt8;
  if (std::is_integral_v<T>) return DType::Int64;
  return std::is_same_v<T, float> ? DType::Float32 : DType::Float64;
}

/// The dtype whose elements lie in memory exactly as values of `T` do.
template <class T>
constexpr DType dtype_stored_as() {
  using Plain = std::remove_const_t<T>;
  constexpr DType kDType = dtype_for<Plain>();
  static_assert(std::is_arithmetic_v<Plain> && sizeof(Plain) == element_size(kDType) &&
                    (kDType != DType::Int64 || std::is_signed_v<Plain>),
                "a tensor's elements are float, double, int64_t, uint8_t or bool; tensor(vector) "
                "and to_vector<T>() copy any other type");
  return kDType;
}

}  // namespace detail
}  // namespace lockstep
