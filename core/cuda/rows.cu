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

}  // namespace lockstep::detail::cuda
