#pragma once

#include <exception>

namespace lockstep::detail {

/// Returns an exception's message, which lasts as long as the exception. The standard library's
/// messages for exhausted memory do not name that cause, so they are replaced. This allocates
/// nothing.
const char* text_of(const std::exception_ptr& error);

}  // namespace lockstep::detail
