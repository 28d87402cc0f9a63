#pragma once

#include <lockstep/core/cuda/cuda_backend.hpp>

namespace lockstep::detail::cuda {

/// Runs the job with a faster kernel than the general ones, and returns true, if it has one for it.
bool try_packed_norm(CudaBackend& backend, const NormalizationJob& job);

}  // namespace lockstep::detail::cuda
