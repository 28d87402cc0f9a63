#pragma once

// The kernels of batch, group, layer and RMS normalisation. All four compute
//
//   y = (x - mean) * rstd * weight + bias,   where rstd = 1 / sqrt(variance + eps),
//
// and differ in which elements share a mean and a variance. Those elements are called a group here.
// With z = (x - mean) * rstd and the incoming gradient g, the gradients are
//
//   d bias = sum(g),   d weight = sum(g z),   dx = (weight g - A - z B) * rstd,
//
// where A is the group's mean of `weight g`, and B is its mean of `weight g z`. The formulas are in
// normalization_formulas.hpp.

#include <algorithm>
#include <bit>
#include <vector>

#include <lockstep/core/array.hpp>
#include <lockstep/core/host_device.hpp>

namespace lockstep::detail {

/// Describes contiguous memory as [samples, rows, channels, inner]. The kernels sum over `rows` and
/// `inner`, which covers both norms of images in both layouts:
///
///                 contiguous          channels-last
///   batch norm    [1, N, C, H W]      [1, N H W, C, 1]
///   group norm    [N, 1, C, H W]      [N, H W, C, 1]
///
/// The rows are cut into chunks, which are summed in parallel. The cuts depend only on the shape,
/// so the bits of a result do not depend on the number of threads.
struct ChannelLayout {
  explicit ChannelLayout(const Shape& shape)
      : samples(shape[0]), rows(shape[1]), channels(shape[2]), inner(shape[3]) {
    if (rows * inner == 0) return;
    constexpr std::int64_t kMostChunks = 512;
    const std::int64_t fewest_rows = std::clamp<std::int64_t>(4096 / inner, 1, 128);
    chunk_rows = std::max(fewest_rows, (rows - 1) / kMostChunks + 1);
    chunks = (rows - 1) / chunk_rows + 1;
  }

  /// The offset of the first of the `inner` elements at that position.
  LOCKSTEP_HOST_DEVICE std::int64_t offset(std::int64_t sample, std::int64_t row,
                                           std::int64_t channel) const {
    return ((sample * rows + row) * channels + channel) * inner;
  }
  /// The first row of `chunk`, which is also the end of the chunk before it.
  LOCKSTEP_HOST_DEVICE std::int64_t first_row(std::int64_t chunk) const {
    return chunk * chunk_rows < rows ? chunk * chunk_rows : rows;
  }

  std::int64_t samples, rows, channels, inner;
  std::int64_t chunk_rows = 0, chunks = 0;
};

/// One step of a normalisation. A step leaves the arrays that it does not need undefined.
struct NormalizationJob {
  enum class Step : std::uint8_t {
    // In batch and group norm, a group is some channels of a sample. `mean` and `rstd` have the
    // shape [samples, channels].

    /// Writes the moments of each chunk of `x` to `out`, which is float64 [samples, channels,
    /// chunks, 3]. The moments are the count, the mean, and the sum of squared deviations from it.
    Moments,
    /// Merges the moments in `totals`, which are [groups, parts, 3], into `out`, which is [groups,
    /// 1, 3]. It also writes `mean` and `rstd` and updates the running statistics, if they are
    /// given.
    MergeMoments,
    /// Writes y to `out`.
    Output,
    /// Writes each chunk's sums of g and g z to `out`, which is float64 [samples, channels, chunks,
    /// 2].
    GradientSums,
    /// Writes dx to `out`. `totals` holds A and B, as [2, samples, channels].
    InputGradient,

    // In layer and RMS norm, a group is a row of `x`, which is [1, rows, channels, 1] and not
    // bfloat16. `mean` and `rstd` have the shape [rows].

    RowOutput,        ///< Writes y to `out`, and writes `mean` and `rstd`. `bias` may be undefined.
    RowGradientSums,  ///< Like `GradientSums`.
    RowInputGradient,  ///< Writes dx to `out`.
  };

  Step step;
  /// The input and the incoming gradient. They have one dtype, and the shape of a `ChannelLayout`.
  Array x = {}, grad = {};
  /// These are [channels]. Like all the small arrays that are not said to be float64, they have the
  /// dtype of `x`, widened.
  Array weight = {}, bias = {};
  Array totals = {};
  Array mean = {}, rstd = {};
  Array running_mean = {}, running_var = {};
  Array out = {};
  double eps = 0;
  double momentum = 0;
  bool subtracts_mean = true;  ///< It is false for RMS norm, whose mean is taken to be 0.

  std::vector<Array*> arrays() {
    return {&x, &grad, &weight, &bias, &totals, &mean, &rstd, &running_mean, &running_var, &out};
  }
  std::size_t outputs() const {
    return step == Step::MergeMoments || step == Step::RowOutput ? 5 : 1;
  }
  std::vector<std::int64_t> settings() const {
    return {static_cast<std::int64_t>(step), std::bit_cast<std::int64_t>(eps),
            std::bit_cast<std::int64_t>(momentum), subtracts_mean};
  }
};

}  // namespace lockstep::detail
