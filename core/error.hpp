#pragma once

/// \file
/// The library's exception type.

#include <stdexcept>

namespace lockstep {

/// The exception that the library throws. Its message starts with the name of the operation that
/// failed, in brackets, such as "[matmul]".
class Error : public std::runtime_error {
 public:
  /// Makes an error from its message.
  using std::runtime_error::runtime_error;
};

}  // namespace lockstep
