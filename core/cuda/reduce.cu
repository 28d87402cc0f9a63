// Sums use no atomics: the shape alone decides their order, so a rerun repeats its bits.

#include <bit>

#include <lockstep/core/cuda/launch.cuh>
#include <lockstep/core/kernels/row_formulas.hpp>

namespace lockstep::detail::cuda {
namespace {

/// How [outer, n, inner] is cut into tiles, each summed by one block into [outer, pieces, inner].
/// A block's threads stand in a grid: `columns` across `inner`, so that they read neighbouring
/// elements, and the rest down `n`.
struct Tiling {
  static constexpr int kRowsPerThread = 64;

  explicit Tiling(const Shape& shape)
      : n(shape[1]),
        inner(shape[2]),
        columns(static_cast<int>(
            std::bit_ceil(static_cast<unsigned>(std::min<std::int64_t>(inner, 32))))),
        piece_rows(std::int64_t{kBlockThreads} / columns * kRowsPerThread),
        pieces(divide_up(n, piece_rows)),
        bands(divide_up(inner, columns)),
        tiles(shape[0] * pieces * bands) {}

  std::int64_t n, inner;
  int columns;
  std::int64_t piece_rows, pieces, bands, tiles;
};

template <class T, class Out>
__global__ void sum_kernel(Tiling tiling, const T* in, Out* out) {
  __shared__ SumAccumulator<T> totals[kBlockThreads];
  const int thread = static_cast<int>(threadIdx.x);
  for (std::int64_t tile = blockIdx.x; tile < tiling.tiles; tile += gridDim.x) {
    const std::int64_t column = tile % tiling.bands * tiling.columns + thread % tiling.columns;
    const std::int64_t piece = tile / tiling.bands % tiling.pieces;
    const std::int64_t outer = tile / tiling.bands / tiling.pieces;

    SumAccumulator<T> total = 0;
    for (std::int64_t row = piece * tiling.piece_rows + thread / tiling.columns;
         column < tiling.inner && row < tiling.n && row < (piece + 1) * tiling.piece_rows;
         row += kBlockThreads / tiling.columns) {
      total += widen(in[(outer * tiling.n + row) * tiling.inner + column]);
    }
    totals[thread] = total;
    __syncthreads();
    for (int half = kBlockThreads / 2; half >= tiling.columns; half /= 2) {
      if (thread < half) totals[thread] += totals[thread + half];
      __syncthreads();
    }
    if (thread < tiling.columns && column < tiling.inner) {
      out[(outer * tiling.pieces + piece) * tiling.inner + column] =
          static_cast<Out>(totals[thread]);
    }
  }
}

template <class T, class Out>
void launch_sum(CudaBackend& backend, const Array& in, const Array& out) {
  const Tiling tiling(in.shape());
  if (tiling.pieces == 1) {
    return launch_for_tiles(backend, tiling.tiles, sum_kernel<T, Out>, tiling, in.data<T>(),
                            out.data<Out>());
  }
  using Partial = SumAccumulator<T>;
  const Array partial =
      Array::empty({in.size(0), tiling.pieces, in.size(2)}, dtype_for<Partial>(), in.device());
  launch_for_tiles(backend, tiling.tiles, sum_kernel<T, Partial>, tiling, in.data<T>(),
                   partial.data<Partial>());
  launch_sum<Partial, Out>(backend, partial, out);
}

}  // namespace

void CudaBackend::sum(const Array& in, const Array& out) {
  with_type(in.dtype(), [&]<class T>(T /*zero*/) { launch_sum<T, SumResult<T>>(*this, in, out); });
}

}  // namespace lockstep::detail::cuda
