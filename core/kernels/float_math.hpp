#pragma once

// exp, log, tanh and erf, for use in kernels.
//
// The compiler cannot vectorise a loop that calls the C library. So the CPU's float32 versions are
// written here as arithmetic without branches. They vectorise, give the same bits on every CPU, and
// are accurate to 2 units in the last place. float64 and GPU code call the standard library.

#include <bit>
#include <cmath>
#include <cstdint>

#include <lockstep/core/host_device.hpp>

namespace lockstep::detail::math {

template <class T>
LOCKSTEP_HOST_DEVICE T exp(T x) {
  return std::exp(x);
}
template <class T>
LOCKSTEP_HOST_DEVICE T log(T x) {
  return std::log(x);
}
template <class T>
LOCKSTEP_HOST_DEVICE T tanh(T x) {
  return std::tanh(x);
}
template <class T>
LOCKSTEP_HOST_DEVICE T erf(T x) {
  return std::erf(x);
}

#ifndef __CUDA_ARCH__

/// Evaluates first + second x + ... It takes the coefficients in pairs, which halves the length of
/// the chain of dependent operations.
///
/// The coefficients in this file are minimax fits, which minimise the largest error of the function
/// that uses them. The exception is `log`, which uses a Taylor series.
template <class... Rest>
float polynomial(float x, float first, float second, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return first + x * second;
  } else if constexpr (sizeof...(rest) == 1) {
    return first + x * second + x * x * (rest + ...);
  } else {
    return first + x * second + x * x * polynomial(x, rest...);
  }
}

// ln 2 = kLn2High + kLn2Low. The first has so few bits that multiplying it by an exponent is exact.
constexpr float kLn2High = 355.0F / 512;
constexpr float kLn2Low = static_cast<float>(0.6931471805599453 - 355.0 / 512);
constexpr int kFractionBits = 23;

/// Returns 2^n, for n from -126 to 127.
inline float power_of_two(std::int32_t n) {
  return std::bit_cast<float>((static_cast<std::uint32_t>(n) + 127) << kFractionBits);
}

/// Writes x as n ln 2 + r, with an integer n and a small r. Then exp(x) = 2^n exp(r).
inline float exp(float x) {
  // An x whose result underflows to 0 skips the arithmetic, since underflow is slow on many CPUs.
  const bool underflows = x < -104;
  const float bounded = underflows ? 0 : x > 89 ? 89 : x;
  // Adding this constant rounds a float to an integer, which ends up in the sum's low bits.
  constexpr float kRounder = 0x1.8p23F;
  const float rounded = bounded * 1.442695F + kRounder;
  const float n = rounded - kRounder;
  const float r = bounded - n * kLn2High - n * kLn2Low;
  const float curve =
      polynomial(r, 0.49999994F, 0.16666521F, 0.041668266F, 0.008368676F, 0.0013820744F);
  // Apply 2^n as two factors, because 2^n itself may be outside a float's range.
  const auto exponent = static_cast<std::int32_t>(std::bit_cast<std::uint32_t>(rounded) -
                                                  std::bit_cast<std::uint32_t>(kRounder));
  const std::int32_t half = exponent >> 1;
  const float result =
      (1 + (r + r * r * curve)) * power_of_two(half) * power_of_two(exponent - half);
  return underflows ? 0 : result;
}

/// Writes x as 2^n (1 + f), with 1 + f between 1/√2 and √2. Then log(x) = n ln 2 + log(1 + f).
inline float log(float x) {
  const bool denormal = x < 0x1p-126F;
  const auto bits = std::bit_cast<std::uint32_t>(x * (denormal ? 0x1p23F : 1));
  const auto exponent =
      static_cast<std::int32_t>(bits - std::bit_cast<std::uint32_t>(0.70710678F)) >> kFractionBits;
  const float f =
      std::bit_cast<float>(bits - (static_cast<std::uint32_t>(exponent) << kFractionBits)) - 1;
  const float n = static_cast<float>(exponent) - (denormal ? 23.0F : 0.0F);
  // log(1 + f) = 2 atanh(s) = 2s + 2s³/3 + ..., and 2s = f - s f.
  const float s = f / (2 + f);
  const float series = s * s * polynomial(s * s, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9);
  const float result = n * kLn2High + (f - (s * (f - series) - n * kLn2Low));
  const float special = x == 0 ? -INFINITY : x < 0 ? NAN : x;
  return x > 0 && x < INFINITY ? result : special;
}

/// Uses a polynomial near 0, and 1 - 2 / (exp(2x) + 1) elsewhere.
inline float tanh(float x) {
  const float a = std::fabs(x);
  const float near = a + a * (a * a) *
                             polynomial(a * a, -0.33333284F, 0.13331486F, -0.053743172F,
                                        0.020649709F, -0.005716203F);
  const float far = 1 - 2 / (exp(2 * (a > 10 ? 10 : a)) + 1);
  return std::copysign(a < 0.625F ? near : far, x);
}

inline float erf(float x) {
  const float a = std::fabs(x);
  const float near = a + a * polynomial(a * a, 0.12837917F, -0.3761263F, 0.11283618F, -0.026855126F,
                                        0.005190734F, -0.00080307614F, 7.920368e-05F);
  // Away from 0, log(1 - erf(x)) is nearly a parabola, so a short polynomial fits it well.
  const float far = 1 - exp(polynomial((a > 4 ? 4 : a) - 1, -1.8496056F, -2.63896F, -0.8432181F,
                                       -0.04104715F, 0.009046319F, -0.0011569681F));
  return std::copysign(a < 1 ? near : far, x);
}

#endif

}  // namespace lockstep::detail::math
