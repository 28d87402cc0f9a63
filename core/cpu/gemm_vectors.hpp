#pragma once

// The vector instructions that matrix products use, under the same names for each instruction set.
//
// A lane of a vector holds one word of 4 bytes. That is one float, or two bfloat16 numbers that are
// neighbours along k. Vectors are passed by reference, because the callers are templates that have
// no instruction set of their own.

#include <algorithm>
#include <cstdint>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <lockstep/core/bfloat16.hpp>
#include <lockstep/core/cpu/simd.hpp>

namespace lockstep::detail::cpu {

/// The largest `kBlockWords` of any instruction set.
constexpr std::int64_t kMostBlockWords = 192 * 1024;

struct PortableFloats {
  using Vector [[gnu::vector_size(16), gnu::aligned(16)]] = float;
  /// A vector at any float's address. Copy it before you pass it on, because Clang takes every
  /// reference to a vector to be aligned.
  using Unaligned [[gnu::vector_size(16), gnu::aligned(4), gnu::may_alias]] = float;
  /// Computes sum += a b.
  static void add_product(Vector& sum, float a, const Vector& b) { sum += a * b; }
};

#ifdef __x86_64__

#define LOCKSTEP_AVX2 gnu::target("avx2,fma")
#define LOCKSTEP_AVX512 gnu::target("avx512f,avx512vl,avx512bw,avx512dq")
#define LOCKSTEP_AVX512_BF16 gnu::target("avx512f,avx512vl,avx512bw,avx512dq,avx512bf16")

struct Avx2Floats {
  using Element = float;
  using Vector [[gnu::vector_size(32), gnu::aligned(32)]] = float;
  using Unaligned [[gnu::vector_size(32), gnu::aligned(4), gnu::may_alias]] = float;
  static constexpr std::int64_t kLanes = 8;
  /// The width of a tile, in vectors. Its sums must leave a few of the registers free.
  static constexpr int kTileVectors = 2;
  /// The words in a packed block of b, which must fit the L2 cache with room to spare.
  static constexpr std::int64_t kBlockWords = 32 * 1024;

  /// Calls `kFunction`, compiled for this instruction set together with everything that it calls.
  template <auto kFunction, class... Arguments>
  [[LOCKSTEP_AVX2, gnu::flatten, gnu::noinline]] static void run(Arguments... arguments) {
    kFunction(arguments...);
  }

  [[LOCKSTEP_AVX2]] static void add_product(Vector& sum, float a, const Vector& b) {
    sum = _mm256_fmadd_ps(_mm256_set1_ps(a), b, sum);
  }
  [[LOCKSTEP_AVX2]] static void add_product(Vector& sum, const Vector& a, const Vector& b) {
    sum = _mm256_fmadd_ps(a, b, sum);
  }
  /// Loads up to `count` elements, where count > 0, and fills the rest of the vector with zeros.
  [[LOCKSTEP_AVX2]] static void load(Vector& to, const float* from, std::int64_t count) {
    to = count >= kLanes ? _mm256_loadu_ps(from) : _mm256_maskload_ps(from, first_lanes(count));
  }
  /// Stores up to `count` elements, where count > 0.
  [[LOCKSTEP_AVX2]] static void store(float* to, const Vector& from, std::int64_t count) {
    if (count >= kLanes) return _mm256_storeu_ps(to, from);
    _mm256_maskstore_ps(to, first_lanes(count), from);
  }
  /// Returns the sum of the lanes.
  [[LOCKSTEP_AVX2]] static float sum(const Vector& x) {
    const __m128 four = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
    const __m128 two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
  }
  /// Applies ReLU. The comparison is "not less or equal", so that a NaN is kept.
  [[LOCKSTEP_AVX2]] static void relu(Vector& x) {
    x = _mm256_and_ps(x, _mm256_cmp_ps(x, _mm256_setzero_ps(), _CMP_NLE_UQ));
  }
  /// Transposes a square of words.
  [[LOCKSTEP_AVX2]] static void transpose(Vector (&x)[kLanes]) {
    Vector y[kLanes];
    for (int i = 0; i < kLanes; i += 4) {
      const __m256 low01 = _mm256_unpacklo_ps(x[i], x[i + 1]);
      const __m256 low23 = _mm256_unpacklo_ps(x[i + 2], x[i + 3]);
      const __m256 high01 = _mm256_unpackhi_ps(x[i], x[i + 1]);
      const __m256 high23 = _mm256_unpackhi_ps(x[i + 2], x[i + 3]);
      y[i] = _mm256_shuffle_ps(low01, low23, 0x44);
      y[i + 1] = _mm256_shuffle_ps(low01, low23, 0xee);
      y[i + 2] = _mm256_shuffle_ps(high01, high23, 0x44);
      y[i + 3] = _mm256_shuffle_ps(high01, high23, 0xee);
    }
    // Each square of 4 by 4 is now transposed. What is left is to move those squares.
    for (int i = 0; i < 4; ++i) {
      x[i] = _mm256_permute2f128_ps(y[i], y[i + 4], 0x20);
      x[i + 4] = _mm256_permute2f128_ps(y[i], y[i + 4], 0x31);
    }
  }

 private:
  [[LOCKSTEP_AVX2]] static __m256i first_lanes(std::int64_t count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count)),
                              _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
  }
};

struct Avx512Floats {
  using Element = float;
  using Vector [[gnu::vector_size(64), gnu::aligned(64)]] = float;
  using Unaligned [[gnu::vector_size(64), gnu::aligned(4), gnu::may_alias]] = float;
  static constexpr std::int64_t kLanes = 16;
  static constexpr int kTileVectors = 4;
  static constexpr std::int64_t kBlockWords = kMostBlockWords;

  template <auto kFunction, class... Arguments>
  [[LOCKSTEP_AVX512, gnu::flatten, gnu::noinline]] static void run(Arguments... arguments) {
    kFunction(arguments...);
  }

  [[LOCKSTEP_AVX512]] static void add_product(Vector& sum, float a, const Vector& b) {
    sum = _mm512_fmadd_ps(_mm512_set1_ps(a), b, sum);
  }
  [[LOCKSTEP_AVX512]] static void add_product(Vector& sum, const Vector& a, const Vector& b) {
    sum = _mm512_fmadd_ps(a, b, sum);
  }
  [[LOCKSTEP_AVX512]] static void load(Vector& to, const float* from, std::int64_t count) {
    to = _mm512_maskz_loadu_ps(first_lanes(count), from);
  }
  [[LOCKSTEP_AVX512]] static void store(float* to, const Vector& from, std::int64_t count) {
    _mm512_mask_storeu_ps(to, first_lanes(count), from);
  }
  [[LOCKSTEP_AVX512]] static float sum(const Vector& x) {
    const __m256 eight = _mm512_extractf32x8_ps(x, 0) + _mm512_extractf32x8_ps(x, 1);
    const __m128 four = _mm256_castps256_ps128(eight) + _mm256_extractf128_ps(eight, 1);
    const __m128 two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
  }
  [[LOCKSTEP_AVX512]] static void relu(Vector& x) {
    x = _mm512_maskz_mov_ps(_mm512_cmp_ps_mask(x, _mm512_setzero_ps(), _CMP_NLE_UQ), x);
  }
  [[LOCKSTEP_AVX512]] static void transpose(Vector (&x)[kLanes]) {
    // The forms with a mask are the same instructions. GCC 12 warns wrongly about those without.
    constexpr __mmask16 kAll = 0xffff;
    Vector y[kLanes];
    for (int i = 0; i < kLanes; i += 4) {
      const __m512 low01 = _mm512_maskz_unpacklo_ps(kAll, x[i], x[i + 1]);
      const __m512 low23 = _mm512_maskz_unpacklo_ps(kAll, x[i + 2], x[i + 3]);
      const __m512 high01 = _mm512_maskz_unpackhi_ps(kAll, x[i], x[i + 1]);
      const __m512 high23 = _mm512_maskz_unpackhi_ps(kAll, x[i + 2], x[i + 3]);
      y[i] = _mm512_maskz_shuffle_ps(kAll, low01, low23, 0x44);
      y[i + 1] = _mm512_maskz_shuffle_ps(kAll, low01, low23, 0xee);
      y[i + 2] = _mm512_maskz_shuffle_ps(kAll, high01, high23, 0x44);
      y[i + 3] = _mm512_maskz_shuffle_ps(kAll, high01, high23, 0xee);
    }
    for (int i = 0; i < 4; ++i) {
      const __m512 even01 = _mm512_maskz_shuffle_f32x4(kAll, y[i], y[i + 4], 0x88);
      const __m512 even23 = _mm512_maskz_shuffle_f32x4(kAll, y[i + 8], y[i + 12], 0x88);
      const __m512 odd01 = _mm512_maskz_shuffle_f32x4(kAll, y[i], y[i + 4], 0xdd);
      const __m512 odd23 = _mm512_maskz_shuffle_f32x4(kAll, y[i + 8], y[i + 12], 0xdd);
      x[i] = _mm512_maskz_shuffle_f32x4(kAll, even01, even23, 0x88);
      x[i + 4] = _mm512_maskz_shuffle_f32x4(kAll, odd01, odd23, 0x88);
      x[i + 8] = _mm512_maskz_shuffle_f32x4(kAll, even01, even23, 0xdd);
      x[i + 12] = _mm512_maskz_shuffle_f32x4(kAll, odd01, odd23, 0xdd);
    }
  }

 protected:
  static __mmask16 first_lanes(std::int64_t count) {
    return static_cast<__mmask16>((1U << std::min(count, kLanes)) - 1);
  }
};

/// One instruction multiplies both halves of each word, and adds the two products to a float32 sum.
/// So it does twice the work of a float32 multiply-add. It treats denormal numbers as 0.
struct Avx512BFloat16s : Avx512Floats {
  using Element = BFloat16;
  using Avx512Floats::load;
  using Avx512Floats::store;

  template <auto kFunction, class... Arguments>
  [[LOCKSTEP_AVX512_BF16, gnu::flatten, gnu::noinline]] static void run(Arguments... arguments) {
    kFunction(arguments...);
  }

  [[LOCKSTEP_AVX512_BF16]] static void add_product(Vector& sum, float a, const Vector& b) {
    add_product(sum, Vector(_mm512_set1_ps(a)), b);
  }
  [[LOCKSTEP_AVX512_BF16]] static void add_product(Vector& sum, const Vector& a, const Vector& b) {
    sum = _mm512_dpbf16_ps(sum, reinterpret_cast<__m512bh>(a), reinterpret_cast<__m512bh>(b));
  }
  [[LOCKSTEP_AVX512_BF16]] static void load(Vector& to, const BFloat16* from, std::int64_t count) {
    const auto mask = static_cast<__mmask32>((1ULL << std::min(count, 2 * kLanes)) - 1);
    to = _mm512_castsi512_ps(_mm512_maskz_loadu_epi16(mask, from));
  }
  /// Makes words of up to `count` elements from each of two rows. A null `second` stands for zeros.
  [[LOCKSTEP_AVX512_BF16]] static void load_pairs(Vector& to, const BFloat16* first,
                                                  const BFloat16* second, std::int64_t count) {
    const __mmask16 mask = first_lanes(count);
    __m512i words = _mm512_maskz_cvtepu16_epi32(mask, _mm256_maskz_loadu_epi16(mask, first));
    if (second != nullptr) {
      const __m256i high = _mm256_maskz_loadu_epi16(mask, second);
      words |= _mm512_maskz_slli_epi32(mask, _mm512_maskz_cvtepu16_epi32(mask, high), 16);
    }
    to = _mm512_castsi512_ps(words);
  }
  /// Rounds up to `count` floats to bfloat16, and stores them.
  [[LOCKSTEP_AVX512_BF16]] static void store(BFloat16* to, const Vector& from, std::int64_t count) {
    _mm256_mask_storeu_epi16(to, first_lanes(count),
                             reinterpret_cast<__m256i>(_mm512_cvtneps_pbh(from)));
  }
};

#endif

/// Returns `body(Simd{})` for the instruction set that is in use, or false if that has no vector
/// instructions for products of `T`.
template <class T, class Body>
bool with_simd_for([[maybe_unused]] const Body& body) {
#ifdef __x86_64__
  const Isa isa = active_isa();
  if constexpr (std::is_same_v<T, BFloat16>) {
    if (isa == Isa::Avx512 && __builtin_cpu_supports("avx512bf16")) return body(Avx512BFloat16s{});
  } else {
    if (isa == Isa::Avx512) return body(Avx512Floats{});
    if (isa == Isa::Avx2) return body(Avx2Floats{});
  }
#endif
  return false;
}

}  // namespace lockstep::detail::cpu
