// The CPU's loops for the formulas in kernels/normalization_formulas.hpp. The SIMD lanes lie along
// whichever dimension is innermost in memory: the channels, or else the pixels of one channel.

#include <array>
#include <numeric>

#include <lockstep/core/cpu/cpu_backend.hpp>
#include <lockstep/core/cpu/row_team.hpp>
#include <lockstep/core/kernels/normalization_formulas.hpp>

namespace lockstep::detail::cpu {
namespace {

/// The work that a thread takes at a time: a chunk of one sample's rows, in some adjacent channels.
struct ChannelTile {
  std::int64_t sample, chunk, first_row, end_row, first_channel, channels;
};

/// Calls `body(tile)` from several threads, for tiles of up to `band` channels.
template <class Body>
void for_each_channel_tile(ChannelLayout layout, std::int64_t band, const Body& body) {
  const std::int64_t bands = divide_up(layout.channels, band);
  const std::int64_t elements =
      std::min(layout.rows, layout.chunk_rows) * std::min(layout.channels, band) * layout.inner;
  for_each_row(layout.samples * layout.chunks * bands, elements, [=](std::int64_t i) {
    const std::int64_t chunk = i / bands % layout.chunks;
    const std::int64_t channel = i % bands * band;
    body(ChannelTile{i / bands / layout.chunks, chunk, layout.first_row(chunk),
                     layout.first_row(chunk + 1), channel,
                     std::min(band, layout.channels - channel)});
  });
}

/// Calls `body(lane, position)` for each element of `tile`, in order of the rows. The lanes are the
/// tile's channels if `kByChannel`, and else its one channel's elements, `kLanes` at a time.
template <bool kByChannel, std::int64_t kLanes, class Body>
void for_each_in_tile(ChannelLayout layout, ChannelTile tile, Body body) {
  const std::int64_t channel = tile.first_channel;
  const std::int64_t chunk_offset = layout.offset(tile.sample, tile.first_row, channel);
  const std::int64_t sample_channel = tile.sample * layout.channels + channel;
  const std::int64_t length = kByChannel ? tile.channels : layout.inner;
  for (std::int64_t row = tile.first_row; row < tile.end_row; ++row) {
    for (std::int64_t start = 0; start < length; start += kLanes) {
      const std::int64_t offset = layout.offset(tile.sample, row, channel) + start;
      const std::int64_t lanes = std::min(kLanes, length - start);
      const auto visit = [&](std::int64_t lane) {
        const std::int64_t c = kByChannel ? lane : 0;
        body(lane, {offset + lane, chunk_offset + c, row, channel + c, sample_channel + c});
      };
#pragma omp simd
      for (std::int64_t lane = 0; lane < lanes; ++lane) visit(lane);
    }
  }
}

template <bool kByChannel, class Sum>
void sum_channels(ChannelLayout layout, Sum formula) {
  constexpr std::int64_t kLanes = kByChannel ? 1024 : 32;
  for_each_channel_tile(layout, kByChannel ? kLanes : 1, [=](ChannelTile tile) {
    std::array<double, kLanes> first;
    std::array<double, kLanes> second;
    for (auto* sums : {&first, &second})
      std::fill_n(sums->begin(), kByChannel ? tile.channels : kLanes, 0.0);
    for_each_in_tile<kByChannel, kLanes>(
        layout, tile, [&first, &second, formula](std::int64_t lane, norms::Position at) {
          const norms::TwoSums terms = formula.terms(at);
          first[lane] += terms.first;
          second[lane] += terms.second;
        });
    if constexpr (!kByChannel) {
      first[0] = std::accumulate(first.begin(), first.end(), 0.0);
      second[0] = std::accumulate(second.begin(), second.end(), 0.0);
    }
    const auto count = static_cast<double>((tile.end_row - tile.first_row) * layout.inner);
    for (std::int64_t c = 0; c < tile.channels; ++c) {
      const std::int64_t channel = tile.first_channel + c;
      formula.store((tile.sample * layout.channels + channel) * layout.chunks + tile.chunk,
                    layout.offset(tile.sample, tile.first_row, channel), count,
                    {first[c], second[c]});
    }
  });
}

template <bool kByChannel, class Map>
void map_channels(ChannelLayout layout, Map formula) {
  constexpr std::int64_t kLanes = 512;
  for_each_channel_tile(layout, kByChannel ? kLanes : 1, [=](ChannelTile tile) {
    for_each_in_tile<kByChannel, kLanes>(
        layout, tile, [formula](std::int64_t /*lane*/, norms::Position at) { formula.write(at); });
  });
}

struct NormalizationLoops {
  static void sum(ChannelLayout layout, const auto& formula) {
    layout.inner == 1 ? sum_channels<true>(layout, formula) : sum_channels<false>(layout, formula);
  }
  static void map(ChannelLayout layout, const auto& formula) {
    layout.inner == 1 ? map_channels<true>(layout, formula) : map_channels<false>(layout, formula);
  }
  static void rows(std::int64_t count, std::int64_t width, const auto& formula) {
    for_each_row_with_team<std::remove_pointer_t<decltype(formula.out)>>(
        count, width, [formula]<class Team>(Team /*team*/, std::int64_t row) {
          formula.template run<Team>(row);
        });
  }
};

}  // namespace

void CpuBackend::normalize(const NormalizationJob& job) {
  norms::run_step(job, NormalizationLoops{});
}

}  // namespace lockstep::detail::cpu
