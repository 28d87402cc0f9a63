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
  static constexpr int kMostColumns = 16;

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

  /// Calls `use(offset, load(row, offset))` for the packs that this thread handles.
  template <int batch, class Load, class Use>
  __device__ void for_each(const PackTiling& tiling, const Load& load, const Use& use) const {
    const ChannelLayout& layout = tiling.layout;
    const std::int64_t first = layout.first_row(chunk);
    const std::int64_t top = (sample * layout.rows + first) * layout.channels + channel;
    for_each_loaded<batch, int>(
        static_cast<int>(threadIdx.x) / tiling.columns,
        static_cast<int>(layout.first_row(chunk + 1) - first), kBlockThreads / tiling.columns,
        [&](int i) { return load(first + i, top + i * layout.channels); },
        [&](int i, const auto& loaded) { use(top + i * layout.channels, loaded); });
  }

  std::int64_t sample, chunk, channel, sample_channel;
  bool exists;  ///< It is false past the last channel.
};

/// The channels in a thread's pack. More would need too many registers for their statistics.
constexpr int kNormPackLength = 4;

/// The rows that a thread loads at a time from that many arrays. They fill 16 registers.
template <class T>
__device__ constexpr int norm_batch(int arrays) {
  return 64 / (sizeof(Pack<T, kNormPackLength>) * arrays);
}

/// What a thread loads from one row. A step leaves out what it does not need.
template <class T>
struct NormInputs {
  Pack<T, kNormPackLength> x, grad;
  float row_mean, row_rstd;
};

/// The registers are limited so that four blocks fit on a multiprocessor.
template <Step step, class T>
__global__ void __launch_bounds__(kBlockThreads, 4)
    norm_sum_kernel(PackTiling tiling, norms::Pointers<T> in, double* out) {
  constexpr int kLength = kNormPackLength;
  const auto load = [&](std::int64_t row, std::int64_t offset) {
    NormInputs<T> loaded{
        .x = load_pack<kLength>(in.x + offset), .grad = {}, .row_mean = 0, .row_rstd = 0};
    if (step != Step::Moments) loaded.grad = load_pack<kLength>(in.grad + offset);
    if (step == Step::RowGradientSums) {
      loaded.row_mean = in.mean[row];
      loaded.row_rstd = in.rstd[row];
    }
    return loaded;
  };
  const ChannelLayout& layout = tiling.layout;
  for (std::int64_t tile = blockIdx.x; tile < tiling.tiles; tile += gridDim.x) {
    const PackOfTile<kLength> own(tiling, tile);
    const std::int64_t start = layout.offset(own.sample, layout.first_row(own.chunk), own.channel);
    double totals[2 * kLength] = {};
    if (own.exists) {
      Pack<float, kLength> shift{}, rstd{};
      if (step == Step::Moments) shift = convert_pack<float>(load_pack<kLength>(in.x + start));
      if (step == Step::GradientSums) {
        shift = load_pack<kLength>(in.mean + own.sample_channel);
        rstd = load_pack<kLength>(in.rstd + own.sample_channel);
      }
      constexpr int kBatch = norm_batch<T>(step == Step::Moments && sizeof(T) == 2 ? 1 : 2);
      own.template for_each<kBatch>(tiling, load, [&](auto /*offset*/, const NormInputs<T>& row) {
        if (step == Step::RowGradientSums) {
          shift = repeat<kLength>(row.row_mean);
          rstd = repeat<kLength>(row.row_rstd);
        }
        for (int i = 0; i < kLength; ++i) {
          const float x = widen(row.x.values[i]), g = widen(row.grad.values[i]);
          const double shifted = double{x} - shift.values[i];
          totals[2 * i] += step == Step::Moments ? shifted : g;
          totals[2 * i + 1] += step == Step::Moments ? shifted * shifted
                                                     : g * ((x - shift.values[i]) * rstd.values[i]);
        }
      });
    }
    sum_columns<PackTiling::kMostColumns>(totals, tiling.columns);
    if (static_cast<int>(threadIdx.x) >= tiling.columns || !own.exists) continue;
#pragma unroll
    for (int i = 0; i < kLength; ++i) {
      const std::int64_t part = (own.sample_channel + i) * layout.chunks + own.chunk;
      const auto count =
          static_cast<double>(layout.first_row(own.chunk + 1) - layout.first_row(own.chunk));
      const norms::TwoSums sums{totals[2 * i], totals[2 * i + 1]};
      if constexpr (step == Step::Moments) {
        norms::Moments<T>{in.x, out}.store(part, start + i, count, sums);
      } else {
        norms::GradientSums<T, false>{in, out}.store(part, start + i, count, sums);
      }
    }
  }
}

/// `a` and `b` are the means A and B.
template <Step step, class T>
__global__ void __launch_bounds__(kBlockThreads, 4)
    norm_map_kernel(PackTiling tiling, norms::Pointers<T> in, const float* a, const float* b,
                    T* out) {
  constexpr int kLength = kNormPackLength;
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
    const auto load = [&](std::int64_t /*row*/, std::int64_t offset) {
      const auto x = load_pack<kLength>(in.x + offset);
      return NormInputs<T>{x, kIsForward ? x : load_pack<kLength>(in.grad + offset), 0, 0};
    };
    constexpr int kBatch = norm_batch<T>(kIsForward ? 1 : 2);
    own.template for_each<kBatch>(tiling, load, [&](std::int64_t offset, const NormInputs<T>& row) {
      auto values = convert_pack<float>(row.x);
      const auto g = convert_pack<float>(row.grad);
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
  constexpr int kLength = kNormPackLength;
  const ChannelLayout layout(job.x.shape());
  const auto is_aligned = [](const Array& array) {
    return is_aligned_for(array.dtype() == DType::Float64 ? 1 : kLength, array);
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
    launch_for_tiles(backend, tiling.tiles, kernel, tiling, in, a, b, job.out.data<T>());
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
