#pragma once

#include <vector>

#include <lockstep/core/array.hpp>

namespace lockstep::detail {

struct ScanJob {
  Array in, out;

  std::vector<Array*> arrays() { return {&in, &out}; }
  static std::size_t outputs() { return 1; }
  static std::vector<std::int64_t> settings() { return {}; }
};

}  // namespace lockstep::detail
