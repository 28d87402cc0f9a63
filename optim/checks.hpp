#pragma once

#include <cmath>

#include <lockstep/core/message.hpp>

namespace lockstep::detail {

inline void require_non_negative(const char* op, const char* name, double value) {
  if (!std::isfinite(value) || value < 0) {
    fail("[{}] {} is {}; it must be a finite number, 0 or more", op, name, value);
  }
}

}  // namespace lockstep::detail
