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

/// Returns a table of every differentiable op. For each one, reference/make_reference.py has a row
/// of the same name, which supplies the inputs and PyTorch's results.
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
      {"abs", [](In x) { return abs(x[0]); }},
      {"sin", [](In x) { return sin(x[0]); }},
      {"cos", [](In x) { return cos(x[0]); }},
      {"tanh", [](In x) { return tanh(x[0]); }},
      {"tanh_scalar", [](In x) { return tanh(x[0]); }},
      {"sigmoid", [](In x) { return sigmoid(x[0] * 4); }},
      {"sigmoid_empty", [](In x) { return sigmoid(x[0]); }},
      {"gelu", [](In x) { return gelu(x[0]); }},
      {"silu", [](In x) { return silu(x[0]); }},
      {"softplus", [](In x) { return softplus(x[0]); }},
      {"leaky_relu", [](In x) { return leaky_relu(x[0], 0.2); }},
      {"pow", [](In x) { return pow(abs(x[0]) + 0.5, x[1]); }},
      {"pow_numbers", [](In x) { return x[0].pow(3) + pow(2, x[0]); }},
      {"clamp", [](In x) { return clamp(x[0], -0.5, 0.25); }},
      {"clamp_tensor", [](In x) { return x[0].clamp_min(x[1]); }},
      {"maximum", [](In x) { return maximum(x[0], x[1]); }},
      {"minimum", [](In x) { return minimum(x[0], x[1]); }},
      {"where", [](In x) { return where(x[0] > 0, x[0], x[1]); }},
      {"where_number", [](In x) { return where(~(x[0] > 0) | (x[0] > 1), 2.5, x[0]); }},
      {"masked_fill", [](In x) { return x[0].masked_fill(x[0][1] > 0, -3); }},
      {"tril", [](In x) { return tril(x[0], -1); }},
      {"triu", [](In x) { return triu(x[0], 1); }},
      {"var", [](In x) { return var(x[0]); }},
      {"var_dims", [](In x) { return x[0].var({0, 2}, {.correction = 0, .keepdim = true}); }},
      {"std", [](In x) { return x[0].std(1); }},
      {"max", [](In x) { return max(x[0]); }},
      {"max_scalar", [](In x) { return max(x[0]); }},
      {"max_tied", [](In x) { return max(cat({x[0], x[0]})); }},
      {"min", [](In x) { return min(x[0]); }},
      {"max_dim", [](In x) { return max(x[0], 1).values; }},
      {"min_dim", [](In x) { return min(x[0], 0, true).values; }},
      {"max_no_rows", [](In x) { return max(x[0], 1).values; }},
      {"positions", [](In x) { return x[0].sum(1) * argmax(x[0], 1) + argmin(x[0]); }},
      {"softmax", [](In x) { return softmax(x[0], -1); }},
      {"softmax_middle", [](In x) { return softmax(x[0], 1); }},
      {"softmax_causal",
       [](In x) { return softmax(x[0].masked_fill(tril(ones_like(x[0])) == 0, -INFINITY), 1); }},
      {"softmax_empty", [](In x) { return softmax(x[0], 1); }},
      {"log_softmax", [](In x) { return log_softmax(x[0], 0); }},
      {"layer_norm", [](In x) { return layer_norm(x[0], {4}, x[1], x[2]); }},
      {"layer_norm_plain", [](In x) { return layer_norm(x[0], {3, 2}); }},
      {"layer_norm_no_rows", [](In x) { return layer_norm(x[0], {4}, x[1]); }},
      {"matmul_batched", [](In x) { return matmul(x[0], x[1].transpose(1, 2)); }},
      {"matmul_broadcast", [](In x) { return matmul(x[0], x[1]); }},
      {"matmul_matrix_batch", [](In x) { return matmul(x[0], x[1]); }},
      {"matmul_vector_batch", [](In x) { return matmul(x[0], x[1]); }},
      {"matmul_no_batches", [](In x) { return matmul(x[0], x[1]); }},
      {"linear_relu", [](In x) { return detail::linear_relu(x[0], x[1], x[2]); }},
      {"squeeze_all", [](In x) { return x[0].squeeze(); }},
      {"split", [](In x) { return split(x[0], 2, 1)[2] * x[0].chunk(2, 1)[1]; }},
      {"index_select", [](In x) { return index_select(x[0], 1, here(tensor({2, 0, 2}))); }},
      {"index_select_none", [](In x) { return index_select(x[0], 0, here(arange(0))); }},
      {"gather", [](In x) { return gather(x[0], 1, here(tensor({3, 3, 0, 1, 2, 1}, {2, 3}))); }},
      {"embedding", [](In x) { return embedding(here(tensor({1, 0, 1, 3}, {2, 2})), x[0]); }},
      {"cross_entropy_options",
       [](In x) {
         return cross_entropy(
             x[0], here(tensor({2, 1, 3})),
             {.weight = here(arange(1, 5)), .ignore_index = 1, .label_smoothing = 0.2});
       }},
      {"cross_entropy_sequence",
       [](In x) {
         return cross_entropy(x[0], here(tensor({2, -100, 0, 1}, {2, 2})),
                              {.reduction = Reduction::None});
       }},
      {"bce", [](In x) { return binary_cross_entropy_with_logits(x[0] * 9, sigmoid(x[1])); }},
      {"bce_options",
       [](In x) {
         return binary_cross_entropy_with_logits(x[0], x[0] > 0.5,
                                                 {.weight = here(arange(2)),
                                                  .reduction = Reduction::None,
                                                  .pos_weight = here(arange(2, 4))});
       }},
      {"l1_loss", [](In x) { return l1_loss(x[0], x[1]); }},
      {"l1_loss_none", [](In x) { return l1_loss(x[0], x[1], {.reduction = Reduction::None}); }},
  };
  return table;
}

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

TEST_CASE("with a NaN or an infinity among the inputs, values are PyTorch's") {
  const StateDict all = reference("ops");
  for (const auto& entry : ops()) {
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

TEST_CASE("every derivative passes a float64 finite-difference check, one input at a time") {
  const StateDict all = reference("ops");
  for (const auto& entry : ops()) {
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

TEST_CASE("every op runs in bfloat16, forward and backward, near its float32 result") {
  const StateDict all = reference("ops");
  for (const auto& entry : ops()) {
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
