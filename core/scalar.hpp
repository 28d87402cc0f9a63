#pragma once

/// \file
/// A number of any built-in type, for ops that take one in place of a tensor.

#include <cstdint>
#include <type_traits>

#include <lockstep/core/dtype.hpp>

namespace lockstep {

/// A bool, an integer or a floating-point number. Integers are kept as int64, so that large ones
/// stay exact.
class Scalar {
 public:
  /// Makes a floating-point zero.
  Scalar() = default;

  /// Converts implicitly from any built-in number.
  template <class T>
    requires std::is_arithmetic_v<T>
  Scalar(T value) : real_(static_cast<double>(value)) {
    if constexpr (std::is_integral_v<T>) {
      whole_ = static_cast<std::int64_t>(value);
      dtype_ = std::is_same_v<T, bool> ? DType::Bool : DType::Int64;
    }
  }

  /// Returns `DType::Bool`, `DType::Int64` or `DType::Float64`, by the kind of number it holds.
  DType dtype() const { return dtype_; }
  /// Returns the value as a double, which may round a large integer.
  double real() const { return real_; }
  /// Returns the exact value of an integer or a bool. Returns 0 for a floating-point number.
  std::int64_t whole() const { return whole_; }

 private:
  double real_ = 0;
  std::int64_t whole_ = 0;
  DType dtype_ = DType::Float64;
};

}  // namespace lockstep
