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

template <class T, class Out = T>
Gemm<T, Out> gemm_of(const Array& a, const Array& b, const Array& bias, bool then_relu,
                     const Array& out) {
  return {a.size(1),        b.size(2),        a.size(2),
          BlasMatrix<T>(a), BlasMatrix<T>(b), bias.data<Wide<T>>(),
          out.data<Out>(),  then_relu,        out.size(0)};
}

void multiply_bfloat16(const Array& a, const Array& b, const Array& bias, bool then_relu,
                       const Array& out) {
  const Array wide_bias = bias.defined() ? kernels::to(bias, DType::Float32) : bias;
  const bool rounds = out.dtype() == DType::BFloat16;
  const auto try_kernels = [](const auto& gemm) {
    return try_dot_gemm(gemm) || try_tiled_gemm(gemm);
  };
  if (rounds ? try_kernels(gemm_of<BFloat16>(a, b, wide_bias, then_relu, out))
             : try_kernels(gemm_of<BFloat16, float>(a, b, wide_bias, then_relu, out)))
    return;
  // Other CPUs multiply in float32. That rounds as bfloat16 should, but gains no speed.
  kernels::copy(kernels::matmul(kernels::to(a, DType::Float32), kernels::to(b, DType::Float32),
                                wide_bias, rounds ? Array{} : out, then_relu),
                out);
}

}  // namespace

template <class T>
void start_rows(const Gemm<T>& gemm, std::int64_t begin, std::int64_t end) {
  if (gemm.bias == nullptr)
    return std::fill(gemm.out + begin * gemm.n, gemm.out + end * gemm.n, T{0});
  for (std::int64_t i = begin; i < end; ++i) std::copy_n(gemm.bias, gemm.n, gemm.out + i * gemm.n);
}

template <class T>
void finish_rows(const Gemm<T>& gemm, std::int64_t begin, std::int64_t end) {
  if (!gemm.then_relu) return;
  vectorized([out = gemm.out + begin * gemm.n, count = (end - begin) * gemm.n] {
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i) out[i] = functors::Relu::value(out[i]);
  });
}

template <class T>
void plain_gemm(const Gemm<T>& gemm) {
  for (std::int64_t i = 0; i < gemm.batch; ++i) {
    const Gemm<T> one = gemm[i];
    parallel_for(one.m, one.n * one.k, [&](std::int64_t begin, std::int64_t end) {
      start_rows(one, begin, end);
      for (std::int64_t left = 0; left < one.n; left += kTile) {
        for (std::int64_t top = 0; top < one.k; top += kTile) add_tile(one, begin, end, top, left);
      }
      finish_rows(one, begin, end);
    });
  }
}

template void start_rows(const Gemm<float>& gemm, std::int64_t begin, std::int64_t end);
template void finish_rows(const Gemm<float>& gemm, std::int64_t begin, std::int64_t end);
template void plain_gemm(const Gemm<float>& gemm);

void CpuBackend::matmul(const Array& a, const Array& b, const Array& bias, bool then_relu,
                        const Array& out) {
  if (a.dtype() == DType::BFloat16) return multiply_bfloat16(a, b, bias, then_relu, out);
  if (a.dtype() == DType::Float32) return tuned_gemm(gemm_of<float>(a, b, bias, then_relu, out));
  plain_gemm(gemm_of<double>(a, b, bias, then_relu, out));
}

}  // namespace lockstep::detail::cpu
