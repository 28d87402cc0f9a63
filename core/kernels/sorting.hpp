#pragma once

// Sorting finds the order of the elements, and `gather` then moves them.

#include <vector>

#include <lockstep/core/array.hpp>
#include <lockstep/core/host_device.hpp>

namespace lockstep::detail {

/// The inputs and outputs of `Backend::sort`.
struct SortJob {
  Array values;     ///< [rows, n]
  bool descending;  ///< Whether the largest element comes first.
  Array order;      ///< Output, int64 [rows, k]: the positions of each row's first k elements.

  std::vector<Array*> arrays() { return {&values, &order}; }
  static std::size_t outputs() { return 1; }
  std::vector<std::int64_t> settings() const { return {descending}; }
};

/// An element of a row, with its position there.
template <class T>
struct SortKey {
  T value;
  std::int64_t position;
};

/// Whether `a` is sorted before `b`. A NaN counts as the largest value, and the earlier of two
/// equal values comes first. No two keys tie, so every algorithm finds the same order.
template <class T>
LOCKSTEP_HOST_DEVICE bool comes_before(const SortKey<T>& a, const SortKey<T>& b, bool descending) {
  if (a.value < b.value) return !descending;
  if (b.value < a.value) return descending;
  if constexpr (std::is_floating_point_v<T>) {
    const bool a_is_nan = a.value != a.value;
    const bool b_is_nan = b.value != b.value;
    if (a_is_nan != b_is_nan) return a_is_nan == descending;
  }
  return a.position < b.position;
}

namespace kernels {

/// Returns the positions of the elements that would be the first `count` along `dim` if `in` were
/// sorted along it.
Array sorted_order(const Array& in, std::size_t dim, std::int64_t count, bool descending);

}  // namespace kernels
}  // namespace lockstep::detail
