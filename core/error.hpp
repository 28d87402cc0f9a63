#pragma once

#include <stdexcept>

namespace lockstep {

/// What the library throws. The message opens with the operation's name in brackets.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace lockstep
