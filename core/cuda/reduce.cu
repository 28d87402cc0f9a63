// The GPU's sum. It uses no atomics, and the order of its additions depends only on the shape, so
// every run gives the same bits.

#include <bit>

#include <lockstep/core/cuda/divisor.hpp>
#include <lockstep/core/cuda/pack.cuh>
#include <lockstep/core/cuda/row_team.cuh>

namespace lockstep::detail::cuda {
namespace {

/// A thread sums this many adjacent columns, if that divides their number.
constexpr int kSumPackLength = 4;

/// The terms of a sum, as [outer, n, inner].
template <class T, int length>
struct Terms {
  using Totals = Pack<SumAccumulator<T>, length>;

  explicit Terms(const Array& in)
      : data(in.data<T>()),
        n(in.size(1)),
        inner(in.size(2)),
        is_aligned(is_aligned_for(length, in)) {}

  /// Sums the rows `first`, `first + step` and so on before `end`, in the columns from `column` on.
  __device__ Totals sum(std::int64_t outer, std::int64_t column, std::int64_t first,
                        std::int64_t end, std::int64_t step) const {
    Totals totals{};
    const T* top = data + outer * n * inner + column;
    const auto add = [&](std::int64_t /*row*/, const Pack<T, length>& terms) {
      for (int i = 0; i < length; ++i) totals.values[i] += widen(terms.values[i]);
    };
    const auto load = [&](std::int64_t row) { return load_pack<length>(top + row * inner); };
    const auto load_each = [&](std::int64_t row) {
      Pack<T, length> terms;
      for (int i = 0; i < length; ++i) terms.values[i] = top[row * inner + i];
      return terms;
    };
    if (length == 1 || is_aligned) {
      for_each_loaded<sizeof(Pack<T, length>) <= 16 ? 8 : 4>(first, end, step, load, add);
    } else {
      for_each_loaded<1>(first, end, step, load_each, add);
    }
    return totals;
  }

  template <class Out>
  __device__ static void store(const Totals& totals, Out* out) {
    for (int i = 0; i < length; ++i) out[i] = static_cast<Out>(totals.values[i]);
  }

  const T* data;
  std::int64_t n, inner;
  bool is_aligned;
};

/// Splits [outer, n, inner] into tiles: n into `chunks`, and inner into `bands`. One block sums
/// each tile, and the results form [outer, chunks, inner].
///
/// A block's threads are arranged in rows of `columns` threads. The threads of a row lie along
/// inner, so that they read adjacent packs. The rows lie along n.
struct Tiling {
  static constexpr int kTileElements = 128 * kBlockThreads;

  static constexpr int widest_band(int length) { return length == 1 ? 32 : 16 * length; }

  Tiling(const Shape& shape, int length)
      : band(static_cast<int>(std::bit_ceil(
            static_cast<unsigned>(std::min<std::int64_t>(shape[2], widest_band(length)))))),
        columns(band / length),
        chunk_rows(kTileElements / band),
        chunks(divide_up(shape[1], chunk_rows)),
        bands(divide_up(shape[2], band)),
        tiles(shape[0] * chunks.value() * bands.value()) {}

  int band, columns, chunk_rows;
  Divisor chunks, bands;
  std::int64_t tiles;
};

template <class T, class Out, int length>
__global__ void sum_kernel(Tiling tiling, Terms<T, length> in, Out* out) {
  const int own_row = static_cast<int>(threadIdx.x) / tiling.columns;
  const int own_column = static_cast<int>(threadIdx.x) % tiling.columns * length;
  for (std::int64_t tile = blockIdx.x; tile < tiling.tiles; tile += gridDim.x) {
    const auto [out_row, band] = tiling.bands.divide(tile);
    const auto [outer, chunk] = tiling.chunks.divide(out_row);
    const std::int64_t column = band * tiling.band + own_column;
    const std::int64_t first = chunk * tiling.chunk_rows;
    const std::int64_t end = first + tiling.chunk_rows < in.n ? first + tiling.chunk_rows : in.n;
    const bool has_column = column < in.inner;
    auto totals = in.sum(outer, column, first + own_row, has_column ? end : 0,
                         kBlockThreads / tiling.columns);
    sum_columns<kWarpLanes>(totals.values, tiling.columns);
    if (own_row == 0 && has_column) in.store(totals, out + out_row * in.inner + column);
  }
}

/// With few rows, a thread sums whole columns.
template <class T, class Out, int length>
__global__ void short_sum_kernel(std::int64_t count, Divisor inner, Terms<T, length> in, Out* out) {
  for (std::int64_t i = first_item() * length; i < count; i += item_step() * length) {
    const auto [outer, column] = inner.divide(i);
    in.store(in.sum(outer, column, 0, in.n, 1), out + i);
  }
}

/// If inner is 1 and n is too small to keep a block busy, a warp sums each run of n elements.
template <class T, class Out>
struct RunSum {
  template <class Team>
  __device__ void run(std::int64_t outer) const {
    const auto total = Team::combine(in.sum(outer, 0, Team::first(), in.n, kWarpLanes).values[0],
                                     [](auto a, auto b) { return a + b; });
    if (Team::first() == 0) out[outer] = static_cast<Out>(total);
  }

  Terms<T, 1> in;
  Out* out;
};

/// If n spans several chunks, this sums each chunk and then calls itself on the partial sums.
template <class T, class Out, int length>
void launch_sum(CudaBackend& backend, const Array& in, const Array& out) {
  constexpr std::int64_t kMostForThread = 16, kMostForWarp = 1024;
  const Terms<T, length> terms(in);
  if (terms.n <= kMostForThread) {
    return launch_for_items(backend, out.numel() / length, short_sum_kernel<T, Out, length>,
                            out.numel(), Divisor(terms.inner), terms, out.data<Out>());
  }
  if (terms.inner == 1 && terms.n <= kMostForWarp) {
    return launch_for_items(backend, out.numel() * kWarpLanes, row_kernel<RunSum<T, Out>, OneWarp>,
                            out.numel(), RunSum<T, Out>{Terms<T, 1>(in), out.data<Out>()});
  }
  const Tiling tiling(in.shape(), length);
  if (tiling.chunks.value() == 1) {
    return launch_for_tiles(backend, tiling.tiles, sum_kernel<T, Out, length>, tiling, terms,
                            out.data<Out>());
  }
  using Partial = SumAccumulator<T>;
  const Array partial = Array::empty({in.size(0), tiling.chunks.value(), in.size(2)},
                                     dtype_for<Partial>(), in.device());
  launch_for_tiles(backend, tiling.tiles, sum_kernel<T, Partial, length>, tiling, terms,
                   partial.data<Partial>());
  launch_sum<Partial, Out, length>(backend, partial, out);
}

}  // namespace

void CudaBackend::sum(const Array& in, const Array& out) {
  with_type(in.dtype(), [&]<class T>(T /*zero*/) {
    if constexpr (!std::is_integral_v<T>) {
      if (in.size(2) % kSumPackLength == 0)
        return launch_sum<T, SumResult<T>, kSumPackLength>(*this, in, out);
    }
    launch_sum<T, SumResult<T>, 1>(*this, in, out);
  });
}

}  // namespace lockstep::detail::cuda
