// Winograd's method F(2x2, 3x3), from Lavin and Gray, "Fast Algorithms for Convolutional Neural
// Networks" (2015).
//
// In one dimension, a filter g of 3 numbers makes 2 outputs y from 4 inputs d. Done directly, that
// takes 6 multiplications. But 4 are enough, if both sides are first transformed by additions:
//
//   v = (d0 - d2,  d1 + d2,             d2 - d1,             d1 - d3)
//   u = (g0,       (g0 + g1 + g2) / 2,  (g0 - g1 + g2) / 2,  g2)
//   m = (u0 v0,    u1 v1,               u2 v2,               u3 v3)
//   y = (m0 + m1 + m2,  m1 - m2 - m3)
//
// In two dimensions, each transform is applied to the columns and then to the rows. A tile of 2 by
// 2 outputs then takes 16 multiplications instead of 36. The transforms cost little, because a
// tile's v serves every filter, a filter's u serves every tile, and m is summed over the channels
// before it is transformed. That sum is a matrix product for each of the 16 entries of m:
// [tiles, channels] times [channels, filters].
//
// The input's gradient is itself a convolution, with the filters flipped. The weight's gradient
// follows the formulas above backwards, from y to m to u to g, as autograd would.

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <limits>

#include <lockstep/core/cpu/parallel.hpp>
#include <lockstep/core/cpu/simd.hpp>
#include <lockstep/core/cpu/small_gemm.hpp>
#include <lockstep/core/cpu/winograd.hpp>
#include <lockstep/core/threads.hpp>

namespace lockstep::detail::cpu {
namespace winograd {
namespace {

// The work is cut into blocks of these sizes, so that what a thread has transformed is still in its
// cache when it multiplies. The weight's gradient cuts the filters by `kChannels` too.
constexpr std::int64_t kTiles = 64;
constexpr std::int64_t kFilters = 64;
constexpr std::int64_t kChannels = 128;

template <std::size_t kSize>
using Line = std::array<float, kSize>;

// The transforms in one dimension.
constexpr auto kInputToV = [](Line<4> d) {
  return Line<4>{d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]};
};
constexpr auto kFilterToU = [](Line<3> g) {
  return Line<4>{g[0], (g[0] + g[2] + g[1]) / 2, (g[0] + g[2] - g[1]) / 2, g[2]};
};
constexpr auto kMToOutput = [](Line<4> m) {
  return Line<2>{m[0] + m[1] + m[2], m[1] - m[2] - m[3]};
};
// The last two transposed, which carry gradients the other way.
constexpr auto kOutputToM = [](Line<2> y) {
  return Line<4>{y[0], y[0] + y[1], y[0] - y[1], -y[1]};
};
constexpr auto kUToFilter = [](Line<4> u) {
  return Line<3>{u[0] + (u[1] + u[2]) / 2, (u[1] - u[2]) / 2, (u[1] + u[2]) / 2 + u[3]};
};

/// Points to each entry of a square, row by row. An entry has one number for each channel.
template <std::size_t kSide>
using Square = std::array<float*, kSide * kSide>;

/// Transforms one channel's columns and then its rows. Returns whether the results are finite.
template <std::size_t kFrom, std::size_t kTo, class Transform>
bool transform_channel(Transform transform, const Square<kFrom>& from, const Square<kTo>& to,
                       std::int64_t channel) {
  std::array<Line<kFrom>, kTo> rows;
#pragma GCC unroll 4
  for (std::size_t j = 0; j < kFrom; ++j) {
    Line<kFrom> column;
#pragma GCC unroll 4
    for (std::size_t i = 0; i < kFrom; ++i) column[i] = from[i * kFrom + j][channel];
    const Line<kTo> transformed = transform(column);
#pragma GCC unroll 4
    for (std::size_t i = 0; i < kTo; ++i) rows[i][j] = transformed[i];
  }
  float sum = 0;
#pragma GCC unroll 4
  for (std::size_t i = 0; i < kTo; ++i) {
    const Line<kTo> transformed = transform(rows[i]);
#pragma GCC unroll 4
    for (std::size_t j = 0; j < kTo; ++j) {
      to[i * kTo + j][channel] = transformed[j];
      sum += transformed[j];
    }
  }
  return std::abs(sum) <= std::numeric_limits<float>::max();
}

/// Transforms a square, one vector of channels at a time. Returns whether the results are finite.
template <std::size_t kFrom, std::size_t kTo, class Transform>
bool transform_square(Transform transform, const Square<kFrom> from, const Square<kTo> to,
                      std::int64_t channels) {
  int not_finite = 0;
#pragma omp simd reduction(| : not_finite)
  for (std::int64_t channel = 0; channel < channels; ++channel)
    not_finite |= transform_channel<kFrom, kTo>(transform, from, to, channel) ? 0 : 1;
  return not_finite == 0;
}

/// The shape of 16 matrices that lie one after another, one for each entry of a transformed tile.
/// Rows and matrices are a cache line further apart than they need be. At a power of two apart,
/// they would compete for the same few places in the cache.
struct Matrices {
  static constexpr std::int64_t kGap = PaddedMatrix::kColumns;

  Matrices(std::int64_t rows, std::int64_t columns, std::int64_t row_gap = kGap)
      : pitch(PaddedMatrix::padded(columns) + row_gap), step(rows * pitch + kGap) {}

  std::int64_t size() const { return 16 * step; }
  PaddedMatrix matrix(float* data, int entry) const { return {data + entry * step, pitch}; }
  Square<4> square(float* data, std::int64_t row, std::int64_t column = 0) const {
    Square<4> entries;
    for (int entry = 0; entry < 16; ++entry) entries[entry] = matrix(data, entry).row(row) + column;
    return entries;
  }

  std::int64_t pitch, step;
};

/// The place of a tile's top left output.
struct Tile {
  std::int64_t image, top, left;
};

/// Channels-last images.
struct Images {
  explicit Images(const Array& array)
      : data(reinterpret_cast<float*>(array.data())),
        count(array.size(0)),
        channels(array.size(1)),
        height(array.size(2)),
        width(array.size(3)) {}

  std::int64_t tiles() const { return count * divide_up(height, 2) * divide_up(width, 2); }
  Tile tile(std::int64_t index) const {
    const std::int64_t down = divide_up(height, 2), across = divide_up(width, 2);
    return {index / across / down, index / across % down * 2, index % across * 2};
  }

  /// Returns the tile's pixels from `channel` on. Those beyond the edge point to `outside`.
  template <std::size_t kSide>
  Square<kSide> square(Tile tile, Size2 padding, std::int64_t channel, float* outside) const {
    Square<kSide> pixels;
    auto pixel = pixels.begin();
    const std::int64_t top = tile.top - padding.height, left = tile.left - padding.width;
    for (std::int64_t y = top; y < top + std::int64_t{kSide}; ++y) {
      for (std::int64_t x = left; x < left + std::int64_t{kSide}; ++x) {
        const bool inside = y >= 0 && y < height && x >= 0 && x < width;
        *pixel++ =
            inside ? data + ((tile.image * height + y) * width + x) * channels + channel : outside;
      }
    }
    return pixels;
  }

  float* data;
  std::int64_t count, channels, height, width;
};

/// A range of tiles, channels or filters.
struct Block {
  /// Returns block `index` of those that cut `count` items into blocks of `size`.
  static Block of(std::int64_t count, std::int64_t size, std::int64_t index) {
    return {index * size, std::min(size, count - index * size)};
  }
  /// Returns part `index` of those that cut `count` items into `parts` nearly equal parts.
  static Block part(std::int64_t count, std::int64_t parts, std::int64_t index) {
    return {count * index / parts, count * (index + 1) / parts - count * index / parts};
  }
  std::int64_t end() const { return first + size; }

  std::int64_t first, size;
};

/// Transforms the pixels of `images` that some tiles of `tiled` cover, into a row of `to` for each.
template <std::size_t kSide, class Transform>
void transform_tiles(Transform transform, Images images, Size2 padding, Images tiled, Block tiles,
                     Block channels, Matrices shape, float* to) {
  vectorized([=] {
    Line<kChannels> zeros{};
    for (std::int64_t row = 0; row < tiles.size; ++row) {
      const Tile tile = tiled.tile(tiles.first + row);
      for (std::int64_t c = 0; c < channels.size; c += kChannels) {
        transform_square<kSide, 4>(
            transform, images.square<kSide>(tile, padding, channels.first + c, zeros.data()),
            shape.square(to, row, c), std::min(kChannels, channels.size - c));
      }
    }
  });
}

/// Shares out the tasks, and calls `work(thread, its tasks)`. Returns whether all returned true.
template <class Work>
bool share_tasks(std::int64_t tasks, std::int64_t threads, const Work& work) {
  std::atomic<bool> all = true;
  parallel_for(threads, kElementsPerThread, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t thread = begin; thread < end; ++thread) {
      if (!work(thread, Block::part(tasks, threads, thread))) all = false;
    }
  });
  return all;
}

/// The forward pass or the input's gradient. A task is a block of tiles with a block of filters.
/// The workspace holds u for each block of filters, and then each thread's v and m.
class Convolution {
 public:
  explicit Convolution(const ConvolutionJob& job)
      : job_(job),
        forward_(job.pass == ConvolutionJob::Pass::Forward),
        in_(forward_ ? job.input : job.output),
        out_(forward_ ? job.output : job.input),
        padding_(forward_ ? job.padding : Size2{2 - job.padding.height, 2 - job.padding.width}) {}

  std::int64_t workspace_floats() const {
    return filter_blocks_ * u_.size() + threads_ * (v_.size() + m_.size());
  }

  bool run(float* workspace) const {
    parallel_for(filter_blocks_ * in_.channels, 16 * kFilters,
                 [&](std::int64_t begin, std::int64_t end) {
                   vectorized([=, this] {
                     for (std::int64_t i = begin; i < end; ++i)
                       transform_filters(i / in_.channels, i % in_.channels, workspace);
                   });
                 });
    return share_tasks(tasks_, threads_, [&](std::int64_t thread, Block tasks) {
      float* v = workspace + filter_blocks_ * u_.size() + thread * (v_.size() + m_.size());
      float* m = v + v_.size();
      bool finite = true;
      for (std::int64_t task = tasks.first; task < tasks.end() && finite; ++task) {
        const std::int64_t block = task % filter_blocks_;
        const Block tiles = Block::part(out_.tiles(), tile_blocks_, task / filter_blocks_);
        const Block filters = Block::of(out_.channels, kFilters, block);
        if (task == tasks.first || block == 0)
          transform_tiles<4>(kInputToV, in_, padding_, out_, tiles, {0, in_.channels}, v_, v);
        for (int entry = 0; entry < 16; ++entry) {
          small_gemm({tiles.size, filters.size, in_.channels, v_.matrix(v, entry),
                      u_.matrix(workspace + block * u_.size(), entry), m_.matrix(m, entry)});
        }
        vectorized([&] { finite = write_outputs(m, tiles, filters); });
      }
      return finite;
    });
  }

 private:
  /// Computes u for one channel of a block of filters.
  void transform_filters(std::int64_t block, std::int64_t channel, float* u) const {
    const auto* weight = reinterpret_cast<const float*>(job_.weight.data());
    const Block filters = Block::of(out_.channels, kFilters, block);
    std::array<Line<kFilters>, 9> g;
    if (filters.size < kFilters) g = {};
    for (std::int64_t i = 0; i < filters.size; ++i) {
      // For the input's gradient, channels and filters swap roles, and each filter is flipped.
      const std::int64_t filter = filters.first + i;
      const float* from = weight + 9 * (forward_ ? filter * in_.channels + channel
                                                 : channel * out_.channels + filter);
      for (int entry = 0; entry < 9; ++entry) g[entry][i] = from[entry];
    }
    Square<3> entries;
    for (int entry = 0; entry < 9; ++entry) entries[entry] = g[forward_ ? entry : 8 - entry].data();
    transform_square<3, 4>(kFilterToU, entries, u_.square(u + block * u_.size(), channel),
                           kFilters);
  }

  bool write_outputs(float* m, Block tiles, Block filters) const {
    const bool has_bias = forward_ && job_.bias.defined();
    const auto* bias = has_bias ? reinterpret_cast<const float*>(job_.bias.data()) : nullptr;
    Line<kFilters> unused;
    bool finite = true;
    for (std::int64_t row = 0; row < tiles.size; ++row) {
      const Square<4> sums = m_.square(m, row);
      // Entry (1, 1) of m is added once to each of the four outputs, so it can carry the bias.
      if (bias != nullptr) {
        for (std::int64_t i = 0; i < filters.size; ++i) sums[5][i] += bias[filters.first + i];
      }
      const Square<2> pixels =
          out_.square<2>(out_.tile(tiles.first + row), 0, filters.first, unused.data());
      finite &= transform_square<4, 2>(kMToOutput, sums, pixels, filters.size);
    }
    return finite;
  }

  const ConvolutionJob& job_;
  bool forward_;
  Images in_, out_;
  Size2 padding_;
  Matrices u_{in_.channels, kFilters, 0}, v_{kTiles, in_.channels}, m_{kTiles, kFilters, 0};
  std::int64_t filter_blocks_ = divide_up(out_.channels, kFilters);
  std::int64_t tile_blocks_ = divide_up(out_.tiles(), kTiles);
  std::int64_t tasks_ = tile_blocks_ * filter_blocks_;
  std::int64_t threads_ = std::min<std::int64_t>(tasks_, get_num_threads());
};

/// The weight's gradient. Here m and u stand for their gradients, and each entry of u is the
/// product of m's [filters, tiles] and v's [tiles, channels]. A task is a block of filters with a
/// block of channels. If there are too few of those for the threads, the tiles are cut into parts
/// as well. The workspace holds each thread's v, m and u, and then the gradients of all parts but
/// the first.
class WeightGradient {
 public:
  explicit WeightGradient(const ConvolutionJob& job)
      : job_(job), in_(job.input), out_(job.output) {}

  std::int64_t workspace_floats() const {
    return threads_ * floats_per_thread_ + (parts_ - 1) * job_.weight.numel();
  }

  bool run(float* workspace) const {
    auto* gradient = reinterpret_cast<float*>(job_.weight.data());
    float* others = workspace + threads_ * floats_per_thread_;
    const std::int64_t size = job_.weight.numel();
    const bool finite =
        share_tasks(parts_ * blocks_, threads_, [&](std::int64_t thread, Block tasks) {
          for (std::int64_t task = tasks.first; task < tasks.end(); ++task) {
            const std::int64_t part = task / blocks_;
            if (!run_task(task % blocks_, Block::part(out_.tiles(), parts_, part),
                          workspace + thread * floats_per_thread_,
                          part == 0 ? gradient : others + (part - 1) * size))
              return false;
          }
          return true;
        });
    if (!finite) return false;
    parallel_for(size, parts_ - 1, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t part = 1; part < parts_; ++part) {
        for (std::int64_t i = begin; i < end; ++i) gradient[i] += others[(part - 1) * size + i];
      }
    });
    return true;
  }

 private:
  bool run_task(std::int64_t block, Block part, float* v, float* gradient) const {
    // A long sum gathers rounding errors, so u is moved to the gradient after this many tiles.
    constexpr std::int64_t kTilesPerSum = 16 * kTiles;
    float* m = v + v_.size();
    float* u = m + m_.size();
    const Block channels = Block::of(in_.channels, kChannels, block % channel_blocks_);
    const Block filters = Block::of(out_.channels, kChannels, block / channel_blocks_);
    bool finite = true;
    for (std::int64_t done = 0; done < part.size && finite; done += kTiles) {
      const Block tiles{part.first + done, std::min(kTiles, part.size - done)};
      transform_tiles<4>(kInputToV, in_, job_.padding, out_, tiles, channels, v_, v);
      transform_tiles<2>(kOutputToM, out_, 0, out_, tiles, filters, m_, m);
      for (int entry = 0; entry < 16; ++entry) {
        small_gemm({filters.size, channels.size, tiles.size, m_.matrix(m, entry),
                    v_.matrix(v, entry), u_.matrix(u, entry), /*transpose_a=*/true,
                    /*accumulate=*/done % kTilesPerSum != 0});
      }
      if (tiles.end() == part.end() || (done + kTiles) % kTilesPerSum == 0) {
        const bool accumulate = done >= kTilesPerSum;
        vectorized([&] { finite = write_gradient(u, filters, channels, accumulate, gradient); });
      }
    }
    return finite;
  }

  bool write_gradient(float* u, Block filters, Block channels, bool accumulate,
                      float* gradient) const {
    std::array<Line<kChannels>, 9> g;
    Square<3> entries;
    for (int entry = 0; entry < 9; ++entry) entries[entry] = g[entry].data();
    for (std::int64_t row = 0; row < filters.size; ++row) {
      if (!transform_square<4, 3>(kUToFilter, u_.square(u, row), entries, channels.size))
        return false;
      float* to = gradient + 9 * ((filters.first + row) * in_.channels + channels.first);
      for (std::int64_t i = 0; i < channels.size; ++i, to += 9) {
        for (int entry = 0; entry < 9; ++entry)
          to[entry] = accumulate ? to[entry] + g[entry][i] : g[entry][i];
      }
    }
    return true;
  }

  const ConvolutionJob& job_;
  Images in_, out_;
  Matrices v_{kTiles, std::min(kChannels, in_.channels)};
  Matrices m_{kTiles, std::min(kChannels, out_.channels)};
  Matrices u_{std::min(kChannels, out_.channels), std::min(kChannels, in_.channels), 0};
  std::int64_t floats_per_thread_ = v_.size() + m_.size() + u_.size();
  std::int64_t channel_blocks_ = divide_up(in_.channels, kChannels);
  std::int64_t blocks_ = channel_blocks_ * divide_up(out_.channels, kChannels);
  std::int64_t parts_ =
      std::min(divide_up(get_num_threads(), blocks_), divide_up(out_.tiles(), kTiles));
  std::int64_t threads_ = std::min<std::int64_t>(parts_ * blocks_, get_num_threads());
};

}  // namespace
}  // namespace winograd

bool suits_winograd(const ConvolutionJob& job) {
  if (job.input.dtype() != DType::Float32 || job.weight.size(2) != 3 || job.weight.size(3) != 3 ||
      job.stride != 1 || job.dilation != 1 || job.groups != 1 || active_isa() == Isa::Portable)
    return false;
  // The transforms pay only if many filters share a tile's, and many tiles share a filter's. In a
  // tiny image, too much of the tiles lies beyond the edge.
  const winograd::Images in(job.input), out(job.output);
  // Narrower vectors make the products dearer, so fewer filters are enough.
  const std::int64_t least_channels = active_isa() == Isa::Avx2 ? 16 : 64;
  return std::min(in.channels, out.channels) >= least_channels &&
         std::min(in.tiles(), out.tiles()) >= 128 &&
         std::min({in.height, in.width, out.height, out.width}) >= 4;
}

std::int64_t winograd_workspace(const ConvolutionJob& job) {
  const std::int64_t floats = job.pass == ConvolutionJob::Pass::WeightGradient
                                  ? winograd::WeightGradient(job).workspace_floats()
                                  : winograd::Convolution(job).workspace_floats();
  return floats * std::int64_t{sizeof(float)};
}

bool try_winograd(const ConvolutionJob& job) {
  auto* workspace = reinterpret_cast<float*>(job.workspace.data());
  return job.pass == ConvolutionJob::Pass::WeightGradient
             ? winograd::WeightGradient(job).run(workspace)
             : winograd::Convolution(job).run(workspace);
}

}  // namespace lockstep::detail::cpu
