// The GPU's loops for the formulas in kernels/normalization_formulas.hpp. A thread stays with one
// channel, and neighbouring threads read neighbouring elements. The sums use no atomics.

#include <bit>

#include <lockstep/core/cuda/packed_norms.hpp>
#include <lockstep/core/cuda/row_team.cuh>
#include <lockstep/core/kernels/normalization_formulas.hpp>

namespace lockstep::detail::cuda {
namespace {

/// Gives each block a tile: a chunk of one sample's rows, in a band of `columns` channels. If a
/// channel has many adjacent elements, the band is that one channel.
struct ChannelTiling {
  explicit ChannelTiling(const ChannelLayout& layout)
      : layout(layout),
        columns(static_cast<int>(std::bit_ceil(static_cast<unsigned>(
            std::min<std::int64_t>(layout.channels, layout.inner < 16 ? 32 : 1))))),
        bands(divide_up(layout.channels, columns)),
        tiles(layout.samples * layout.chunks * bands) {}

  ChannelLayout layout;
  int columns;
  std::int64_t bands, tiles;
};

/// The calling thread's channel of a tile, whose elements it shares with the others of its column.
struct ChannelOfTile {
  __device__ ChannelOfTile(const ChannelTiling& tiling, std::int64_t tile)
      : sample(tile / tiling.bands / tiling.layout.chunks),
        chunk(tile / tiling.bands % tiling.layout.chunks),
        channel(tile % tiling.bands * tiling.columns + threadIdx.x % tiling.columns) {
    const ChannelLayout& layout = tiling.layout;
    const std::int64_t rows = layout.first_row(chunk + 1) - layout.first_row(chunk);
    count = channel < layout.channels ? rows * layout.inner : 0;
    chunk_offset = layout.offset(sample, layout.first_row(chunk), channel);
    sample_channel = sample * layout.channels + channel;
  }

  /// Calls `body(position)` for the elements that this thread handles.
  template <class Body>
  __device__ void for_each(const ChannelTiling& tiling, Body body) const {
    const ChannelLayout& layout = tiling.layout;
    for (std::int64_t i = threadIdx.x / tiling.columns; i < count;
         i += kBlockThreads / tiling.columns) {
      const std::int64_t row = layout.inner == 1 ? i : i / layout.inner;
      body(norms::Position{chunk_offset + row * (layout.channels - 1) * layout.inner + i,
                           chunk_offset, layout.first_row(chunk) + row, channel, sample_channel});
    }
  }

  std::int64_t sample, chunk, channel;
  std::int64_t count;  ///< The number of elements. It is 0 for a column past the last channel.
  std::int64_t chunk_offset, sample_channel;
};

template <class Sum>
__global__ void channel_sum_kernel(ChannelTiling tiling, Sum formula) {
  const int thread = static_cast<int>(threadIdx.x);
  for (std::int64_t tile = blockIdx.x; tile < tiling.tiles; tile += gridDim.x) {
    const ChannelOfTile own(tiling, tile);
    double totals[2] = {};
    own.for_each(tiling, [&](norms::Position at) {
      const norms::TwoSums terms = formula.terms(at);
      totals[0] += terms.first;
      totals[1] += terms.second;
    });
    sum_columns<kWarpLanes>(totals, tiling.columns);
    if (thread < tiling.columns && own.count > 0) {
      formula.store(own.sample_channel * tiling.layout.chunks + own.chunk, own.chunk_offset,
                    static_cast<double>(own.count), {totals[0], totals[1]});
    }
  }
}

template <class Map>
__global__ void channel_map_kernel(ChannelTiling tiling, Map formula) {
  for (std::int64_t tile = blockIdx.x; tile < tiling.tiles; tile += gridDim.x)
    ChannelOfTile(tiling, tile).for_each(tiling, [&](norms::Position at) { formula.write(at); });
}

struct NormalizationLaunches {
  template <class Sum>
  void sum(const ChannelLayout& layout, const Sum& formula) const {
    const ChannelTiling tiling(layout);
    launch_for_tiles(backend, tiling.tiles, channel_sum_kernel<Sum>, tiling, formula);
  }
  template <class Map>
  void map(const ChannelLayout& layout, const Map& formula) const {
    const ChannelTiling tiling(layout);
    launch_for_tiles(backend, tiling.tiles, channel_map_kernel<Map>, tiling, formula);
  }
  template <class RowFormula>
  void rows(std::int64_t count, std::int64_t width, const RowFormula& formula) const {
    launch_for_rows(backend, count, width, formula);
  }

  CudaBackend& backend;
};

}  // namespace

void CudaBackend::normalize(const NormalizationJob& job) {
  if (!try_packed_norm(*this, job)) norms::run_step(job, NormalizationLaunches{*this});
}

}  // namespace lockstep::detail::cuda
