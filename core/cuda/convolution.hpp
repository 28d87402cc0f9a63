#pragma once

#include <optional>
#include <string>

namespace lockstep::detail::cuda {

/// Returns the version of the cuDNN that runs convolutions, such as "9.19.0". Returns nothing if
/// the build has no cuDNN, if the library cannot be loaded, or if LOCKSTEP_NO_CUDNN is 1.
std::optional<std::string> cudnn_version();

}  // namespace lockstep::detail::cuda
