#pragma once

// Nearest and bilinear interpolation, written once for all devices. pixels.hpp explains the
// formulas' form.

#include <bit>
#include <vector>

#include <lockstep/core/kernels/pixels.hpp>

namespace lockstep::detail {

/// The two neighbouring input positions that an output position lies between. They may be the same.
template <class Real>
struct Neighbours {
  std::int64_t first, second;
  Real fraction;  ///< The weight of the second. The first has the rest.

  LOCKSTEP_HOST_DEVICE Real weight_of(std::int64_t position) const {
    return (position == first ? 1 - fraction : 0) + (position == second ? fraction : 0);
  }
};

/// How the height or the width of the output maps to that of the input.
struct ResampleAxis {
  enum class Rule : std::uint8_t {
    Nearest,        ///< Takes the input pixel that holds the output pixel's top left corner.
    AlignedEdges,   ///< Linear. The outer edges of the two images coincide.
    AlignedCorners  ///< Linear. The centres of their corner pixels coincide.
  };

  Rule rule = Rule::Nearest;
  std::int64_t size = 0;   ///< The number of positions in the input.
  std::int64_t count = 0;  ///< The number of positions in the output.
  double step = 1;         ///< The distance between two output positions, in input positions.

  /// Returns the sources of that output position. Rounding decides which pixel a position on a
  /// boundary belongs to, so this rounds where PyTorch does.
  template <class Real>
  LOCKSTEP_HOST_DEVICE Neighbours<Real> sources(std::int64_t index) const {
    if (count == size) return {index, index, 0};
    if (rule == Rule::Nearest) {
      const std::int64_t nearest =
          count == 2 * size ? index / 2 : pixel_at(float(index) * float(step));
      return {nearest, nearest, 0};
    }
    const Real half = rule == Rule::AlignedEdges ? 0.5 : 0;
    const Real centre = Real(step) * (Real(index) + half) - half;
    const std::int64_t first = pixel_at(float(centre));
    const Real fraction = centre - Real(first);
    return {first, first + 1 < size ? first + 1 : first,
            fraction < 0 ? 0 : (fraction < 1 ? fraction : 1)};
  }

  /// Returns the output positions that have this input position among their sources.
  template <class Real>
  LOCKSTEP_HOST_DEVICE PixelRange readers(std::int64_t position) const {
    return {first_where([&](std::int64_t i) { return sources<Real>(i).second >= position; }),
            first_where([&](std::int64_t i) { return sources<Real>(i).first > position; })};
  }

  /// Returns the input pixel that holds `coordinate`, which must be above -1, or else the last.
  LOCKSTEP_HOST_DEVICE std::int64_t pixel_at(float coordinate) const {
    const auto pixel = static_cast<std::int64_t>(coordinate);
    return pixel < size ? pixel : size - 1;
  }

  /// Finds by bisection the output position from which on `holds` is true. Solving for it could
  /// round differently from `sources`.
  template <class Condition>
  LOCKSTEP_HOST_DEVICE std::int64_t first_where(const Condition& holds) const {
    std::int64_t low = 0;
    for (std::int64_t high = count; low < high;) {
      const std::int64_t middle = (low + high) / 2;
      if (holds(middle)) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return low;
  }
};

/// The inputs and outputs of `Backend::resample`. The arrays are contiguous and [N, H, W, C].
struct ResampleJob {
  /// The backward pass reads the result's gradient in `in`, and writes the input's to `out`.
  bool is_backward = false;
  ResampleAxis rows = {}, columns = {};
  Array in = {}, out = {};

  // Graph capture reads the job's arguments through these three.
  std::vector<Array*> arrays() { return {&in, &out}; }
  static std::size_t outputs() { return 1; }
  std::vector<std::int64_t> settings() const {
    std::vector<std::int64_t> all{is_backward ? 1 : 0};
    for (const ResampleAxis& axis : {rows, columns}) {
      all.insert(all.end(), {static_cast<std::int64_t>(axis.rule), axis.size, axis.count,
                             std::bit_cast<std::int64_t>(axis.step)});
    }
    return all;
  }
};

/// A `ResampleJob` with raw pointers in place of arrays, so that it can be a kernel's argument.
template <class T>
struct ResampleArguments {
  explicit ResampleArguments(const ResampleJob& job)
      : rows(job.rows), columns(job.columns), in(job.in), out(job.out) {}

  ResampleAxis rows, columns;
  Pixels<const T> in;
  Pixels<T> out;
};

/// Copies the nearest input pixel, or blends the four around the output pixel.
template <class T>
struct Resample {
  using Real = Wide<T>;

  LOCKSTEP_HOST_DEVICE Neighbours<Real> row(std::int64_t y) const {
    return job.rows.template sources<Real>(y);
  }
  LOCKSTEP_HOST_DEVICE Neighbours<Real> column(std::int64_t x) const {
    return job.columns.template sources<Real>(x);
  }

  template <class Lanes>
  LOCKSTEP_HOST_DEVICE void apply(const PixelIndex& at, const Neighbours<Real>& down,
                                  const Neighbours<Real>& across) const {
    T* result = job.out.address(at, at.y, at.x);
    const auto top_left = Lanes::load(job.in.address(at, down.first, across.first));
    if (job.rows.rule == ResampleAxis::Rule::Nearest)
      return Lanes::store(result, [&](int c) { return T(widen(top_left[c])); });
    const auto top_right = Lanes::load(job.in.address(at, down.first, across.second));
    const auto bottom_left = Lanes::load(job.in.address(at, down.second, across.first));
    const auto bottom_right = Lanes::load(job.in.address(at, down.second, across.second));
    const Real lower = down.fraction;
    const Real right = across.fraction;
    Lanes::store(result, [&](int c) {
      const Real top = (1 - right) * widen(top_left[c]) + right * widen(top_right[c]);
      const Real bottom = (1 - right) * widen(bottom_left[c]) + right * widen(bottom_right[c]);
      return T((1 - lower) * top + lower * bottom);
    });
  }

  ResampleArguments<T> job;
};

/// Gives each input pixel the weighted gradients of the output pixels that read it.
template <class T>
struct ResampleBackward {
  using Real = Wide<T>;

  /// The output positions that read one input position, and the weights that they give it. The
  /// first few weights are kept, because computing one takes longer than using it.
  struct Readers : PixelRange {
    static constexpr int kKept = 8;

    LOCKSTEP_HOST_DEVICE Real weight(const ResampleAxis& axis, std::int64_t reader) const {
      return reader - begin < kKept ? kept[reader - begin]
                                    : axis.sources<Real>(reader).weight_of(position);
    }

    std::int64_t position;
    Real kept[kKept];
  };

  LOCKSTEP_HOST_DEVICE static Readers readers_of(const ResampleAxis& axis, std::int64_t position) {
    Readers found{axis.readers<Real>(position), position, {}};
    for (int i = 0; i < Readers::kKept && found.begin + i < found.end; ++i)
      found.kept[i] = axis.sources<Real>(found.begin + i).weight_of(position);
    return found;
  }
  LOCKSTEP_HOST_DEVICE Readers row(std::int64_t y) const { return readers_of(job.rows, y); }
  LOCKSTEP_HOST_DEVICE Readers column(std::int64_t x) const { return readers_of(job.columns, x); }

  template <class Lanes>
  LOCKSTEP_HOST_DEVICE void apply(const PixelIndex& at, const Readers& down,
                                  const Readers& across) const {
    Real total[Lanes::kCount] = {};
    for (std::int64_t y = down.begin; y < down.end; ++y) {
      const Real row_weight = down.weight(job.rows, y);
      for (std::int64_t x = across.begin; x < across.end; ++x) {
        const Real weight = row_weight * across.weight(job.columns, x);
        const auto gradient = Lanes::load(job.in.address(at, y, x));
        Lanes::each([&](int c) { total[c] += weight * widen(gradient[c]); });
      }
    }
    job.out.template store<Lanes>(at, total);
  }

  ResampleArguments<T> job;
};

/// Calls `run` with the formula that the job asks for.
template <class Run>
void with_resample_formula(const ResampleJob& job, const Run& run) {
  with_pixel_type(job.in.dtype(), [&]<class T>(T /*zero*/) {
    const ResampleArguments<T> arguments(job);
    if (job.is_backward) return run(ResampleBackward<T>{arguments});
    run(Resample<T>{arguments});
  });
}

}  // namespace lockstep::detail
