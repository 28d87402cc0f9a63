#pragma once

#include <lockstep/core/batch_record.hpp>

namespace lockstep::detail {

/// The outermost frame comes first. An expired entry is a frame whose owner has gone.
using BatchStack = std::vector<std::weak_ptr<const BatchFrame>>;

/// The calling thread's stack, which batch_record.hpp describes.
BatchStack& batch_stack();

}  // namespace lockstep::detail
