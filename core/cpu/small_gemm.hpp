#pragma once

// Products of float32 matrices that are in the cache already, on the calling thread. A kernel that
// does thousands of those cannot afford what a library's product spends on copying its operands.

#include <cstdint>

namespace lockstep::detail::cpu {

/// A row-major matrix whose rows have room for a multiple of `kColumns` numbers. A product reads
/// and writes that padding too, so it needs no code for the last few columns.
struct PaddedMatrix {
  static constexpr std::int64_t kColumns = 16;
  static std::int64_t padded(std::int64_t columns) {
    return (columns + kColumns - 1) / kColumns * kColumns;
  }

  float* row(std::int64_t index) const { return data + index * pitch; }

  float* data;
  std::int64_t pitch;
};

/// The arguments of out = a b, where a is [m, k] with k > 0, and b is [k, n].
struct SmallGemm {
  std::int64_t m, n, k;
  PaddedMatrix a, b, out;
  bool transpose_a = false;  ///< `a` holds the transpose, which is [k, m].
  bool accumulate = false;   ///< The product is added to `out`.
};

/// Computes the product. Each element's terms are added in the order of k.
void small_gemm(const SmallGemm& gemm);

}  // namespace lockstep::detail::cpu
