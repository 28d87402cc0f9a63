#include "table.hpp"

using namespace lockstep;

namespace bench {
namespace {

/// Returns `values` in the given order. For a broadcast, it returns the slice to be repeated.
Tensor arranged(const Tensor& values, Order order) {
  if (order == Order::Contiguous) return values;
  if (order == Order::Broadcast) return values.slice(0, 0, 1).clone();
  if (values.dim() == 4) return values.permute({0, 2, 3, 1}).clone().permute({0, 3, 1, 2});
  return values.transpose(-2, -1).clone().transpose(-2, -1);
}

}  // namespace

Inputs::Inputs(bool is_large, Order order)
    : rows(is_large ? 1024 : 32), columns(is_large ? 768 : 24) {
  const Shape matrix{rows, columns};
  const Shape batch = is_large ? Shape{12, 64, 32, 32} : Shape{3, 4, 8, 8};
  const Shape heads = is_large ? Shape{4, 12, 256, 64} : Shape{2, 3, 16, 8};
  const std::int64_t channels = batch[1];
  const auto leaf = [&](const Tensor& numbers) {
    return leaves.emplace_back(numbers.detach().requires_grad_());
  };
  const auto first = [&](const Tensor& numbers) {
    Tensor stored = arranged(numbers, order);
    if (stored.dtype() == DType::Float32) stored = leaf(stored);
    return order == Order::Broadcast ? stored.expand(numbers.shape()) : stored;
  };
  const auto uniform = [](const Shape& shape) { return rand(shape) * 4 - 2; };

  manual_seed(0);
  x = first(uniform(matrix));
  positive = first(rand(matrix) + 0.5);
  flags = first(rand(matrix) < 0.5);
  signs = first(where(rand(matrix) < 0.5, 1.0, -1.0)).detach();
  images = first(uniform(batch));
  sequences = first(uniform(batch).flatten(2));
  // A transformer's queries are a view of [batch, length, heads, width].
  queries = order == Order::Transposed
                ? leaf(uniform(heads).transpose(1, 2).clone().transpose(1, 2))
                : first(uniform(heads));
  y = leaf(uniform(matrix));
  weight = leaf(uniform({columns, columns}));
  bias = leaf(uniform({columns}));
  kernel = leaf(uniform({channels, channels, 3, 3}));
  channel_scale = leaf(uniform({channels}));
  channel_shift = leaf(uniform({channels}));
  keys = leaf(uniform(heads));
  values = leaf(uniform(heads));
  probabilities = rand(matrix);
  target = rand(matrix);
  mask = rand(matrix) < 0.5;
  labels = randint(0, columns, {rows});
  row_index = randint(0, rows, {rows});
  element_index = randint(0, columns, matrix);
  batch_norm1d = std::make_unique<nn::BatchNorm1d>(columns);
  batch_norm2d = std::make_unique<nn::BatchNorm2d>(channels);
  for (const nn::Layer* layer : {batch_norm1d.get(), batch_norm2d.get()})
    std::ranges::copy(layer->parameters(), std::back_inserter(leaves));
}

#define OP(name, ...)                                            \
  Op {                                                           \
    name, [](const Inputs& in) -> Tensor { return __VA_ARGS__; } \
  }

const std::vector<Op>& all_ops() {
  static const std::vector<Op> ops{
      OP("neg", -in.x),
      OP("relu", relu(in.x)),
      OP("exp", exp(in.x)),
      OP("square", square(in.x)),
      OP("abs", abs(in.x)),
      OP("sin", sin(in.x)),
      OP("cos", cos(in.x)),
      OP("tanh", tanh(in.x)),
      OP("sigmoid", sigmoid(in.x)),
      OP("log", log(in.positive)),
      OP("sqrt", sqrt(in.positive)),
      OP("gelu", gelu(in.x)),
      OP("gelu_tanh", gelu_tanh(in.x)),
      OP("silu", silu(in.x)),
      OP("softplus", softplus(in.x)),
      OP("leaky_relu", leaky_relu(in.x)),
      OP("add", in.x + in.y),
      OP("sub", in.x - in.y),
      OP("mul", in.x * in.y),
      OP("div", in.y / in.positive),
      OP("mul(number)", in.x * 0.5),
      OP("pow(3)", pow(in.x, 3)),
      OP("pow(-0.5)", pow(in.positive, -0.5)),
      OP("pow(1.7)", pow(in.positive, 1.7)),
      OP("pow(tensor)", pow(in.positive, in.y)),
      OP("maximum", maximum(in.x, in.y)),
      OP("minimum", minimum(in.x, in.y)),
      OP("clamp", clamp(in.x, -1, 1)),
      OP("clamp_min", in.x.clamp_min(0.5)),
      OP("clamp_max", in.x.clamp_max(0.5)),
      OP("where", where(in.mask, in.x, in.y)),
      OP("masked_fill", in.x.masked_fill(in.mask, 2)),
      OP("eq", in.x == in.y),
      OP("ne", in.x != in.y),
      OP("lt", in.x < in.y),
      OP("le", in.x <= in.y),
      OP("and", in.flags & in.mask),
      OP("or", in.flags | in.mask),
      OP("not", ~in.flags),
      OP("isnan", isnan(in.x)),
      OP("isfinite", isfinite(in.x)),
      OP("any", in.flags.any()),
      OP("all", in.flags.all()),
      OP("equal", full({}, equal(in.x, in.x))),
      OP("allclose", full({}, allclose(in.x, in.y))),
      OP("+=", in.target += in.signs),
      OP("-=", in.target -= in.signs),
      OP("*=", in.target *= in.signs),
      OP("/=", in.target /= in.signs),
      OP("copy_", in.target.copy_(in.signs)),
      OP("fill_", in.target.fill_(2)),
      OP("clone", in.x.clone()),
      OP("to(float64)", in.x.to(DType::Float64)),
      OP("to(bfloat16)", in.x.to(DType::BFloat16)),
      OP("cat(0)", cat({in.x, in.y}, 0)),
      OP("cat(1)", cat({in.x, in.y}, 1)),
      OP("stack", stack({in.x, in.y})),
      OP("reshape", in.x.reshape({in.columns, -1})),
      OP("flatten", in.x.flatten()),
      OP("unsqueeze", in.x.unsqueeze(0)),
      OP("expand", in.x.expand({2, in.rows, in.columns})),
      OP("permute", in.x.permute({1, 0})),
      OP("transpose", in.x.transpose(0, 1)),
      OP("slice", in.x.slice(1, 2, -2)),
      OP("select", in.x.select(1, 2)),
      OP("chunk", in.x.chunk(3, 1)[1]),
      OP("index_select(0)", in.x.index_select(0, in.row_index)),
      OP("index_select(1)", in.x.index_select(1, in.labels)),
      OP("embedding", embedding(in.row_index, in.x)),
      OP("gather", in.x.gather(1, in.element_index)),
      OP("x[mask]", in.x[in.mask]),
      OP("tril", in.x.tril()),
      OP("triu", in.x.triu()),
      OP("pad", in.images.pad({1, 1, 1, 1})),
      OP("pad(reflect)", in.images.pad({2, 2, 2, 2}, {PadMode::Reflect})),
      OP("sum", in.x.sum()),
      OP("mean", in.x.mean()),
      OP("var", in.x.var()),
      OP("max", in.x.max()),
      OP("min", in.x.min()),
      OP("argmax", in.x.argmax()),
      OP("sum(0)", in.x.sum(0)),
      OP("sum(1)", in.x.sum(1)),
      OP("mean(1)", in.x.mean(1)),
      OP("var(0)", in.x.var(0)),
      OP("var(1)", in.x.var(1)),
      OP("std(1)", in.x.std(1)),
      OP("argmax(0)", in.x.argmax(0)),
      OP("argmin(1)", in.x.argmin(1)),
      OP("cumsum(0)", in.x.cumsum(0)),
      OP("cumsum(1)", in.x.cumsum(1)),
      OP("softmax(0)", in.x.softmax(0)),
      OP("softmax(1)", in.x.softmax(1)),
      OP("log_softmax(1)", in.x.log_softmax(1)),
      OP("max(1)", in.x.max(1).values),
      OP("min(0)", in.x.min(0).values),
      OP("sort", in.x.sort().values),
      OP("topk", in.x.topk(5).values),
      OP("matmul", matmul(in.x, in.weight)),
      OP("matmul(vector)", matmul(in.x, in.bias)),
      OP("matmul(batches)", matmul(in.queries, in.keys.transpose(2, 3))),
      OP("linear", linear(in.x, in.weight, in.bias)),
      OP("attention",
         scaled_dot_product_attention(in.queries, in.keys, in.values, {.is_causal = true})),
      OP("conv1d", conv1d(in.sequences, in.kernel.select(2, 0), {}, {.padding = 1})),
      OP("conv2d", conv2d(in.images, in.kernel, in.channel_shift, {.padding = 1})),
      OP("conv_transpose2d", conv_transpose2d(in.images, in.kernel, {}, {.padding = 1})),
      OP("max_pool2d", max_pool2d(in.images, 2)),
      OP("avg_pool2d", avg_pool2d(in.images, 2)),
      OP("adaptive_max_pool2d", adaptive_max_pool2d(in.images, 3)),
      OP("adaptive_avg_pool2d", adaptive_avg_pool2d(in.images, 1)),
      OP("interpolate", interpolate(in.images, {.scale_factor = 2})),
      OP("interpolate(bilinear)",
         interpolate(in.images, {.scale_factor = 2, .mode = InterpolateMode::Bilinear})),
      OP("layer_norm", layer_norm(in.x, {in.columns}, in.bias, in.bias)),
      OP("rms_norm", rms_norm(in.x, {in.columns}, in.bias)),
      OP("group_norm", group_norm(in.images, 4, in.channel_scale, in.channel_shift)),
      OP("BatchNorm1d", (*in.batch_norm1d)(in.x)),
      OP("BatchNorm2d", (*in.batch_norm2d)(in.images)),
      OP("cross_entropy", cross_entropy(in.x, in.labels)),
      OP("nll_loss", nll_loss(in.x, in.labels)),
      OP("cross_entropy(soft)", cross_entropy(in.x, in.probabilities)),
      OP("bce_with_logits", binary_cross_entropy_with_logits(in.x, in.probabilities)),
      OP("mse_loss", mse_loss(in.x, in.probabilities)),
      OP("l1_loss", l1_loss(in.x, in.probabilities)),
      OP("dropout", dropout(in.x, 0.1)),
      OP("multinomial", in.positive.multinomial(1)),
      OP("rand", rand({in.rows, in.columns})),
      OP("randn", randn({in.rows, in.columns})),
      OP("randint", randint(0, 100, {in.rows, in.columns})),
      OP("randperm", randperm(in.rows * in.columns)),
      OP("zeros", zeros({in.rows, in.columns})),
      OP("arange", arange(in.rows * in.columns)),
      OP("eye", eye(in.rows)),
  };
  return ops;
}

}  // namespace bench
