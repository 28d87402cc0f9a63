#pragma once

// exp, log, sin and their relatives, for use in kernels.
//
// The compiler cannot vectorise a loop that calls the C library. So the CPU's float32 versions are
// written here as arithmetic without branches. They vectorise, give the same bits on every CPU, and
// are accurate to 2 units in the last place unless a comment says otherwise. float64 and GPU code
// call the standard library.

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
LOCKSTEP_HOST_DEVICE T sin(T x) {
  return std::sin(x);
}
template <class T>
LOCKSTEP_HOST_DEVICE T cos(T x) {
  return std::cos(x);
}
template <class T>
LOCKSTEP_HOST_DEVICE T pow(T base, T exponent) {
  return std::pow(base, exponent);
}
/// Returns log(1 + x), for x from 0 to 1.
template <class T>
LOCKSTEP_HOST_DEVICE T log1p(T x) {
  return std::log1p(x);
}
/// The cumulative distribution function of the standard normal distribution.
template <class T>
LOCKSTEP_HOST_DEVICE T normal_cdf(T x) {
  return (1 + std::erf(x * T(0.7071067811865476))) / 2;
}

#ifndef __CUDA_ARCH__

/// Evaluates first + second x + ... It takes the coefficients in pairs, which halves the length of
/// the chain of dependent operations.
///
/// The coefficients in this file are minimax fits, which minimise the largest error of the function
/// that uses them. Those that are written as fractions are from Taylor series.
template <class T, class... Rest>
T polynomial(T x, T first, T second, Rest... rest) {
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
// Adding such a constant rounds a number to an integer, which ends up in the sum's low bits.
constexpr float kRounder = 0x1.8p23F;
constexpr double kWideRounder = 0x1.8p52;

/// Returns 2^n, for n from -126 to 127.
inline float power_of_two(std::int32_t n) {
  return std::bit_cast<float>((static_cast<std::uint32_t>(n) + 127) << kFractionBits);
}

/// Writes x as n ln 2 + r, with an integer n and a small r. Then exp(x) = 2^n exp(r).
inline float exp(float x) {
  // An x whose result underflows to 0 skips the arithmetic, since underflow is slow on many CPUs.
  const bool underflows = x < -104;
  const float bounded = underflows ? 0 : x > 89 ? 89 : x;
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

/// A positive number, written as 2^n (1 + f) with 1 + f between 1/√2 and √2.
struct Normalized {
  explicit Normalized(float x) {
    const bool denormal = x < 0x1p-126F;
    const auto bits = std::bit_cast<std::uint32_t>(x * (denormal ? 0x1p23F : 1));
    const auto exponent =
        static_cast<std::int32_t>(bits - std::bit_cast<std::uint32_t>(0.70710678F)) >>
        kFractionBits;
    f = std::bit_cast<float>(bits - (static_cast<std::uint32_t>(exponent) << kFractionBits)) - 1;
    n = static_cast<float>(exponent) - (denormal ? 23.0F : 0.0F);
  }

  float n = 0, f = 0;
};

/// Uses log(2^n (1 + f)) = n ln 2 + log(1 + f).
inline float log(float x) {
  const Normalized parts(x);
  const float n = parts.n;
  const float f = parts.f;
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

inline float log1p(float x) {
  const float s = x / (2 + x);
  const float series =
      s * s *
      polynomial(s * s, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9, 2.0F / 11, 2.0F / 13, 2.0F / 15);
  return x - s * (x - series);
}

/// Its absolute error is below 1.5e-7. The logarithm of the tail is nearly a parabola, so a short
/// polynomial fits it well.
inline float normal_cdf(float x) {
  const float a = std::fabs(x) > 6 ? 6 : std::fabs(x);
  const float log2_tail =
      a * polynomial(a, -1.1511073F, -0.4591827F, -0.052593924F, 0.007232419F, -0.00028589493F,
                     -0.00011725908F, 2.3568962e-05F, -1.428978e-06F) -
      1;
  const float rounded = log2_tail + kRounder;
  const float r = log2_tail - (rounded - kRounder);
  const float tail =
      (1 + r * polynomial(r, 0.693147F, 0.24022242F, 0.055507336F, 0.009671518F, 0.0013264742F)) *
      power_of_two(std::bit_cast<std::int32_t>(rounded));
  const float smaller = a == 6 ? 0 : tail;
  return x > 0 ? 1 - smaller : smaller;
}

/// Returns sin(x + π shift). It writes x / π + shift as an integer n plus a small r, so the result
/// is ±sin(π r). Finding r for a large x needs many bits of 1 / π. Payne and Hanek's method skips
/// the leading ones, whose product with x is an even integer.
inline float shifted_sin(float x, double shift) {
  const double wide = x;
  const double a = std::fabs(wide);
  const auto choose = [a](double small, double from_2p50, double from_2p76, double from_2p102) {
    return a < 0x1p50 ? small : a < 0x1p76 ? from_2p50 : a < 0x1p102 ? from_2p76 : from_2p102;
  };
  // The first two parts of 1 / π have 26 bits, so their products with x are exact.
  const double high = wide * choose(0x1.45f306p-2, 0x1.b9391p-27, 0x1.529fc2p-53, 0x1.d5f47dp-79);
  const double middle =
      wide * choose(0x1.b9391p-27, 0x1.529fc2p-53, 0x1.d5f47dp-79, 0x1.34ddc08p-105);
  const double low = wide * choose(0x1.529fc2757d1f5p-53, 0x1.d5f47d4d37703p-79,
                                   0x1.34ddc0db6295ap-105, 0x1.6d8a5664f10e4p-131);
  const double odd_part = high - (high + 2 * kWideRounder - 2 * kWideRounder);
  const double rounded = odd_part + shift + middle + low + kWideRounder;
  const double r = odd_part - (rounded - kWideRounder) + shift + middle + low;
  const double sine = r * polynomial(r * r, 3.1415926368931175, -5.167709684445436,
                                     2.5500697181832965, -0.5982420673990224, 0.07756025523891745);
  const std::uint64_t sign_if_n_is_odd = std::bit_cast<std::uint64_t>(rounded) << 63;
  return static_cast<float>(
      std::bit_cast<double>(std::bit_cast<std::uint64_t>(sine) ^ sign_if_n_is_odd));
}

inline float sin(float x) { return shifted_sin(x, -0.0); }  // Adding +0 would lose the sign of -0.
inline float cos(float x) { return shifted_sin(x, 0.5); }

/// Returns exp(exponent log(base)) for a finite, positive base. It computes in double, so a result
/// that a float can hold is exact.
inline float positive_pow(float base, float exponent) {
  constexpr double kLn2 = 0.6931471805599453;
  const Normalized parts(base);
  const double s = parts.f / (2.0 + parts.f);
  const double log2_base =
      parts.n + s * (2 / kLn2) *
                    polynomial(s * s, 1.0, 1.0 / 3, 1.0 / 5, 1.0 / 7, 1.0 / 9, 1.0 / 11, 1.0 / 13);
  const double y = exponent * log2_base;
  const double bounded = y < -160 ? -160 : y > 160 ? 160 : y;
  const double rounded = bounded + kWideRounder;
  const double r = (bounded - (rounded - kWideRounder)) * kLn2;
  const double fraction = polynomial(r, 1.0, 1.0, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720,
                                     1.0 / 5040, 1.0 / 40320);
  return static_cast<float>(
      fraction * std::bit_cast<double>((std::bit_cast<std::uint64_t>(rounded) + 1023) << 52));
}

/// Zeros, infinities and negative bases give what `std::pow` gives.
inline float pow(float base, float exponent) {
  const auto is_whole = [](float x) {
    return (x >= 0x1p23F ? x : x + 0x1p23F - 0x1p23F) == x;  // x is not negative.
  };
  const float a = std::fabs(base);
  const float b = std::fabs(exponent);
  const float limit = (a == 0) == (exponent < 0) ? INFINITY : 0;
  float result = positive_pow(a, exponent);
  result = a == 0 ? limit : result;
  result = a == INFINITY ? limit : result;
  result = a == 1 ? 1 : result;
  // Only a whole exponent suits a finite negative base, and an odd one keeps the base's sign.
  const float finite_base = a < INFINITY ? base : 0;
  const float of_fraction = finite_base < 0 ? NAN : result;
  const float of_whole = is_whole(b / 2) ? result : std::copysign(result, base);
  result = is_whole(b) ? of_whole : of_fraction;
  result = std::isunordered(base, exponent) ? NAN : result;
  result = base == 1 ? 1 : result;
  return exponent == 0 ? 1 : result;
}

#endif

}  // namespace lockstep::detail::math
