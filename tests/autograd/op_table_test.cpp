#include <cmath>
#include <map>
#include <set>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

using Inputs = std::vector<Tensor>;
using In = const Inputs&;
using Op = Tensor (*)(In);

Tensor cross_entropy_of(const Tensor& logits, Reduction reduction) {
  return cross_entropy(logits, tensor({2, 0, 3}).to(logits.device()), {.reduction = reduction});
}

Tensor in_place(In x) {
  Tensor result = x[0].clone();
  result += x[1];
  result *= x[1];
  result -= 1;
  result /= x[1];
  return result;
}

Tensor write_through_views(In x) {
  const Tensor result = x[0].clone();
  const Tensor column = result.select(1, 1);
  result[1] *= x[1];
  result[0].slice(0, 0, 4, 2).fill_(7);
  return result + column.unsqueeze(1);
}

Tensor copy_into_constant(In x) {
  const Tensor result = zeros({3, 4}, {x[0].dtype(), x[0].device()});
  const Tensor wide = result[0].expand({2, 4});
  result.slice(0, 0, 2).copy_(x[0]);
  return result.slice(0, 1) * wide;
}

/// Every differentiable op. reference/make_reference.py has a row of the same name for each, which
/// supplies the inputs and PyTorch's results.
const std::map<std::string, Op>& ops() {
  static const std::map<std::string, Op> table{
      {"neg", [](In x) { return -x[0]; }},
      {"relu", [](In x) { return relu(x[0]); }},
      {"exp", [](In x) { return exp(x[0]); }},
      {"log", [](In x) { return log(x[0] * x[0] + 0.5); }},
      {"sqrt", [](In x) { return sqrt(x[0] * x[0] + 0.5); }},
      {"square", [](In x) { return square(x[0]); }},
      {"add", [](In x) { return x[0] + x[1]; }},
      {"add_empty", [](In x) { return x[0] + x[1]; }},
      {"sub", [](In x) { return x[0] - x[1]; }},
      {"mul", [](In x) { return x[0] * x[1]; }},
      {"mul_scalar_tensor", [](In x) { return x[0] * x[1]; }},
      {"div", [](In x) { return x[0] / x[1]; }},
      {"numbers", [](In x) { return (2 - x[0]) * 3 / 4 + 1.5 / x[0]; }},
      {"shared_input", [](In x) { return x[0] * x[0] + x[0]; }},
      {"masks", [](In x) { return x[0] * (x[0] > x[1]) + x[1] * (x[0] <= 0.25); }},
      {"sum", [](In x) { return sum(x[0]); }},
      {"sum_dim", [](In x) { return sum(x[0], 1); }},
      {"sum_dims", [](In x) { return sum(x[0], {0, -1}, true); }},
      {"sum_empty", [](In x) { return x[0].sum(0); }},
      {"mean", [](In x) { return mean(x[0]); }},
      {"mean_dim", [](In x) { return mean(x[0], -1, true); }},
      {"matmul", [](In x) { return matmul(x[0], x[1]); }},
      {"matmul_vector", [](In x) { return matmul(x[0], x[1]); }},
      {"matmul_dot", [](In x) { return matmul(x[0], x[1]); }},
      {"matmul_inner_empty", [](In x) { return matmul(x[0], x[1]); }},
      {"linear", [](In x) { return linear(x[0], x[1], x[2]); }},
      {"linear_no_bias", [](In x) { return linear(x[0], x[1]); }},
      {"linear_no_rows", [](In x) { return linear(x[0], x[1], x[2]); }},
      {"view", [](In x) { return x[0].contiguous().view({4, -1}); }},
      {"reshape", [](In x) { return reshape(transpose(x[0], 0, 1), {2, 6}); }},
      {"flatten", [](In x) { return flatten(x[0], 1); }},
      {"squeeze", [](In x) { return x[0].squeeze(1).unsqueeze(-1); }},
      {"expand", [](In x) { return x[0].expand({2, -1, 4}); }},
      {"permute", [](In x) { return x[0].permute({2, 0, 1}); }},
      {"slice", [](In x) { return x[0].slice(1, 1, -1, 2); }},
      {"select", [](In x) { return x[0].select(1, -2); }},
      {"cat", [](In x) { return cat({x[0], x[1], x[0]}, 1); }},
      {"stack", [](In x) { return stack(x, -1); }},
      {"to", [](In x) { return (x[0].to(DType::Float64) * 2).to(x[0].dtype()); }},
      {"in_place", in_place},
      {"write_through_views", write_through_views},
      {"copy_into_constant", copy_into_constant},
      {"cross_entropy", [](In x) { return cross_entropy_of(x[0], Reduction::Mean); }},
      {"cross_entropy_sum", [](In x) { return cross_entropy_of(x[0], Reduction::Sum); }},
      {"cross_entropy_none", [](In x) { return cross_entropy_of(x[0], Reduction::None); }},
      {"mse_loss", [](In x) { return mse_loss(x[0], x[1]); }},
      {"mse_loss_sum", [](In x) { return mse_loss(x[0], x[1], {.reduction = Reduction::Sum}); }},
  };
  return table;
}

/// The same values, with the dimensions reversed in memory and a gap after each element.
Tensor scattered(const Tensor& dense) {
  Shape reversed;
  Dims order;
  for (std::int64_t d = dense.dim(); d-- > 0;) {
    reversed.push_back(dense.size(d));
    order.push_back(d);
  }
  reversed.push_back(2);
  return zeros(reversed, {dense.dtype(), dense.device()}).select(-1, 1).permute(order).copy_(dense);
}

Inputs inputs_of(const StateDict& row, DType dtype, bool strided) {
  Inputs inputs;
  while (row.contains("input" + std::to_string(inputs.size()))) {
    const Tensor input =
        row.at("input" + std::to_string(inputs.size())).to(device(), dtype).clone();
    inputs.push_back(strided ? scattered(input) : input);
  }
  return inputs;
}

/// The error relative to the expected value, or absolute where that is below 1.
double error(const Tensor& found, const Tensor& expected) {
  const Tensor scale = sqrt(square(expected) + 1);
  return found.shape() == expected.shape() ? gap(found.to(Device::cpu()) / scale, expected / scale)
                                           : INFINITY;
}

Tensor finite_differences(Op op, const Inputs& inputs, const Tensor& input, const Tensor& seed) {
  constexpr double kStep = 1e-6;
  const NoGradGuard no_grad;
  Numbers slopes;
  for (std::int64_t i = 0; i < input.numel(); ++i) {
    const Tensor element = input.view({input.numel()})[i];
    const double middle = element.item();
    const auto at = [&](double value) {
      element.fill_(value);
      return (op(inputs) * here(seed)).sum().item();
    };
    slopes.push_back((at(middle + kStep) - at(middle - kStep)) / (2 * kStep));
    element.fill_(middle);
  }
  return tensor(slopes, input.shape());
}

}  // namespace

TEST_CASE("the table of ops and the reference file have the same rows") {
  std::set<std::string> names;
  for (const auto& [key, value] : reference("ops")) names.insert(key.substr(0, key.find('/')));
  CHECK(names.size() == ops().size());
  for (const auto& [name, op] : ops()) CHECK(names.contains(name));
}

TEST_CASE("values and gradients are PyTorch's, for dense and strided inputs") {
  const StateDict all = reference("ops");
  for (const auto& entry : ops()) {
    const StateDict row = section(all, entry.first + "/");
    for (const DType dtype : {DType::Float64, DType::Float32}) {
      for (const bool strided : {false, true}) {
        INFO(entry.first, " ", dtype, " strided: ", strided);
        const double rounding = dtype == DType::Float64 ? 1e-13 : 1e-5;
        const Inputs inputs = inputs_of(row, dtype, strided);
        for (const Tensor& input : inputs) input.requires_grad_();
        const Tensor output = entry.second(inputs);
        CHECK(output.dtype() == dtype);
        CHECK(output.device() == device());
        CHECK(error(output, row.at("output")) <= rounding);
        output.backward(strided ? scattered(here(row.at("seed"))) : row.at("seed"));
        for (std::size_t i = 0; i < inputs.size(); ++i) {
          CHECK(inputs[i].grad().dtype() == dtype);
          CHECK(error(inputs[i].grad(), row.at("grad" + std::to_string(i))) <= rounding);
        }
      }
    }
  }
}

TEST_CASE("every derivative passes a float64 finite-difference check, one input at a time") {
  const StateDict all = reference("ops");
  for (const auto& entry : ops()) {
    INFO(entry.first);
    const StateDict row = section(all, entry.first + "/");
    const Inputs inputs = inputs_of(row, DType::Float64, false);
    for (const Tensor& input : inputs) {
      input.requires_grad_();
      entry.second(inputs).backward(row.at("seed"));
      CHECK(error(input.grad(), finite_differences(entry.second, inputs, input, row.at("seed"))) <=
            1e-7);
      input.requires_grad_(false);
    }
  }
}
