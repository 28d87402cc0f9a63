#pragma once

// What every exercise includes: the library, the grader's process group, and a few helpers.

#include <algorithm>
#include <cstdint>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/lockstep.hpp>

#include "../lessons/lesson.hpp"
#include "grader/checks.hpp"

namespace course {

using lesson::gradients_of;
using lesson::pack;
using lesson::unpack;

/// Marks a gap. It ends the check, and says which line is still to be written.
[[noreturn]] void todo(CallSite site = CallSite::current());

}  // namespace course
