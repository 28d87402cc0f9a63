#pragma once

// Two kinds of matrix product are computed on copies of their operands:
//
// - cuBLAS chooses its kernel by the alignment of the rows, so a view could give other bits than
//   its copy does. A view that is aligned differently from its copy is therefore copied.
// - The fast kernels for tensor cores need rows that are multiples of 16 bytes long. On an H100 the
//   others are up to 8 times slower, as for the 50,257 words of GPT-2's last layer. So a large
//   product of other sizes is padded with zeros.

#include <lockstep/core/kernels/backend.hpp>

namespace lockstep::detail::cuda {

// The arguments are those of `Backend::matmul`.

/// Whether the faster kernel saves more time than the padding takes.
bool pays_to_pad(const Array& a, const Array& b);
bool needs_staging(const Array& a, const Array& b, const Array& bias, const Array& out);
/// Copies the operands that need it, with padding if `pads`, and multiplies them.
void multiply_staged(Backend& backend, const Array& a, const Array& b, const Array& bias,
                     bool then_relu, const Array& out, bool pads);

}  // namespace lockstep::detail::cuda
