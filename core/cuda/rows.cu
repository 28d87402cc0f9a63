// The CUDA kernels that work row by row.

#include <lockstep/core/cuda/row_team.cuh>

namespace lockstep::detail::cuda {
namespace {

template <class RowFormula, class T>
struct FormulaJob {
  template <class Team>
  __device__ void run(std::int64_t row) const {
    formula.template apply<Team>(first.nth(row));
  }

  RowFormula formula;
  Row<T> first;
};

template <class T>
struct LossJob {
  template <class Team>
  __device__ void run(std::int64_t row) const {
    if (all.has_bad_label(row)) report(bad, BadIndex::kLabel, row, all.labels[row], all.classes);
    all.template apply<Team>(row);
  }

  CrossEntropyRows<T> all;
  BadIndex* bad;
};

template <class T>
__global__ void check_probabilities_kernel(std::int64_t count, const T* targets, double tolerance,
                                           BadIndex* bad) {
  for (std::int64_t i = first_item(); i < count; i += item_step()) {
    if (!is_probability(targets[i], tolerance))
      report(bad, BadIndex::kProbability, i, 0, 0, targets[i]);
  }
}

template <class T>
struct ExtremeJob {
  template <class Team>
  __device__ void run(std::int64_t i) const {
    const std::int64_t found =
        index_of_extreme<Team>(in + i / inner * n * inner + i % inner, n, inner, largest);
    if (Team::first() == 0) out[i] = found;
  }

  const T* in;
  std::int64_t n, inner;
  bool largest;
  std::int64_t* out;
};

/// Channels-last images have `pixels` pixels of `channels` channels, and anything else has 1 of 1.
/// An element has the position that it would have in a contiguous array, so the mask is the same.
template <class T>
__global__ void dropout_kernel(DynamicArg<DropoutMask> dynamic_mask, std::int64_t count,
                               std::int64_t pixels, std::int64_t channels, const T* in, T* out) {
  const DropoutMask mask = dynamic_mask.get();
  for (std::int64_t i = first_item(); i < count; i += item_step()) {
    const std::int64_t image = pixels * channels;
    const std::int64_t at =
        image == 1 ? i : i - i % image + i % channels * pixels + i % image / channels;
    out[i] =
        mask.apply(in[i], mask.start_of(at / mask.sample_elements) + at % mask.sample_elements);
  }
}

}  // namespace

void CudaBackend::map_rows(const rows::Any& formula, const Array& x, const Array& g,
                           const Array& out, const Array& factors) {
  with_float_type(x.dtype(), [&]<class T>(T /*zero*/) {
    const Row<T> first{x.size(1), x.data<T>(), g.data<T>(), out.data<T>(), factors.data<T>()};
    const auto launch = [&]<class Chosen>(Chosen chosen) {
      launch_for_rows(*this, x.size(0), x.size(1), FormulaJob<Chosen, T>{chosen, first});
    };
    std::visit(launch, formula);
  });
}

void CudaBackend::cross_entropy(const CrossEntropyJob& job) {
  with_float_type(job.logits.dtype(), [&]<class T>(T /*zero*/) {
    launch_for_rows(*this, job.logits.size(0), job.logits.size(1),
                    LossJob<T>{CrossEntropyRows<T>(job), errors_.slot()});
  });
}

void CudaBackend::check_probabilities(const Array& targets, double tolerance) {
  with_float_type(targets.dtype(), [&]<class T>(T /*zero*/) {
    launch_for_items(*this, targets.numel(), check_probabilities_kernel<T>, targets.numel(),
                     targets.data<T>(), tolerance, errors_.slot());
  });
}

void CudaBackend::arg_extreme(const Array& in, bool largest, const Array& out) {
  with_type(in.dtype(), [&]<class T>(T /*zero*/) {
    launch_for_rows(
        *this, out.numel(), in.size(1),
        ExtremeJob<T>{in.data<T>(), in.size(1), in.size(2), largest, out.data<std::int64_t>()});
  });
}

void CudaBackend::dropout(const DynamicArg<DropoutMask>& mask, const Array& in, const Array& out) {
  with_type(in.dtype(), [&]<class T>(T /*zero*/) {
    if constexpr (!std::is_integral_v<T>) {
      const std::int64_t pixels = in.is_contiguous() ? 1 : in.size(2) * in.size(3);
      const std::int64_t channels = in.is_contiguous() ? 1 : in.size(1);
      launch_for_items(*this, in.numel(), dropout_kernel<T>, mask, in.numel(), pixels, channels,
                       in.data<T>(), out.data<T>());
    }
  });
}

}  // namespace lockstep::detail::cuda
