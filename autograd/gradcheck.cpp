#include <cmath>

#include <lockstep/autograd/custom_op.hpp>
#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/grad.hpp>
#include <lockstep/autograd/grad_mode.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep {

using namespace detail;

namespace {

using Function = std::function<Tensor(const std::vector<Tensor>&)>;
using Matrix = std::vector<std::vector<double>>;

/// Computes the Jacobian, indexed by [output element][input element]. Each row takes one backward
/// pass.
Matrix analytic_jacobian(const Tensor& output, const Tensor& input) {
  Matrix derivatives;
  for (std::int64_t row = 0; row < output.numel(); ++row) {
    const Tensor seed = zeros({output.numel()}, {output.dtype(), output.device()});
    seed[row].fill_(1);
    input.set_grad({});
    if (output.requires_grad()) output.backward(seed.view(output.shape()), {.retain_graph = true});
    derivatives.push_back(
        (input.grad().defined() ? input.grad() : zeros_like(input)).to_vector<double>());
  }
  return derivatives;
}

/// Estimates one column of the Jacobian by a central difference. `element` is a view of the one
/// input element to vary.
std::vector<double> numeric_column(const Function& function, const std::vector<Tensor>& inputs,
                                   const Tensor& element, double eps) {
  const NoGradGuard no_grad;
  const double middle = element.item();
  element.fill_(middle + eps);
  std::vector<double> derivatives = function(inputs).to_vector<double>();
  element.fill_(middle - eps);
  const std::vector<double> below = function(inputs).to_vector<double>();
  element.fill_(middle);
  for (std::size_t i = 0; i < derivatives.size(); ++i)
    derivatives[i] = (derivatives[i] - below.at(i)) / (2 * eps);
  return derivatives;
}

void require_something_to_check(const char* op, const std::vector<Tensor>& inputs) {
  if (!is_grad_enabled()) fail("[{}] it was called under a NoGradGuard", op);
  if (std::ranges::none_of(inputs, &Tensor::requires_grad))
    fail("[{}] no input requires a gradient, so there is nothing to check", op);
}

bool compare_with_differences(const char* op, const Function& function,
                              const std::vector<Tensor>& inputs, const GradcheckOptions& options) {
  std::vector<Tensor> copies;
  for (const Tensor& input : inputs) {
    if (input.requires_grad() && input.dtype() != DType::Float64) {
      fail("[{}] input {} is {}; differences need float64", op, copies.size(), input.dtype());
    }
    copies.push_back(input.detach().clone());
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].requires_grad()) continue;
    copies[i].requires_grad_();
    const Matrix found = analytic_jacobian(function(copies), copies[i]);
    const Tensor elements = copies[i].requires_grad_(false).view({copies[i].numel()});
    for (std::int64_t column = 0; column < elements.numel(); ++column) {
      const std::vector<double> expected =
          numeric_column(function, copies, elements[column], options.eps);
      for (std::size_t row = 0; row < found.size(); ++row) {
        if (std::abs(found[row][column] - expected.at(row)) <=
            options.atol + options.rtol * std::abs(expected[row]))
          continue;
        if (!options.raise_exception) return false;
        fail(
            "[{}] the derivative of output element {} by element {} of input {} is {} by "
            "backward, but {} by differences",
            op, row, column, i, found[row][column], expected[row]);
      }
    }
  }
  return true;
}

}  // namespace

bool gradcheck(const Function& function, const std::vector<Tensor>& inputs,
               const GradcheckOptions& options) {
  require_something_to_check("gradcheck", inputs);
  return compare_with_differences("gradcheck", function, inputs, options);
}

bool gradgradcheck(const Function& function, const std::vector<Tensor>& inputs,
                   const GradcheckOptions& options) {
  require_something_to_check("gradgradcheck", inputs);
  // This returns all the gradients in one vector. The last of its arguments is the output's.
  const auto gradients = [&](std::vector<Tensor> arguments) {
    const EnableGradGuard recording;
    const Tensor grad_output = arguments.back();
    arguments.pop_back();
    std::vector<Tensor> variables;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i].requires_grad()) continue;
      if (!arguments[i].requires_grad()) arguments[i] = arguments[i].detach().requires_grad_();
      variables.push_back(arguments[i]);
    }
    std::vector<Tensor> found =
        autograd::grad(function(arguments), variables,
                       {.grad_output = grad_output, .create_graph = true, .allow_unused = true});
    for (std::size_t i = 0; i < found.size(); ++i)
      found[i] = (found[i].defined() ? found[i] : zeros_like(variables[i])).flatten();
    return cat(found);
  };
  // Any numbers without a pattern will do as the output's gradient.
  const Tensor output = function(inputs);
  const Tensor numbers = cos(arange(output.numel(), {DType::Float64, output.device()}) * 2.4);
  std::vector<Tensor> arguments = inputs;
  arguments.push_back(numbers.view(output.shape()).detach().requires_grad_());
  return compare_with_differences("gradgradcheck", gradients, arguments, options);
}

}  // namespace lockstep
