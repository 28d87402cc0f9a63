// The CPU's batched matrix product, and the simple kernel that it falls back on.

#include <lockstep/core/cpu/cpu_backend.hpp>
#include <lockstep/core/cpu/gemm.hpp>
#include <lockstep/core/cpu/parallel.hpp>
#include <lockstep/core/cpu/simd.hpp>
#include <lockstep/core/kernels/kernels.hpp>

namespace lockstep::detail::cpu {
namespace {

template <class T>
T element(const BlasMatrix<T>& matrix, std::int64_t row, std::int64_t column) {
  return matrix
      .data[matrix.column_major ? column * matrix.pitch + row : row * matrix.pitch + column];
}

constexpr std::int64_t kTile = 64;

/// Multiplies by the tile of b whose top left element is (top, left), and adds the result to rows
/// [begin, end) of the output. It copies the tile first, so that the tile is row-major and stays in
/// the cache.
template <class T>
void add_tile(const Gemm<T>& gemm, std::int64_t begin, std::int64_t end, std::int64_t top,
              std::int64_t left) {
  const std::int64_t height = std::min(kTile, gemm.k - top);
  const std::int64_t width = std::min(kTile, gemm.n - left);
  vectorized([=] {
    std::array<std::array<T, kTile>, kTile> tile;
    for (std::int64_t p = 0; p < height; ++p) {
      for (std::int64_t j = 0; j < width; ++j) tile[p][j] = element(gemm.b, top + p, left + j);
    }
    for (std::int64_t i = begin; i < end; ++i) {
      T* out = gemm.out + i * gemm.n + left;
      for (std::int64_t p = 0; p < height; ++p) {
        const T factor = element(gemm.a, i, top + p);
#pragma omp simd
        for (std::int64_t j = 0; j < width; ++j) out[j] += factor * tile[p][j];
      }
    }
  });
}

}  // namespace

template <class T>
void plain_gemm(const Gemm<T>& gemm) {
  parallel_for(gemm.m, gemm.n * gemm.k, [&](std::int64_t begin, std::int64_t end) {
    gemm.start_rows(begin, end);
    for (std::int64_t left = 0; left < gemm.n; left += kTile) {
      for (std::int64_t top = 0; top < gemm.k; top += kTile) add_tile(gemm, begin, end, top, left);
    }
  });
}

template void plain_gemm(const Gemm<float>& gemm);

void CpuBackend::matmul(const Array& a, const Array& b, const Array& bias, bool then_relu,
                        const Array& out) {
  // bfloat16 goes through float32. That rounds as bfloat16 should, but gains no speed.
  if (a.dtype() == DType::BFloat16) {
    const Array wide =
        kernels::matmul(kernels::to(a, DType::Float32), kernels::to(b, DType::Float32),
                        bias.defined() ? kernels::to(bias, DType::Float32) : bias, {}, then_relu);
    return copy(wide, out);
  }
  with_float_type(out.dtype(), [&]<class T>(T /*zero*/) {
    Gemm<T> gemm{a.size(1),        b.size(2),      a.size(2),    BlasMatrix<T>(a),
                 BlasMatrix<T>(b), bias.data<T>(), out.data<T>()};
    for (std::int64_t i = 0; i < out.size(0); ++i) {
      if (i > 0) {
        gemm.a.data += gemm.a.batch_stride;
        gemm.b.data += gemm.b.batch_stride;
        gemm.out += gemm.m * gemm.n;
      }
      if constexpr (std::is_same_v<T, float>) {
        tuned_gemm(gemm);
      } else {
        plain_gemm(gemm);
      }
    }
  });
  if (then_relu) kernels::map({functors::Relu{}}, out.dtype(), {out}, out);
}

}  // namespace lockstep::detail::cpu
