#pragma once

#include <oneapi/dnnl/dnnl.h>

#include <lockstep/core/cpu/gemm.hpp>

namespace lockstep::detail::cpu {

/// Has oneDNN compute a b, and add that to `out` or else overwrite it. It ignores the bias. Defined
/// by product_onednn2.cpp or product_onednn3.cpp, whichever suits the library's version.
dnnl_status_t onednn_product(const Gemm<float>& gemm, bool accumulate);

}  // namespace lockstep::detail::cpu
