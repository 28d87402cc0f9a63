// A matrix times one vector or a few, computed as dot products.
//
// Such a product reads each number of the matrix only once, so packing it would cost more than the
// arithmetic. Here the vector registers run along k, and their lanes are added up at the end. The
// order of the additions depends on k and on the width of the vectors, but not on the threads.

#include <lockstep/core/cpu/gemm.hpp>
#include <lockstep/core/cpu/gemm_vectors.hpp>
#include <lockstep/core/cpu/parallel.hpp>
#include <lockstep/core/kernels/functors.hpp>

namespace lockstep::detail::cpu {
namespace {

/// This many of the matrix's vectors form a group, and are read side by side.
constexpr std::int64_t kDotGroup = 4;

/// The rows of a, or the columns of b. The elements of each are contiguous.
template <class T>
struct DotOperand {
  const T* data;
  std::int64_t count, pitch, batch_stride;
  /// How far the result and the bias move on from one vector to the next.
  std::int64_t out_step, bias_step;
};

template <class T, class Out>
struct DotJob {
  Gemm<T, Out> gemm;
  DotOperand<T> many, few;
  std::int64_t groups() const { return divide_up(many.count, kDotGroup); }
};

/// Multiplies the group that starts at vector `first` by all of the few, in one product of the
/// batch. The loops must be unrolled, or the sums would be kept in memory instead of in registers.
template <class Simd, int kFew, class T, class Out>
void multiply_group(const DotJob<T, Out>& job, std::int64_t product, std::int64_t first) {
  using Vector = typename Simd::Vector;
  constexpr std::int64_t kStep = sizeof(Vector) / sizeof(T);
  const auto& [gemm, many, few] = job;
  const T* const factors = few.data + product * few.batch_stride;
  // A group that reaches past the last vector repeats that vector, and does not store the repeats.
  const std::int64_t size = std::min(kDotGroup, many.count - first);
  const T* group[kDotGroup];
  Vector sums[kDotGroup][kFew];
#pragma GCC unroll 4
  for (std::int64_t i = 0; i < kDotGroup; ++i) {
    group[i] =
        many.data + product * many.batch_stride + (first + std::min(i, size - 1)) * many.pitch;
#pragma GCC unroll 4
    for (int j = 0; j < kFew; ++j) sums[i][j] = Vector{};
  }

  const auto add_terms = [&, pitch = few.pitch](std::int64_t p, std::int64_t count) {
    Vector y[kFew];
#pragma GCC unroll 4
    for (int j = 0; j < kFew; ++j) Simd::load(y[j], factors + j * pitch + p, count);
#pragma GCC unroll 4
    for (int i = 0; i < kDotGroup; ++i) {
      Vector x;
      Simd::load(x, group[i] + p, count);
#pragma GCC unroll 4
      for (int j = 0; j < kFew; ++j) Simd::add_product(sums[i][j], x, y[j]);
    }
  };
  std::int64_t p = 0;
  for (; p + kStep <= gemm.k; p += kStep) add_terms(p, kStep);
  if (p < gemm.k) add_terms(p, gemm.k - p);

  float totals[kDotGroup][kFew];
#pragma GCC unroll 4
  for (int i = 0; i < kDotGroup; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < kFew; ++j) totals[i][j] = Simd::sum(sums[i][j]);
  }
  Out* const out = gemm.out + product * gemm.m * gemm.n;
#pragma GCC unroll 4
  for (int i = 0; i < kDotGroup; ++i) {
    if (i >= size) break;
    for (int j = 0; j < kFew; ++j) {
      float sum = totals[i][j];
      if (gemm.bias != nullptr) sum += gemm.bias[(first + i) * many.bias_step + j * few.bias_step];
      out[(first + i) * many.out_step + j * few.out_step] =
          Out(gemm.then_relu ? functors::Relu::value(sum) : sum);
    }
  }
}

/// Multiplies the groups [begin, end), which are numbered through the whole batch.
template <class Simd, int kFew, class T, class Out>
void multiply_groups(const DotJob<T, Out>* shared, std::int64_t begin, std::int64_t end) {
  const DotJob<T, Out> job = *shared;  // The stores cannot change a copy, so it stays in registers.
  const std::int64_t groups = job.groups();
  for (std::int64_t product = begin / groups; begin < end; ++product) {
    for (const std::int64_t stop = std::min(end, (product + 1) * groups); begin < stop; ++begin)
      multiply_group<Simd, kFew>(job, product, (begin - product * groups) * kDotGroup);
  }
}

/// Runs the job with the kernel for its number of vectors, which is at most `kFew`.
template <class Simd, int kFew, class T, class Out>
void dot_gemm(const DotJob<T, Out>& job) {
  if constexpr (kFew > 1) {
    if (job.few.count < kFew) return dot_gemm<Simd, kFew - 1>(job);
  }
  parallel_for(job.gemm.batch * job.groups(), job.gemm.k,
               [&](std::int64_t begin, std::int64_t end) {
                 Simd::template run<multiply_groups<Simd, kFew, T, Out>>(&job, begin, end);
               });
}

}  // namespace

template <class T, class Out>
bool try_dot_gemm(const Gemm<T, Out>& gemm) {
  const auto& [m, n, k, a, b, bias, out, then_relu, batch] = gemm;
  const bool is_contiguous_along_k =
      (!a.column_major || a.pitch == 1) && (b.column_major || b.pitch == 1);
  // A short dot product does not repay adding up the lanes.
  if (!is_contiguous_along_k || k < (m == 1 || n == 1 ? 16 : 128)) return false;
  const DotOperand<T> rows{a.data, m, a.pitch, a.batch_stride, n, 0};
  const DotOperand<T> columns{b.data, n, b.pitch, b.batch_stride, 1, 1};
  const DotJob<T, Out> job{gemm, m > n ? rows : columns, m > n ? columns : rows};
  return with_simd_for<T>([&]<class Simd>(Simd /*type*/) {
    if (job.few.count > Simd::kTileVectors) return false;
    dot_gemm<Simd, Simd::kTileVectors>(job);
    return true;
  });
}

template bool try_dot_gemm(const Gemm<float>& gemm);
template bool try_dot_gemm(const Gemm<BFloat16>& gemm);
template bool try_dot_gemm(const Gemm<BFloat16, float>& gemm);

}  // namespace lockstep::detail::cpu
