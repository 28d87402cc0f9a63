#pragma once

#include <oneapi/dnnl/dnnl.h>

#include <lockstep/core/cpu/gemm.hpp>

namespace lockstep::detail::cpu {

/// Computes one product a b with oneDNN, and ignores the bias and ReLU. The product is added to
/// `out` if `accumulate` is true, and otherwise overwrites it. The build takes the definition from
/// sgemm_onednn.cpp or matmul_onednn.cpp, by oneDNN's version and the CPU.
dnnl_status_t onednn_product(const Gemm<float>& gemm, bool accumulate);

}  // namespace lockstep::detail::cpu
