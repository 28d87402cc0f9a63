#pragma once

// Running sums, which are known as a scan.

#include <vector>

#include <lockstep/core/array.hpp>

namespace lockstep::detail {

/// The inputs and outputs of `Backend::scan`. Floating-point numbers are added in double.
struct ScanJob {
  Array in;      ///< [outer, n, inner], of int64, float32 or float64. The sums run along n.
  bool reverse;  ///< Whether they start from the last element.
  Array out;     ///< Output, with the shape and dtype of `in`.

  std::vector<Array*> arrays() { return {&in, &out}; }
  static std::size_t outputs() { return 1; }
  std::vector<std::int64_t> settings() const { return {reverse}; }
};

/// Like `with_type`, for the dtypes that a scan takes.
template <class Body>
void with_scan_type(DType dtype, const Body& body) {
  if (dtype == DType::Int64) return body(std::int64_t{});
  with_float_type(dtype, body);
}

namespace kernels {

/// Returns the running sums along `dim`, of an array of int64, float32 or float64.
Array running_sums(const Array& in, std::size_t dim, bool reverse);

}  // namespace kernels
}  // namespace lockstep::detail
