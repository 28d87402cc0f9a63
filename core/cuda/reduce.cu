// The GPU's sum. It uses no atomics, and the order of its additions depends only on the shape, so
// every run gives the same bits.

#include <bit>

#include <lockstep/core/cuda/launch.cuh>
#include <lockstep/core/kernels/row_formulas.hpp>

namespace lockstep::detail::cuda {
namespace {

/// Splits [outer, n, inner] into tiles: n into `chunks`, and inner into `bands`. One block sums
/// each tile, and the results form [outer, chunks, inner].
///
/// A block's threads are arranged in rows of `columns` threads. The threads of a row lie along
/// inner, so that they read adjacent elements. The rows lie along n.
struct Tiling {
  static constexpr int kRowsPerThread = 64;

  explicit Tiling(const Shape& shape)
      : n(shape[1]),
        inner(shape[2]),
        columns(static_cast<int>(
            std::bit_ceil(static_cast<unsigned>(std::min<std::int64_t>(inner, 32))))),
        chunk_rows(std::int64_t{kBlockThreads} / columns * kRowsPerThread),
        chunks(divide_up(n, chunk_rows)),
        bands(divide_up(inner, columns)),
        tiles(shape[0] * chunks * bands) {}

  std::int64_t n, inner;
  int columns;
  std::int64_t chunk_rows, chunks, bands, tiles;
};

template <class T, class Out>
__global__ void sum_kernel(Tiling tiling, const T* in, Out* out) {
  __shared__ SumAccumulator<T> totals[kBlockThreads];
  const int thread = static_cast<int>(threadIdx.x);
  for (std::int64_t tile = blockIdx.x; tile < tiling.tiles; tile += gridDim.x) {
    const std::int64_t column = tile % tiling.bands * tiling.columns + thread % tiling.columns;
    const std::int64_t chunk = tile / tiling.bands % tiling.chunks;
    const std::int64_t outer = tile / tiling.bands / tiling.chunks;

    SumAccumulator<T> total = 0;
    for (std::int64_t row = chunk * tiling.chunk_rows + thread / tiling.columns;
         column < tiling.inner && row < tiling.n && row < (chunk + 1) * tiling.chunk_rows;
         row += kBlockThreads / tiling.columns) {
      total += widen(in[(outer * tiling.n + row) * tiling.inner + column]);
    }
    totals[thread] = total;
    __syncthreads();
    // Add up each column's partial sums in a tree, halving the number of rows at each step.
    for (int half = kBlockThreads / 2; half >= tiling.columns; half /= 2) {
      if (thread < half) totals[thread] += totals[thread + half];
      __syncthreads();
    }
    if (thread < tiling.columns && column < tiling.inner) {
      out[(outer * tiling.chunks + chunk) * tiling.inner + column] =
          static_cast<Out>(totals[thread]);
    }
  }
}

/// If n spans several chunks, this sums each chunk and then calls itself on the partial sums.
template <class T, class Out>
void launch_sum(CudaBackend& backend, const Array& in, const Array& out) {
  const Tiling tiling(in.shape());
  if (tiling.chunks == 1) {
    return launch_for_tiles(backend, tiling.tiles, sum_kernel<T, Out>, tiling, in.data<T>(),
                            out.data<Out>());
  }
  using Partial = SumAccumulator<T>;
  const Array partial =
      Array::empty({in.size(0), tiling.chunks, in.size(2)}, dtype_for<Partial>(), in.device());
  launch_for_tiles(backend, tiling.tiles, sum_kernel<T, Partial>, tiling, in.data<T>(),
                   partial.data<Partial>());
  launch_sum<Partial, Out>(backend, partial, out);
}

}  // namespace

void CudaBackend::sum(const Array& in, const Array& out) {
  with_type(in.dtype(), [&]<class T>(T /*zero*/) { launch_sum<T, SumResult<T>>(*this, in, out); });
}

}  // namespace lockstep::detail::cuda
