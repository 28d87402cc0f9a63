#include "support/op_table.hpp"

#include <cmath>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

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

/// Returns a table of the basic differentiable ops. For each one, reference/make_reference.py has a
/// row of the same name, which supplies the inputs and PyTorch's results.
const OpTable& ops() {
  static const OpTable table{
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

}  // namespace

TEST_CASE("the basic ops have PyTorch's values and gradients") { check_op_table("ops", ops()); }
