#pragma once

// What the kernels of every device compute for one row.
//
// A team of threads shares the row: each takes the elements first(), first() + step(), ..., and
// `combine` gives all of them the total of what each found. On the CPU a team is one thread,
// which shares the row among the lanes of a vector.

#include <variant>

#include <lockstep/core/bfloat16.hpp>
#include <lockstep/core/kernels/functors.hpp>

namespace lockstep::detail {

struct OneThread {
  LOCKSTEP_HOST_DEVICE static std::int64_t first() { return 0; }
  LOCKSTEP_HOST_DEVICE static std::int64_t step() { return 1; }
  template <class T, class Function>
  LOCKSTEP_HOST_DEVICE static T combine(T own, Function /*of_two*/) {
    return own;
  }
};

/// Such a team has its own loops for `row_fold` and `row_fill`.
template <class Team>
concept WorksInLanes = Team::kLanes > 1;

/// float32 is summed in double, so a long sum is still right to its last bit or so.
template <class T>
using SumAccumulator = std::conditional_t<std::is_integral_v<T>, std::int64_t, double>;
template <class T>
using SumResult = std::conditional_t<std::is_integral_v<T>, std::int64_t, Wide<T>>;

/// Joins `start` and all the terms with `of_two`, in an order that the team and `count` decide.
/// `start` may be joined in more than once.
template <class Team, class T, class Term, class Function>
LOCKSTEP_HOST_DEVICE T row_fold(std::int64_t count, T start, Term term, Function of_two) {
  if constexpr (WorksInLanes<Team>) {
    return Team::fold(count, start, term, of_two);
  } else {
    for (std::int64_t i = Team::first(); i < count; i += Team::step())
      start = of_two(start, term(i));
    return Team::combine(start, of_two);
  }
}

template <class Team, class Term>
LOCKSTEP_HOST_DEVICE double row_sum(std::int64_t count, Term term) {
  return row_fold<Team>(count, 0.0, term, [](double a, double b) { return a + b; });
}

/// `value(i)` may read `out[i]`, and may be called twice.
template <class Team, class T, class Value>
LOCKSTEP_HOST_DEVICE void row_fill(T* out, std::int64_t count, Value value) {
  if constexpr (WorksInLanes<Team>) {
    Team::fill(out, count, value);
  } else {
    for (std::int64_t i = Team::first(); i < count; i += Team::step()) out[i] = T(value(i));
  }
}

/// Subtracting it from a row keeps exp from overflowing.
template <class Team, class T>
LOCKSTEP_HOST_DEVICE T row_max(const T* x, std::int64_t count) {
  return row_fold<Team>(
      count, x[0], [=](std::int64_t i) { return x[i]; }, [](T a, T b) { return a > b ? a : b; });
}

/// The first of equal values wins, and a NaN beats every number, as in PyTorch.
template <class Team, class T>
LOCKSTEP_HOST_DEVICE std::int64_t index_of_extreme(const T* values, std::int64_t count,
                                                   std::int64_t stride, bool largest) {
  const auto better = [=](std::int64_t i, std::int64_t j) {
    const auto a = widen(values[i * stride]);
    const auto b = widen(values[j * stride]);
    if (functors::is_nan(a) != functors::is_nan(b)) return functors::is_nan(a) ? i : j;
    if (a > b || a < b) return (a > b) == largest ? i : j;
    return i < j ? i : j;
  };
  std::int64_t best = 0;
  for (std::int64_t i = Team::first(); i < count; i += Team::step()) best = better(best, i);
  return Team::combine(best, better);
}

/// The rows that a formula reads and writes. Those that it has no use for are null.
template <class T>
struct Row {
  LOCKSTEP_HOST_DEVICE Row number(std::int64_t row) const {
    return {width, x + row * width, g != nullptr ? g + row * width : g, out + row * width,
            factor != nullptr ? factor + row : factor};
  }

  std::int64_t width;
  const T* x;  ///< The input; for a backward, the forward's result.
  const T* g;  ///< For a backward, the incoming gradient.
  T* out;
  T* factor;  ///< One number that a forward leaves for its backward.
};

namespace rows {

#define LOCKSTEP_ROW_FORMULA     \
  template <class Team, class T> \
  LOCKSTEP_HOST_DEVICE void

struct Softmax {
  LOCKSTEP_ROW_FORMULA apply(Row<T> r) const {
    const T largest = row_max<Team>(r.x, r.width);
    row_fill<Team>(r.out, r.width, [&](auto i) { return math::exp(r.x[i] - largest); });
    const T total = T(row_sum<Team>(r.width, [&](auto i) { return r.out[i]; }));
    row_fill<Team>(r.out, r.width, [&](auto i) { return r.out[i] / total; });
  }
};

struct SoftmaxBackward {
  LOCKSTEP_ROW_FORMULA apply(Row<T> r) const {
    const T along = T(row_sum<Team>(r.width, [&](auto i) { return r.g[i] * r.x[i]; }));
    row_fill<Team>(r.out, r.width, [&](auto i) { return r.x[i] * (r.g[i] - along); });
  }
};

struct LogSoftmax {
  LOCKSTEP_ROW_FORMULA apply(Row<T> r) const {
    const T largest = row_max<Team>(r.x, r.width);
    const T log_total =
        T(std::log(row_sum<Team>(r.width, [&](auto i) { return math::exp(r.x[i] - largest); })));
    row_fill<Team>(r.out, r.width, [&](auto i) { return r.x[i] - largest - log_total; });
  }
};

struct LogSoftmaxBackward {
  LOCKSTEP_ROW_FORMULA apply(Row<T> r) const {
    const T total = T(row_sum<Team>(r.width, [&](auto i) { return r.g[i]; }));
    row_fill<Team>(r.out, r.width, [&](auto i) { return r.g[i] - math::exp(r.x[i]) * total; });
  }
};

/// To mean 0 and variance 1.
struct Standardize {
  double eps;

  LOCKSTEP_ROW_FORMULA apply(Row<T> r) const {
    const double mean = row_sum<Team>(r.width, [&](auto i) { return r.x[i]; }) / r.width;
    const double squares =
        row_sum<Team>(r.width, [&](auto i) { return (r.x[i] - mean) * (r.x[i] - mean); });
    const double factor = 1 / std::sqrt(squares / r.width + eps);
    row_fill<Team>(r.out, r.width, [&](auto i) { return (r.x[i] - mean) * factor; });
    if (Team::first() == 0) *r.factor = T(factor);
  }
};

struct StandardizeBackward {
  LOCKSTEP_ROW_FORMULA apply(Row<T> r) const {
    const T mean = T(row_sum<Team>(r.width, [&](auto i) { return r.g[i]; }) / r.width);
    const T along = T(row_sum<Team>(r.width, [&](auto i) { return r.g[i] * r.x[i]; }) / r.width);
    const T factor = *r.factor;
    row_fill<Team>(r.out, r.width,
                   [&](auto i) { return (r.g[i] - mean - r.x[i] * along) * factor; });
  }
};

#undef LOCKSTEP_ROW_FORMULA

using Any = std::variant<Softmax, SoftmaxBackward, LogSoftmax, LogSoftmaxBackward, Standardize,
                         StandardizeBackward>;

}  // namespace rows
}  // namespace lockstep::detail
