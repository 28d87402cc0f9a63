#pragma once

#include <cstdint>
#include <type_traits>

#include <lockstep/core/dtype.hpp>

namespace lockstep {

/// Any C++ number. It remembers whether it was whole, so that large integers stay exact.
class Scalar {
 public:
  Scalar() = default;

  template <class T>
    requires std::is_arithmetic_v<T>
  Scalar(T value) : real_(static_cast<double>(value)) {
    if constexpr (std::is_integral_v<T>) {
      whole_ = static_cast<std::int64_t>(value);
      dtype_ = std::is_same_v<T, bool> ? DType::Bool : DType::Int64;
    }
  }

  /// Bool, Int64 or Float64.
  DType dtype() const { return dtype_; }
  double real() const { return real_; }
  /// The value of a number that is not floating-point.
  std::int64_t whole() const { return whole_; }

 private:
  double real_ = 0;
  std::int64_t whole_ = 0;
  DType dtype_ = DType::Float64;
};

}  // namespace lockstep
