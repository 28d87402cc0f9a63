#pragma once

// How the CPU runs a formula on each row. kernels/row_formulas.hpp explains teams.

#include <array>
#include <cstring>

#include <lockstep/core/cpu/parallel.hpp>
#include <lockstep/core/cpu/simd.hpp>
#include <lockstep/core/kernels/row_formulas.hpp>

namespace lockstep::detail::cpu {

/// The CPU's team: one thread that handles several elements at a time in SIMD lanes. The number of
/// lanes depends only on the row's width, so every instruction set gives the same bits.
template <int Count>
struct Lanes : OneThread {
  static constexpr int kLanes = Count;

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
    for (int block = 8; block < kLanes; block += 8) {
#pragma omp simd
      for (int lane = 0; lane < 8; ++lane) partial[lane] = op(partial[lane], partial[block + lane]);
    }
    const auto pair = [&](int lane) { return op(partial[lane], partial[lane + 4]); };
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

/// Calls `body(row)` for each row, from several threads, compiled for the active instruction set.
template <class Body>
void for_each_row(std::int64_t rows, std::int64_t width, const Body& body) {
  parallel_for(rows, width, [&](std::int64_t begin, std::int64_t end) {
    vectorized([=] {
      for (std::int64_t row = begin; row < end; ++row) body(row);
    });
  });
}

/// Like `for_each_row`, but calls `body(team, row)` with the team that suits rows of `T`.
template <class T, class Body>
void for_each_row_with_team(std::int64_t rows, std::int64_t width, const Body& body) {
  if constexpr (std::is_same_v<T, float>) {
    if (width >= 256)
      return for_each_row(rows, width, [=](std::int64_t i) { body(Lanes<32>{}, i); });
  }
  for_each_row(rows, width, [=](std::int64_t i) { body(Lanes<8>{}, i); });
}

}  // namespace lockstep::detail::cpu
