#pragma once

// The kernels that work on one row at a time, such as softmax, written once for all devices.
//
// The template parameter `Team` is the group of threads that share a row. Each thread handles the
// elements first(), first() + step(), and so on. `Team::combine` reduces the threads' partial
// results, and returns the total to all of them. On a GPU, a team is one thread, a warp or a block.
// On the CPU it is one thread, which spreads the row over SIMD lanes.

#include <variant>

#include <lockstep/core/bfloat16.hpp>
#include <lockstep/core/kernels/functors.hpp>

namespace lockstep::detail {

/// A team of one thread, which handles the whole row.
struct OneThread {
  LOCKSTEP_HOST_DEVICE static std::int64_t first() { return 0; }
  LOCKSTEP_HOST_DEVICE static std::int64_t step() { return 1; }
  template <class T, class Function>
  LOCKSTEP_HOST_DEVICE static T combine(T partial, Function /*op*/) {
    return partial;
  }
};

/// A team of several SIMD lanes or GPU threads. It supplies its own loops for `row_fold` and
/// `row_fill`.
template <class Team>
concept SimdTeam = Team::kLanes > 1;

/// The type that elements of `T` are summed in. float32 is summed in double, so that even a long
/// sum is accurate to about its last bit.
template <class T>
using SumAccumulator = std::conditional_t<std::is_integral_v<T>, std::int64_t, double>;
/// The type that a finished sum is stored in.
template <class T>
using SumResult = std::conditional_t<std::is_integral_v<T>, std::int64_t, Wide<T>>;

/// Reduces `start` and term(0), ..., term(count - 1) with the binary function `op`. The order
/// depends only on the team and `count`. Every thread or lane begins with `start`, so including it
/// twice must not change the result.
template <class Team, class T, class Term, class Function>
LOCKSTEP_HOST_DEVICE T row_fold(std::int64_t count, T start, Term term, Function op) {
  if constexpr (SimdTeam<Team>) {
    return Team::fold(count, start, term, op);
  } else {
    for (std::int64_t i = Team::first(); i < count; i += Team::step()) start = op(start, term(i));
    return Team::combine(start, op);
  }
}

/// Returns term(0) + ... + term(count - 1).
template <class Team, class Term>
LOCKSTEP_HOST_DEVICE double row_sum(std::int64_t count, Term term) {
  return row_fold<Team>(count, 0.0, term, [](double a, double b) { return a + b; });
}

/// Sets out[i] = value(i) for each i. `value(i)` may read `out[i]`. It may be called twice for the
/// same i, so it must have no side effects.
template <class Team, class T, class Value>
LOCKSTEP_HOST_DEVICE void row_fill(T* out, std::int64_t count, Value value) {
  if constexpr (SimdTeam<Team>) {
    Team::fill(out, count, value);
  } else {
    for (std::int64_t i = Team::first(); i < count; i += Team::step()) out[i] = T(value(i));
  }
}

/// Returns the row's largest element. Softmax subtracts it from the row, so that exp cannot
/// overflow.
template <class Team, class T>
LOCKSTEP_HOST_DEVICE T row_max(const T* x, std::int64_t count) {
  return row_fold<Team>(
      count, x[0], [=](std::int64_t i) { return x[i]; }, [](T a, T b) { return a > b ? a : b; });
}

/// Pointers to one row of each array that a formula uses. All but `x` are null if unused.
template <class T>
struct Row {
  /// Returns the row that lies `row` rows after this one.
  LOCKSTEP_HOST_DEVICE Row nth(std::int64_t row) const {
    return {width, x + row * width, g != nullptr ? g + row * width : g,
            out != nullptr ? out + row * width : out, factor != nullptr ? factor + row : factor};
  }

  std::int64_t width;
  const T* x;  ///< The input. In a backward formula, it is the forward's result.
  const T* g;  ///< The incoming gradient, in a backward formula.
  T* out;
  T* factor;  ///< One number for the row, which the formula writes.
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
    const T dot = T(row_sum<Team>(r.width, [&](auto i) { return r.g[i] * r.x[i]; }));
    row_fill<Team>(r.out, r.width, [&](auto i) { return r.x[i] * (r.g[i] - dot); });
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

/// Writes a row's p-norm to its factor. The row is divided by its largest magnitude first, so that
/// the powers can neither overflow nor all underflow.
struct Norm {
  double p;

  LOCKSTEP_ROW_FORMULA apply(Row<T> r) const {
    const auto magnitude = [&](std::int64_t i) { return functors::Abs::value(r.x[i]); };
    const T largest = row_fold<Team>(r.width, T{0}, magnitude,
                                     [](T a, T b) { return functors::AtLeast::value(a, b); });
    double norm = largest;
    if (largest > 0 && largest < INFINITY && p < INFINITY) {
      const auto share = [&](std::int64_t i) -> double { return magnitude(i) / largest; };
      const double total =
          p == 2 ? row_sum<Team>(r.width, [&](auto i) { return functors::Square::value(share(i)); })
                 : row_sum<Team>(r.width, [&](auto i) { return std::pow(share(i), p); });
      norm *= std::pow(total, 1 / p);
    }
    if (Team::first() == 0) *r.factor = T(norm);
  }
};

#undef LOCKSTEP_ROW_FORMULA

/// Every row formula. Each backend compiles a kernel for each type in this list.
using Any = std::variant<Softmax, SoftmaxBackward, LogSoftmax, LogSoftmaxBackward, Norm>;

}  // namespace rows
}  // namespace lockstep::detail
