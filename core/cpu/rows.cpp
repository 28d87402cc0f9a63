#include <cstring>

#include <lockstep/core/cpu/cpu_backend.hpp>
#include <lockstep/core/cpu/parallel.hpp>
#include <lockstep/core/cpu/simd.hpp>

namespace lockstep::detail::cpu {
namespace {

/// One thread that takes several elements at a time. Their number is fixed, so that vectors of any
/// width give the same bits.
struct Lanes : OneThread {
  static constexpr int kLanes = 8;

  template <class T, class Term, class Function>
  static T fold(std::int64_t count, T start, Term term, Function of_two) {
    std::array<T, kLanes> own;
    own.fill(start);
    std::int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes) {
#pragma omp simd
      for (int lane = 0; lane < kLanes; ++lane) own[lane] = of_two(own[lane], term(i + lane));
    }
    for (; i < count; ++i) start = of_two(start, term(i));
    const auto pair = [&](int lane) { return of_two(own[lane], own[lane + kLanes / 2]); };
    return of_two(start, of_two(of_two(pair(0), pair(2)), of_two(pair(1), pair(3))));
  }

  /// The last vector overlaps the one before, so no element is left over for slower code.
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
                   [=](std::int64_t row) { chosen.template apply<Lanes>(first.number(row)); });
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
