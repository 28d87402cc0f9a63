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

/// Softmax that computes each exponential twice, which costs a GPU less than storing it.
struct RecomputingSoftmax {
  template <class Team, class T>
  __device__ void apply(Row<T> r) const {
    const T largest = row_max<Team>(r.x, r.width);
    const auto shifted_exp = [&](auto i) { return math::exp(r.x[i] - largest); };
    const T total = T(row_sum<Team>(r.width, shifted_exp));
    row_fill<Team>(r.out, r.width, [&](auto i) { return shifted_exp(i) / total; });
  }
};

template <class RowFormula>
RowFormula for_gpu(RowFormula formula) {
  return formula;
}
RecomputingSoftmax for_gpu(rows::Softmax /*formula*/) { return {}; }

template <class T>
__global__ void check_probabilities_kernel(std::int64_t count, const T* targets, double tolerance,
                                           BadIndex* bad) {
  for (std::int64_t i = first_item(); i < count; i += item_step()) {
    if (!is_probability(targets[i], tolerance))
      report(bad, BadIndex::kProbability, i, 0, 0, targets[i]);
  }
}

/// Finds the index of the largest or the smallest value. As in PyTorch, a NaN beats every number,
/// and the first of equal values wins.
template <class T>
struct ExtremeJob {
  struct Candidate {
    std::conditional_t<std::is_integral_v<T>, std::int64_t, Wide<T>> value;
    std::int64_t index;
  };

  template <class Team>
  __device__ void run(std::int64_t i) const {
    const T* values = in + i / inner * n * inner + i % inner;
    const auto candidate = [&](std::int64_t j) { return Candidate{widen(values[j * inner]), j}; };
    const auto beats = [&](const Candidate& a, const Candidate& b) {
      return !functors::is_nan(b.value) && !(largest ? a.value <= b.value : a.value >= b.value);
    };
    // A thread meets its values in order, so only the team's last step has to break ties by index.
    Candidate best = candidate(0);
    for_each_loaded<8>(Team::first(), n, Team::step(), candidate,
                       [&](std::int64_t /*j*/, Candidate next) {
                         if (beats(next, best)) best = next;
                       });
    best = Team::combine(best, [&](Candidate a, Candidate b) {
      return beats(a, b) || (!beats(b, a) && a.index < b.index) ? a : b;
    });
    if (Team::first() == 0) out[i] = best.index;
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
      launch_for_rows(*this, x.size(0), x.size(1),
                      FormulaJob<decltype(for_gpu(chosen)), T>{for_gpu(chosen), first});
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
