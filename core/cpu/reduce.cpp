// The CPU's sums. The order of a sum depends only on the shape, so its bits are the same with
// any number of threads and any instruction set.

#include <array>
#include <numeric>
#include <vector>

#include <lockstep/core/cpu/cpu_backend.hpp>
#include <lockstep/core/cpu/parallel.hpp>
#include <lockstep/core/cpu/simd.hpp>
#include <lockstep/core/kernels/row_formulas.hpp>

namespace lockstep::detail::cpu {
namespace {

/// Sums contiguous values. It always keeps 16 partial sums, so the order of the additions does not
/// depend on the width of the vector registers.
template <class T>
SumAccumulator<T> sum_chunk(const T* values, std::int64_t count) {
  constexpr std::int64_t kLanes = 16;
  SumAccumulator<T> total = 0;
  vectorized([=, &total] {
    std::array<SumAccumulator<T>, kLanes> lanes{};
    std::int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes) {
      for (std::int64_t lane = 0; lane < kLanes; ++lane) lanes[lane] += widen(values[i + lane]);
    }
    total = std::accumulate(lanes.begin(), lanes.end(), SumAccumulator<T>{0});
    for (; i < count; ++i) total += widen(values[i]);
  });
  return total;
}

/// Sums each row of [rows, n]. A long row is split into chunks of a fixed length, so the result
/// does not depend on the number of threads.
template <class T>
void sum_rows(const T* in, std::int64_t rows, std::int64_t n, SumResult<T>* out) {
  constexpr std::int64_t kChunk = kElementsPerThread;
  const std::int64_t chunks = divide_up(n, kChunk);
  if (chunks == 1) {
    return parallel_for(rows, n, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t row = begin; row < end; ++row)
        out[row] = static_cast<SumResult<T>>(sum_chunk(in + row * n, n));
    });
  }
  std::vector<SumAccumulator<T>> totals(rows * chunks);
  parallel_for(rows * chunks, kChunk, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      const std::int64_t start = i % chunks * kChunk;
      totals[i] = sum_chunk(in + i / chunks * n + start, std::min(kChunk, n - start));
    }
  });
  for (std::int64_t row = 0; row < rows; ++row) {
    const auto first = totals.begin() + row * chunks;
    out[row] =
        static_cast<SumResult<T>>(std::accumulate(first, first + chunks, SumAccumulator<T>{0}));
  }
}

constexpr std::int64_t kBand = 256;

/// Sums each of up to `kBand` adjacent columns. It adds four rows at a time, which saves loads and
/// stores of the totals.
template <class T>
void sum_band(const T* band, std::int64_t rows, std::int64_t pitch, std::int64_t width,
              SumResult<T>* out) {
  vectorized([=] {
    const auto at = [=](std::int64_t row, std::int64_t j) -> SumAccumulator<T> {
      return widen(band[row * pitch + j]);
    };
    std::array<SumAccumulator<T>, kBand> totals;
    std::fill_n(totals.begin(), width, 0);
    std::int64_t row = 0;
    for (; row + 4 <= rows; row += 4) {
      for (std::int64_t j = 0; j < width; ++j)
        totals[j] += (at(row, j) + at(row + 1, j)) + (at(row + 2, j) + at(row + 3, j));
    }
    for (; row < rows; ++row) {
      for (std::int64_t j = 0; j < width; ++j) totals[j] += at(row, j);
    }
    for (std::int64_t j = 0; j < width; ++j) out[j] = static_cast<SumResult<T>>(totals[j]);
  });
}

/// Sums [outer, n, inner] over n. Each thread takes whole bands of columns.
template <class T>
void sum_columns(const T* in, std::int64_t outer, std::int64_t n, std::int64_t inner,
                 SumResult<T>* out) {
  const std::int64_t bands = divide_up(inner, kBand);
  parallel_for(outer * bands, n * std::min(inner, kBand),
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t i = begin; i < end; ++i) {
                   const std::int64_t start = i % bands * kBand;
                   sum_band(in + i / bands * n * inner + start, n, inner,
                            std::min(kBand, inner - start), out + i / bands * inner + start);
                 }
               });
}

}  // namespace

void CpuBackend::sum(const Array& in, const Array& out) {
  with_type(in.dtype(), [&]<class T>(T /*zero*/) {
    if (in.size(2) == 1) {
      sum_rows(in.data<T>(), in.size(0), in.size(1), out.data<SumResult<T>>());
    } else {
      sum_columns(in.data<T>(), in.size(0), in.size(1), in.size(2), out.data<SumResult<T>>());
    }
  });
}

}  // namespace lockstep::detail::cpu
