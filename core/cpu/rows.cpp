// The CPU kernels that work row by row. Their formulas are in kernels/row_formulas.hpp.

#include <lockstep/core/cpu/cpu_backend.hpp>
#include <lockstep/core/cpu/row_team.hpp>

namespace lockstep::detail::cpu {
namespace {

/// Dropout on channels-last images, each of which lies within one of the mask's samples. An element
/// has the position that it would have in contiguous images, so the mask is the same.
template <class T>
void dropout_by_pixels(DropoutMask mask, const Shape& shape, const T* from, T* to) {
  const std::int64_t channels = shape[1];
  const std::int64_t pixels = shape[2] * shape[3];
  for_each_row(shape[0] * pixels, channels, [=](std::int64_t row) {
    const std::int64_t first = row / pixels * channels * pixels + row % pixels;
    std::int64_t position =
        mask.start_of(first / mask.sample_elements) + first % mask.sample_elements;
#pragma omp simd linear(position : pixels)
    for (std::int64_t i = row * channels; i < (row + 1) * channels; ++i) {
      to[i] = mask.apply(from[i], position);
      position += pixels;
    }
  });
}

}  // namespace

void CpuBackend::map_rows(const rows::Any& formula, const Array& x, const Array& g,
                          const Array& out, const Array& factors) {
  with_float_type(x.dtype(), [&]<class T>(T /*zero*/) {
    const Row<T> first{x.size(1), x.data<T>(), g.data<T>(), out.data<T>(), factors.data<T>()};
    const auto run = [&](auto chosen) {
      for_each_row_with_team<T>(x.size(0), x.size(1),
                                [=]<class Team>(Team /*team*/, std::int64_t row) {
                                  chosen.template apply<Team>(first.nth(row));
                                });
    };
    std::visit(run, formula);
  });
}

void CpuBackend::cross_entropy(const CrossEntropyJob& job) {
  with_float_type(job.logits.dtype(), [&]<class T>(T /*zero*/) {
    const CrossEntropyRows<T> all(job);
    for (std::int64_t row = 0; row < all.rows; ++row) {
      if (all.has_bad_label(row))
        BadIndex{BadIndex::kLabel, row, all.labels[row], all.classes}.raise();
    }
    for_each_row_with_team<T>(
        all.rows, all.classes,
        [=]<class Team>(Team /*team*/, std::int64_t row) { all.template apply<Team>(row); });
  });
}

void CpuBackend::check_probabilities(const Array& targets, double tolerance) {
  with_float_type(targets.dtype(), [&]<class T>(T /*zero*/) {
    const T* values = targets.data<T>();
    for (std::int64_t i = 0, count = targets.numel(); i < count; ++i) {
      if (!is_probability(values[i], tolerance))
        BadIndex{.kind = BadIndex::kProbability, .position = i, .target = values[i]}.raise();
    }
  });
}

void CpuBackend::dropout(const DynamicArg<DropoutMask>& mask, const Array& in, const Array& out) {
  const std::int64_t width = mask.value.sample_elements;
  with_type(in.dtype(), [&]<class T>(T /*zero*/) {
    if constexpr (!std::is_integral_v<T>) {
      if (!in.is_contiguous())
        return dropout_by_pixels(mask.value, in.shape(), in.data<T>(), out.data<T>());
      for_each_row(
          in.numel() / width, width,
          [=, mask = mask.value, from = in.data<T>(), to = out.data<T>()](std::int64_t sample) {
            const std::int64_t start = mask.start_of(sample);
#pragma omp simd
            for (std::int64_t i = 0; i < width; ++i)
              to[sample * width + i] = mask.apply(from[sample * width + i], start + i);
          });
    }
  });
}

}  // namespace lockstep::detail::cpu
