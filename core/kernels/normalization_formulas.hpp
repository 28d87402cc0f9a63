#pragma once

// The formula of each step in normalization.hpp, written once for all devices. There are three
// kinds, and a backend supplies one loop for each:
//
// - A sum has `terms`, two numbers for each element, and `store`, which takes a chunk's two sums.
// - A map has `write`, which computes one element.
// - A row formula has `run`, in which a team handles one row; see row_formulas.hpp.

#include <lockstep/core/kernels/convert.hpp>
#include <lockstep/core/kernels/normalization.hpp>
#include <lockstep/core/kernels/row_formulas.hpp>

namespace lockstep::detail::norms {

/// The position of one element in a `ChannelLayout`.
struct Position {
  std::int64_t offset;
  std::int64_t chunk_offset;  ///< The offset of this channel's first element in the chunk.
  std::int64_t row, channel;
  std::int64_t sample_channel;  ///< The index into an array of the shape [samples, channels].
};

struct TwoSums {
  double first, second;
};

/// Pointers to a job's arrays of elements and of statistics.
template <class T>
struct Pointers {
  explicit Pointers(const NormalizationJob& job)
      : x(job.x.data<T>()),
        grad(job.grad.data<T>()),
        weight(job.weight.data<Wide<T>>()),
        bias(job.bias.data<Wide<T>>()),
        mean(job.mean.data<Wide<T>>()),
        rstd(job.rstd.data<Wide<T>>()) {}

  /// Returns z for the element at `offset`, given the index of its mean and rstd.
  LOCKSTEP_HOST_DEVICE Wide<T> standardized(std::int64_t offset, std::int64_t statistic) const {
    return (widen(x[offset]) - mean[statistic]) * rstd[statistic];
  }

  const T *x, *grad;
  const Wide<T>*weight, *bias;
  Wide<T>*mean, *rstd;
};

/// Finds the mean and the variance in one pass. The mean of the squares minus the square of the
/// mean would lose all its digits for a large mean, so the chunk's first element is subtracted
/// first.
template <class T>
struct Moments {
  LOCKSTEP_HOST_DEVICE TwoSums terms(Position at) const {
    const double shifted = double{widen(x[at.offset])} - widen(x[at.chunk_offset]);
    return {shifted, shifted * shifted};
  }
  LOCKSTEP_HOST_DEVICE void store(std::int64_t part, std::int64_t chunk_offset, double count,
                                  TwoSums sums) const {
    const double squares = sums.second - sums.first * (sums.first / count);
    out[3 * part] = count;
    out[3 * part + 1] = widen(x[chunk_offset]) + sums.first / count;
    out[3 * part + 2] = squares < 0 ? 0 : squares;
  }

  const T* x;
  double* out;
};

/// Merges the moments of a group's parts, which may be chunks, channels or ranks. This is the
/// parallel variance algorithm of Chan, Golub and LeVeque.
template <class T>
struct MergeMoments {
  explicit MergeMoments(const NormalizationJob& job)
      : parts(job.totals.size(1)),
        channels(job.mean.defined() ? job.mean.numel() / job.totals.size(0) : 0),
        eps(job.eps),
        momentum(job.momentum),
        moments(job.totals.data<double>()),
        out(job.out.data<double>()),
        means(job.mean.data<T>()),
        rstds(job.rstd.data<T>()),
        running_mean(job.running_mean.data<T>()),
        running_var(job.running_var.data<T>()) {}

  template <class Team>
  LOCKSTEP_HOST_DEVICE void run(std::int64_t group) const {
    const double* m = moments + 3 * parts * group;
    const double count = row_sum<Team>(parts, [&](auto i) { return m[3 * i]; });
    const double divisor = count > 0 ? count : 1;
    const double mean =
        row_sum<Team>(parts, [&](auto i) { return m[3 * i] * m[3 * i + 1]; }) / divisor;
    const double squares = row_sum<Team>(parts, [&](auto i) {
      return m[3 * i + 2] + m[3 * i] * (m[3 * i + 1] - mean) * (m[3 * i + 1] - mean);
    });
    if (Team::first() != 0) return;
    out[3 * group] = count;
    out[3 * group + 1] = mean;
    out[3 * group + 2] = squares;
    for (std::int64_t i = group * channels; i < (group + 1) * channels; ++i) {
      means[i] = T(mean);
      rstds[i] = T(1 / std::sqrt(squares / divisor + eps));
    }
    // Fewer than two values have no variance, so they leave the running statistics unchanged.
    if (running_mean == nullptr || count < 2) return;
    running_mean[group] = T((1 - momentum) * running_mean[group] + momentum * mean);
    running_var[group] = T((1 - momentum) * running_var[group] + momentum * squares / (count - 1));
  }

  std::int64_t parts;
  std::int64_t channels;  ///< The number of channels in a group, each of which gets its statistics.
  double eps, momentum;
  const double* moments;
  double* out;
  T *means, *rstds, *running_mean, *running_var;
};

template <class T>
struct Output {
  LOCKSTEP_HOST_DEVICE void write(Position at) const {
    const Wide<T> z = in.standardized(at.offset, at.sample_channel);
    out[at.offset] = convert<T>(z * in.weight[at.channel] + in.bias[at.channel]);
  }

  Pointers<T> in;
  T* out;
};

template <class T, bool kGroupIsRow>
struct GradientSums {
  LOCKSTEP_HOST_DEVICE TwoSums terms(Position at) const {
    const Wide<T> g = widen(in.grad[at.offset]);
    return {g, g * in.standardized(at.offset, kGroupIsRow ? at.row : at.sample_channel)};
  }
  LOCKSTEP_HOST_DEVICE void store(std::int64_t part, std::int64_t /*chunk_offset*/,
                                  double /*count*/, TwoSums sums) const {
    out[2 * part] = sums.first;
    out[2 * part + 1] = sums.second;
  }

  Pointers<T> in;
  double* out;
};

template <class T>
struct InputGradient {
  LOCKSTEP_HOST_DEVICE void write(Position at) const {
    const std::int64_t s = at.sample_channel;
    const Wide<T> weighted = in.weight[at.channel] * widen(in.grad[at.offset]);
    out[at.offset] =
        convert<T>((weighted - a[s] - in.standardized(at.offset, s) * b[s]) * in.rstd[s]);
  }

  Pointers<T> in;
  const Wide<T>*a, *b;
  T* out;
};

template <class T>
struct RowOutput {
  template <class Team>
  LOCKSTEP_HOST_DEVICE void run(std::int64_t row) const {
    const T* x = in.x + row * width;
    const double mean =
        subtracts_mean ? row_sum<Team>(width, [&](auto i) { return x[i]; }) / width : 0;
    const double squares =
        row_sum<Team>(width, [&](auto i) { return (x[i] - mean) * (x[i] - mean); });
    const double rstd = 1 / std::sqrt(squares / width + eps);
    const auto scaled = [&](std::int64_t i) { return T((x[i] - mean) * rstd) * in.weight[i]; };
    if (in.bias == nullptr) {
      row_fill<Team>(out + row * width, width, scaled);
    } else {
      row_fill<Team>(out + row * width, width, [&](auto i) { return scaled(i) + in.bias[i]; });
    }
    if (Team::first() != 0) return;
    in.mean[row] = T(mean);
    in.rstd[row] = T(rstd);
  }

  Pointers<T> in;
  std::int64_t width;
  bool subtracts_mean;
  double eps;
  T* out;
};

template <class T>
struct RowInputGradient {
  template <class Team>
  LOCKSTEP_HOST_DEVICE void run(std::int64_t row) const {
    const T* x = in.x + row * width;
    const T* g = in.grad + row * width;
    const T mean = in.mean[row];
    const T rstd = in.rstd[row];
    const auto weighted = [&](std::int64_t i) { return in.weight[i] * g[i]; };
    const auto z = [&](std::int64_t i) { return (x[i] - mean) * rstd; };
    const T a = subtracts_mean ? T(row_sum<Team>(width, weighted) / width) : 0;
    const T b = T(row_sum<Team>(width, [&](auto i) { return weighted(i) * z(i); }) / width);
    row_fill<Team>(out + row * width, width,
                   [&](auto i) { return (weighted(i) - a - z(i) * b) * rstd; });
  }

  Pointers<T> in;
  std::int64_t width;
  bool subtracts_mean;
  T* out;
};

/// Runs the job's formula with a backend's loops, which are `loops.sum(layout, formula)`,
/// `loops.map(layout, formula)` and `loops.rows(rows, width, formula)`.
template <class Loops>
void run_step(const NormalizationJob& job, const Loops& loops) {
  using Step = NormalizationJob::Step;
  const Array& out = job.out;
  if (job.step == Step::MergeMoments) {
    const DType dtype = job.mean.defined() ? job.mean.dtype() : DType::Float64;
    return with_float_type(dtype, [&]<class T>(T /*zero*/) {
      loops.rows(job.totals.size(0), job.totals.size(1), MergeMoments<T>(job));
    });
  }
  const ChannelLayout layout(job.x.shape());
  with_type(job.x.dtype(), [&]<class T>(T /*zero*/) {
    if constexpr (!std::is_integral_v<T>) {
      const Pointers<T> in(job);
      if (job.step == Step::Moments) loops.sum(layout, Moments<T>{in.x, out.data<double>()});
      if (job.step == Step::Output) loops.map(layout, Output<T>{in, out.data<T>()});
      if (job.step == Step::GradientSums)
        loops.sum(layout, GradientSums<T, false>{in, out.data<double>()});
      if (job.step == Step::InputGradient) {
        const auto* a = job.totals.data<Wide<T>>();
        loops.map(layout, InputGradient<T>{in, a, a + job.mean.numel(), out.data<T>()});
      }
    }
    if constexpr (std::is_floating_point_v<T>) {
      const Pointers<T> in(job);
      const std::int64_t width = layout.channels;
      if (job.step == Step::RowOutput) {
        loops.rows(layout.rows, width,
                   RowOutput<T>{in, width, job.subtracts_mean, job.eps, out.data<T>()});
      }
      if (job.step == Step::RowGradientSums)
        loops.sum(layout, GradientSums<T, true>{in, out.data<double>()});
      if (job.step == Step::RowInputGradient) {
        loops.rows(layout.rows, width,
                   RowInputGradient<T>{in, width, job.subtracts_mean, out.data<T>()});
      }
    }
  });
}

}  // namespace lockstep::detail::norms
