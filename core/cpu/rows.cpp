// The CPU kernels that work row by row. Their formulas are in kernels/row_formulas.hpp.

#include <cstring>

#include <lockstep/core/cpu/cpu_backend.hpp>
#include <lockstep/core/cpu/parallel.hpp>
#include <lockstep/core/cpu/simd.hpp>

namespace lockstep::detail::cpu {
namespace {

/// The CPU's team: one thread that handles several elements at a time in SIMD lanes. The number of
/// lanes is fixed, so every instruction set gives the same bits.
struct Lanes : OneThread {
  static constexpr int kLanes = 8;

  template <class T, class Term, class Function>
  static T fold(std::int64_t count, T start, Term term, Function op) {
    std::array<T, kLanes> partial;
    partial.fill(start);
    std::int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes) {
#pragma omp simd
      for (int lane = 0; lane < kLanes; ++lane) partial[lane] = op(partial[lane], term(i + lane));
    }
    for (; i < count; ++i) start = op(start, term(i));
    const auto pair = [&](int lane) { return op(partial[lane], partial[lane + kLanes / 2]); };
    return op(start, op(op(pair(0), pair(2)), op(pair(1), pair(3))));
  }

  /// The last vector overlaps the one before it, so that no elements are left for a scalar loop. It
  /// is computed first and stored last, because `value` may read `out`.
  template <class T, class Value>
  static void fill(T* out, std::int64_t count, Value value) {
    if (count < kLanes) return row_fill<OneThread>(out, count, value);
    const auto compute = [&](std::int64_t start, T* results) {
#pragma omp simd
      for (int lane = 0; lane < kLanes; ++lane) results[lane] = T(value(start + lane));
    };
    std::array<T, kLanes> last;
    compute(count - kLanes, last.data());
    for (std::int64_t i = 0; i + kLanes < count; i += kLanes) compute(i, out + i);
    std::memcpy(out + count - kLanes, last.data(), sizeof(last));
  }
};

template <class Body>
void for_each_row(std::int64_t rows, std::int64_t width, const Body& body) {
  parallel_for(rows, width, [&](std::int64_t begin, std::int64_t end) {
    vectorized([=] {
      for (std::int64_t row = begin; row < end; ++row) body(row);
    });
  });
}

}  // namespace

void CpuBackend::map_rows(const rows::Any& formula, const Array& x, const Array& g,
                          const Array& out, const Array& factors) {
  with_float_type(x.dtype(), [&]<class T>(T /*zero*/) {
    const Row<T> first{x.size(1), x.data<T>(), g.data<T>(), out.data<T>(), factors.data<T>()};
    const auto run = [&](auto chosen) {
      for_each_row(x.size(0), x.size(1),
                   [=](std::int64_t row) { chosen.template apply<Lanes>(first.nth(row)); });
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
    for_each_row(all.rows, all.classes, [=](std::int64_t row) { all.template apply<Lanes>(row); });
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
