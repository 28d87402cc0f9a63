#include "support/op_table.hpp"

#include <cmath>
#include <set>

#include "support/support.hpp"

using namespace lockstep;

namespace test {
namespace {

/// Returns the same values in a non-contiguous layout: the dimensions are reversed in memory, and a
/// gap follows each element.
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

/// The error relative to the expected value, or absolute where that is below 1. Some rows of the
/// table have no elements on purpose, and for those only the shape is compared.
double error(const Tensor& found, const Tensor& expected, bool non_finite = false) {
  const Tensor scale = where(isfinite(expected), sqrt(square(expected) + 1), 1);
  return found.shape() == expected.shape()
             ? gap(found.detach().to(Device::cpu()) / scale, expected / scale,
                   {.non_finite = non_finite, .empty = true})
             : INFINITY;
}

/// Checks that the table of ops and the reference file have the same rows.
void check_same_rows(const OpTable& table, const StateDict& all) {
  std::set<std::string> names;
  for (const auto& [key, value] : all) names.insert(key.substr(0, key.find('/')));
  CHECK(names.size() == table.size());
  for (const auto& [name, op] : table) CHECK(names.contains(name));
}

/// Checks that values and gradients are PyTorch's, for dense and strided inputs.
void check_values_and_gradients(const OpTable& table, const StateDict& all) {
  for (const auto& entry : table) {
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

/// Checks that with a NaN or an infinity among the inputs, values are PyTorch's.
void check_non_finite_inputs(const OpTable& table, const StateDict& all) {
  for (const auto& entry : table) {
    const StateDict row = section(all, entry.first + "/");
    for (const auto& special :
         std::map<std::string, double>{{"nan", NAN}, {"inf", INFINITY}, {"-inf", -INFINITY}}) {
      INFO(entry.first, " with ", special.first);
      const Inputs inputs = inputs_of(row, DType::Float64, false);
      inputs[0].view({inputs[0].numel()}).slice(0, 0, 1).fill_(special.second);
      // A logit of -infinity for a positive target has an infinite loss. PyTorch's formula computes
      // inf - inf there, so its result is not used.
      const bool differs = entry.first == "bce" && special.first == "-inf";
      CHECK(error(entry.second(inputs),
                  differs ? full({}, INFINITY) : row.at("output_" + special.first),
                  /*non_finite=*/true) <= 1e-13);
    }
  }
}

/// Checks that every derivative passes a float64 finite-difference check, one input at a time.
void check_finite_differences(const OpTable& table, const StateDict& all) {
  for (const auto& entry : table) {
    INFO(entry.first);
    const StateDict row = section(all, entry.first + "/");
    const Inputs inputs = inputs_of(row, DType::Float64, false);
    for (const Tensor& input : inputs) input.requires_grad_();
    const auto weighted = [&, seed = here(row.at("seed"))](In x) {
      return (entry.second(x) * seed).sum();
    };
    CHECK(gradcheck(weighted, inputs, {.atol = 7e-8, .rtol = 7e-8}));
  }
}

/// Returns the derivative of `order` along `directions`, of a sum that is not linear in the output.
Tensor along(const std::function<Tensor(In)>& op, In at, In directions, int order) {
  for (const Tensor& input : at) input.requires_grad_();
  Tensor value = sin(op(at)).sum();
  for (int done = 0; done < order; ++done) {
    const Inputs gradients =
        autograd::grad(value, at, {.create_graph = true, .allow_unused = true});
    value = zeros_like(value);
    for (std::size_t i = 0; i < at.size(); ++i) {
      if (gradients[i].defined()) value = value + (gradients[i] * directions[i]).sum();
    }
  }
  return value;
}

/// Checks the second and third derivatives along a random line against finite differences. On the
/// CPU, it also runs `gradgradcheck` on each row that is small enough.
void check_higher_derivatives(const OpTable& table, const StateDict& all,
                              const std::string& lacks_second) {
  for (const auto& entry : table) {
    INFO(entry.first);
    const StateDict row = section(all, entry.first + "/");
    const Inputs inputs = inputs_of(row, DType::Float64, false);
    Inputs directions;
    std::int64_t elements = row.at("output").numel();
    manual_seed(5);
    for (const Tensor& input : inputs) {
      directions.push_back(here(randn(input.shape(), {.dtype = DType::Float64})));
      elements += input.numel();
    }
    const auto derivative = [&](int order, double distance) {
      Inputs at;
      for (std::size_t i = 0; i < inputs.size(); ++i)
        at.push_back(inputs[i].detach() + distance * directions[i]);
      return along(entry.second, at, directions, order).item();
    };
    if (!lacks_second.empty()) {
      CHECK_ERROR(derivative(2, 0), lacks_second);
      continue;
    }
    for (const int order : {2, 3}) {
      INFO("order ", order);
      const double exact = derivative(order, 0);
      const double estimate = (derivative(order - 1, 1e-7) - derivative(order - 1, -1e-7)) / 2e-7;
      CHECK(std::abs(exact - estimate) <= 1e-5 * (1 + std::abs(estimate)));
    }
    if (!device().is_cpu() || elements > 200) continue;
    for (const Tensor& input : inputs) input.requires_grad_();
    CHECK(gradgradcheck(entry.second, inputs, {.atol = 1e-6, .rtol = 1e-6}));
  }
}

/// Checks that every op runs in bfloat16, forward and backward, near its float32 result.
void check_bfloat16(const OpTable& table, const StateDict& all) {
  for (const auto& entry : table) {
    INFO(entry.first);
    const Inputs narrow = inputs_of(section(all, entry.first + "/"), DType::BFloat16, false);
    Inputs wide;
    for (const Tensor& input : narrow) wide.push_back(input.to(DType::Float32));
    for (const Tensor& input : narrow) input.requires_grad_();
    const Tensor output = entry.second(narrow);
    CHECK(output.dtype() == DType::BFloat16);
    // The bound allows for a few bfloat16 roundings, each with a relative error of about 2^-9.
    CHECK(error(output, entry.second(wide).to(Device::cpu())) <= 0.03);
    output.sum().backward();
    for (const Tensor& input : narrow) CHECK(input.grad().dtype() == DType::BFloat16);
  }
}

}  // namespace

void check_op_table(const std::string& reference_name, const OpTable& table,
                    const std::string& lacks_second) {
  const StateDict all = reference(reference_name);
  check_same_rows(table, all);
  check_values_and_gradients(table, all);
  check_non_finite_inputs(table, all);
  check_finite_differences(table, all);
  check_higher_derivatives(table, all, lacks_second);
  check_bfloat16(table, all);
}

}  // namespace test
