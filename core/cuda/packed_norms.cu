// The steps of a normalisation that go along channels, for channels that are adjacent in memory. A
// thread stays with one pack of channels, and keeps their statistics in registers.
// kernels/normalization.hpp has the formulas, and normalization.cu runs them for any layout.

#include <algorithm>
#include <array>
#include <bit>

#include <lockstep/core/cuda/pack.cuh>
#include <lockstep/core/cuda/packed_norms.hpp>
#include <lockstep/core/cuda/warp.cuh>
#include <lockstep/core/kernels/normalization_formulas.hpp>

namespace lockstep::detail::cuda {
namespace {

using Step = NormalizationJob::Step;

/// Gives each block a tile: a chunk of one sample's rows, in a band of `columns` packs.
struct PackTiling {
  static constexpr int kMostColumns = 8;

  PackTiling(const ChannelLayout& layout, int length)
      : layout(layout),
        columns(static_cast<int>(std::bit_ceil(static_cast<unsigned>(
            std::min<std::int64_t>(layout.channels / length, kMostColumns))))),
        bands(divide_up(layout.channels / length, columns)),
        tiles(layout.samples * layout.chunks * bands) {}

  ChannelLayout layout;
  int columns;
  std::int64_t bands, tiles;
};

/// The calling thread's pack of channels in a tile, whose rows it shares with others.
template <int length>
struct PackOfTile {
  __device__ PackOfTile(const PackTiling& tiling, std::int64_t tile)
      : sample(tile / tiling.bands / tiling.layout.chunks),
        chunk(tile / tiling.bands % tiling.layout.chunks),
        channel((tile % tiling.bands * tiling.columns + threadIdx.x % tiling.columns) * length),
        sample_channel(sample * tiling.layout.channels + channel),
        exists(channel < tiling.layout.channels) {}

  /// Calls `body(row, offset)` for the packs that this thread handles.
  template <class Body>
  __device__ void for_each(const PackTiling& tiling, const Body& body) const {
    const std::int64_t first = tiling.layout.first_row(chunk);
    const auto rows = static_cast<unsigned>(tiling.layout.first_row(chunk + 1) - first);
#pragma unroll 4
    for (unsigned i = threadIdx.x / tiling.columns; i < rows; i += kBlockThreads / tiling.columns)
      body(first + i, (sample * tiling.layout.rows + first + i) * tiling.layout.channels + channel);
  }

  std::int64_t sample, chunk, channel, sample_channel;
  bool exists;  ///< It is false past the last channel.
};

template <int length, class T>
__device__ Pack<Wide<T>, length> load_widened(const T* first) {
  return convert_pack<Wide<T>>(load_pack<length>(first));
}

template <Step step, class T>
__global__ void norm_sum_kernel(PackTiling tiling, norms::Pointers<T> in, double* out) {
  constexpr int kLength = kPackLength<T>;
  using Totals = Pack<norms::TwoSums, kLength>;
  const auto add = [](Totals a, const Totals& b) {
    for (int i = 0; i < kLength; ++i) {
      a.values[i].first += b.values[i].first;
      a.values[i].second += b.values[i].second;
    }
    return a;
  };
  const ChannelLayout& layout = tiling.layout;
  for (std::int64_t tile = blockIdx.x; tile < tiling.tiles; tile += gridDim.x) {
    const PackOfTile<kLength> own(tiling, tile);
    const std::int64_t start = layout.offset(own.sample, layout.first_row(own.chunk), own.channel);
    Totals totals{};
    if (own.exists) {
      Pack<float, kLength> shift{}, rstd{};
      if constexpr (step == Step::Moments) shift = load_widened<kLength>(in.x + start);
      if constexpr (step == Step::GradientSums) {
        shift = load_pack<kLength>(in.mean + own.sample_channel);
        rstd = load_pack<kLength>(in.rstd + own.sample_channel);
      }
      own.for_each(tiling, [&]([[maybe_unused]] std::int64_t row, std::int64_t offset) {
        const auto x = load_widened<kLength>(in.x + offset);
        Totals terms;
        if constexpr (step == Step::Moments) {
          for (int i = 0; i < kLength; ++i) {
            const double shifted = double{x.values[i]} - shift.values[i];
            terms.values[i] = {shifted, shifted * shifted};
          }
        } else {
          if constexpr (step == Step::RowGradientSums) {
            shift = repeat<kLength>(in.mean[row]);
            rstd = repeat<kLength>(in.rstd[row]);
          }
          const auto g = load_widened<kLength>(in.grad + offset);
          for (int i = 0; i < kLength; ++i)
            terms.values[i] = {g.values[i],
                               g.values[i] * ((x.values[i] - shift.values[i]) * rstd.values[i])};
        }
        totals = add(totals, terms);
      });
    }
    totals = combine_columns<PackTiling::kMostColumns>(totals, add, tiling.columns);
    if (static_cast<int>(threadIdx.x) >= tiling.columns || !own.exists) continue;
#pragma unroll
    for (int i = 0; i < kLength; ++i) {
      const std::int64_t part = (own.sample_channel + i) * layout.chunks + own.chunk;
      const auto count =
          static_cast<double>(layout.first_row(own.chunk + 1) - layout.first_row(own.chunk));
      if constexpr (step == Step::Moments) {
        norms::Moments<T>{in.x, out}.store(part, start + i, count, totals.values[i]);
      } else {
        norms::GradientSums<T, false>{in, out}.store(part, start + i, count, totals.values[i]);
      }
    }
  }
}

/// `a` and `b` are the means A and B. __restrict__ lets the next loads start before a store.
template <Step step, class T>
__global__ void norm_map_kernel(PackTiling tiling, norms::Pointers<T> in, const float* a,
                                const float* b, const T* __restrict__ xs,
                                const T* __restrict__ grads, T* __restrict__ out) {
  constexpr int kLength = kPackLength<T>;
  constexpr bool kIsForward = step == Step::Output;
  for (std::int64_t tile = blockIdx.x; tile < tiling.tiles; tile += gridDim.x) {
    const PackOfTile<kLength> own(tiling, tile);
    if (!own.exists) continue;
    const auto mean = load_pack<kLength>(in.mean + own.sample_channel);
    const auto rstd = load_pack<kLength>(in.rstd + own.sample_channel);
    const auto weight = load_pack<kLength>(in.weight + own.channel);
    const auto addend =
        load_pack<kLength>(kIsForward ? in.bias + own.channel : a + own.sample_channel);
    const auto slope = kIsForward ? weight : load_pack<kLength>(b + own.sample_channel);
    own.for_each(tiling, [&](std::int64_t /*row*/, std::int64_t offset) {
      auto values = load_widened<kLength>(xs + offset);
      const auto g = kIsForward ? values : load_widened<kLength>(grads + offset);
      for (int i = 0; i < kLength; ++i) {
        const float z = (values.values[i] - mean.values[i]) * rstd.values[i];
        values.values[i] =
            kIsForward ? z * slope.values[i] + addend.values[i]
                       : (weight.values[i] * g.values[i] - addend.values[i] - z * slope.values[i]) *
                             rstd.values[i];
      }
      store_pack(out + offset, convert_pack<T>(values));
    });
  }
}

template <class T>
bool launch_packed(CudaBackend& backend, const NormalizationJob& job) {
  constexpr int kLength = kPackLength<T>;
  const ChannelLayout layout(job.x.shape());
  const auto is_aligned = [](const Array& array) {
    return is_aligned_for(static_cast<int>(16 / element_size(array.dtype())), array);
  };
  const std::array arrays{job.x,      job.grad, job.weight, job.bias,
                          job.totals, job.mean, job.rstd,   job.out};
  if (layout.inner != 1 || layout.channels % kLength != 0 ||
      !std::all_of(arrays.begin(), arrays.end(), is_aligned))
    return false;
  const PackTiling tiling(layout, kLength);
  const norms::Pointers<T> in(job);
  const auto sum = [&](auto kernel) {
    launch_for_tiles(backend, tiling.tiles, kernel, tiling, in, job.out.data<double>());
    return true;
  };
  const auto map = [&](auto kernel) {
    const float* a = job.totals.data<float>();
    const float* b = a != nullptr ? a + job.mean.numel() : a;
    launch_for_tiles(backend, tiling.tiles, kernel, tiling, in, a, b, in.x, in.grad,
                     job.out.data<T>());
    return true;
  };
  switch (job.step) {
    case Step::Moments: return sum(norm_sum_kernel<Step::Moments, T>);
    case Step::GradientSums: return sum(norm_sum_kernel<Step::GradientSums, T>);
    case Step::RowGradientSums: return sum(norm_sum_kernel<Step::RowGradientSums, T>);
    case Step::Output: return map(norm_map_kernel<Step::Output, T>);
    case Step::InputGradient: return map(norm_map_kernel<Step::InputGradient, T>);
    default: return false;
  }
}

}  // namespace

bool try_packed_norm(CudaBackend& backend, const NormalizationJob& job) {
  if (!job.x.defined()) return false;
  if (job.x.dtype() == DType::BFloat16) return launch_packed<BFloat16>(backend, job);
  return job.x.dtype() == DType::Float32 && launch_packed<float>(backend, job);
}

}  // namespace lockstep::detail::cuda
