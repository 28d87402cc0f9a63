#pragma once

#include <map>
#include <string>
#include <vector>

#include <lockstep/autograd/tensor.hpp>

namespace test {

using Inputs = std::vector<lockstep::Tensor>;
using In = const Inputs&;
/// Differentiable ops by name.
using OpTable = std::map<std::string, lockstep::Tensor (*)(In)>;

/// Compares each op with the row of the same name in a file of tests/reference/, which supplies the
/// inputs and PyTorch's results. It checks values and gradients on the test device, for dense and
/// strided inputs, with NaN and infinities, against finite differences, and in bfloat16. It also
/// checks second and third derivatives, or that the ops refuse them with the words `lacks_second`.
void check_op_table(const std::string& reference_name, const OpTable& table,
                    const std::string& lacks_second = "");

}  // namespace test
