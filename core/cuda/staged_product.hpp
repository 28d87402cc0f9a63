#pragma once

// cuBLAS's fast kernels for tensor cores need rows that are multiples of 16 bytes long. On an H100
// the others are up to 8 times slower, as for the 50,257 words of GPT-2's last layer. So a large
// product of other sizes is computed on copies that are padded with zeros.

#include <lockstep/core/kernels/backend.hpp>

namespace lockstep::detail::cuda {

// The arguments are those of `Backend::matmul`.

/// Whether the faster kernel saves more time than the copies take. It ignores the addresses, so
/// that the result's bits do not depend on them.
bool pays_to_pad(const Array& a, const Array& b);
void multiply_padded(Backend& backend, const Array& a, const Array& b, const Array& bias,
                     bool then_relu, const Array& out);

}  // namespace lockstep::detail::cuda
