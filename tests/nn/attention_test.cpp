// nn::MultiheadAttention, against PyTorch's.

#include "support/support.hpp"

using namespace lockstep;
using test::gap;
using test::here;

namespace {

void check_multihead(const std::string& name, nn::MultiheadAttentionOptions options) {
  INFO(name);
  const StateDict expected = test::section(test::reference("multihead_attention"), name + "/");
  options.device = test::device();
  manual_seed(2);
  nn::MultiheadAttention layer(4, 2, options);
  CHECK(gap(layer.state_dict(), test::section(expected, "initial/")) == 0);

  layer.to(DType::Float64);
  layer.load_state_dict(test::section(expected, "state/"));
  std::vector<Tensor> x;
  for (const char* input : {"input0", "input1", "input2"})
    x.push_back(expected.contains(input) ? here(expected.at(input)) : x.back());
  const nn::AttentionMasks masks{here(expected.at("key_padding_mask")),
                                 here(expected.at("attn_mask"))};
  const Tensor output = layer(x[0], x[1], x[2], masks);
  CHECK(gap(output, expected.at("output")) <= 1e-12);
  CHECK(gap(layer.attention_weights(x[0], x[1], masks).mean(-3), expected.at("weights")) <= 1e-13);
  output.square().sum().backward();
  for (const auto& [key, parameter] : layer.named_parameters())
    CHECK(gap(parameter.grad(), expected.at("grad/" + key)) <= 1e-10);
}

}  // namespace

TEST_CASE("MultiheadAttention has PyTorch's initial weights, keys, results and gradients") {
  check_multihead("self", {});
  check_multihead("cross", {.bias = false, .batch_first = true});
  check_multihead("unbatched", {.kdim = 3, .vdim = 5});
}

TEST_CASE("MultiheadAttention's is_causal needs no mask, and its dropout is for training only") {
  manual_seed(0);
  nn::MultiheadAttention layer(4, 2, {.dropout = 0.5, .device = test::device()});
  const Tensor x = here(randn({3, 2, 4}));
  const Tensor dropped = layer(x);
  layer.eval();
  CHECK(gap(layer(x), dropped) > 0.01);
  CHECK(gap(layer(x), layer(x, x.clone(), x.clone())) <= 1e-6);

  const nn::AttentionMasks later{.attn_mask = here(ones({3, 3})).triu(1) > 0};
  CHECK(gap(layer(x, x, x, {.is_causal = true}), layer(x, x, x, later)) <= 1e-6);
  CHECK(gap(layer.attention_weights(x, x, {.is_causal = true}),
            layer.attention_weights(x, x, later)) == 0);
}

TEST_CASE("MultiheadAttention takes a batch of no rows") {
  nn::MultiheadAttention layer(4, 2, {.dropout = 0.5, .device = test::device()});
  const Tensor x = here(zeros({3, 0, 4}));
  const Tensor y = layer(x, x, x, {.key_padding_mask = here(zeros({0, 3})) > 0});
  CHECK(y.shape() == x.shape());
  y.sum().backward();
  CHECK(gap(layer.in_proj_weight.grad(), zeros({12, 4})) == 0);
}

TEST_CASE("MultiheadAttention rejects bad input") {
  CHECK_ERROR(nn::MultiheadAttention(5, 2), "[MultiheadAttention] embed_dim is 5 and num_heads 2");
  CHECK_ERROR(nn::MultiheadAttention(4, 2, {.dropout = 2}), "dropout is 2");
  CHECK_ERROR(nn::MultiheadAttention(4, 2, {.kdim = 0}), "kdim is 0");
  nn::MultiheadAttention layer(4, 2, {.device = test::device()});
  const Tensor x = here(ones({3, 2, 4}));
  CHECK_ERROR(layer(here(ones({3, 2, 5}))), "[queries, batch, 4]");
  CHECK_ERROR(layer(x, here(ones({3, 1, 4})), x), "with the same batch");
  CHECK_ERROR(layer(x, x, here(ones({2, 2, 4}))), "the key needs [3, 2, 4]");
  CHECK_ERROR(layer(x, x, x, {.key_padding_mask = here(ones({3, 2}))}), "it must be [2, 3]");
  CHECK_ERROR(layer(x, x, x, {.attn_mask = here(ones({2, 3, 3}))}), "[3, 3] or [4, 3, 3]");
  CHECK_ERROR(layer(x, x, x, {.attn_mask = here(arange(3))}), "bool or floating-point");
}
