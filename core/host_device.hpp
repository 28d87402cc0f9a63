#pragma once

/// \file
/// A macro for code that is compiled for both the CPU and the GPU.

/// Marks a function that both CPU loops and CUDA kernels call.
#ifdef __CUDACC__
#define LOCKSTEP_HOST_DEVICE __host__ __device__
#else
#define LOCKSTEP_HOST_DEVICE
#endif
