// The convolutions and their layers, on one rank.

#include <lockstep/autograd/graph.hpp>

#include "support/op_table.hpp"
#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

const OpTable kConvolutions{
    {"conv1d", [](In x) { return conv1d(x[0], x[1], x[2]); }},
    {"conv1d_options", [](In x) { return conv1d(x[0], x[1], {}, {2, 3, 2, 2}); }},
    {"conv1d_unbatched", [](In x) { return conv1d(x[0], x[1], x[2]); }},
    {"conv2d", [](In x) { return conv2d(x[0], x[1], x[2], {.padding = 1}); }},
    {"conv2d_options", [](In x) { return conv2d(x[0], x[1], x[2], {{2, 1}, {0, 2}, {1, 2}}); }},
    {"conv2d_pointwise", [](In x) { return conv2d(x[0], x[1], {}, {.stride = 2}); }},
    {"conv2d_depthwise", [](In x) { return conv2d(x[0], x[1], x[2], {.groups = 2}); }},
    {"conv2d_unbatched", [](In x) { return conv2d(x[0], x[1], x[2]); }},
    {"conv_transpose2d", [](In x) { return conv_transpose2d(x[0], x[1], x[2]); }},
    {"conv_transpose2d_options",
     [](In x) { return conv_transpose2d(x[0], x[1], x[2], {{2, 3}, {1, 0}, {1, 2}, 2}); }},
    {"conv_transpose2d_dilated",
     [](In x) { return conv_transpose2d(x[0], x[1], {}, {.output_padding = 1, .dilation = 2}); }}};

Tensor convolution_operand(const Shape& shape, DType dtype = DType::Float32) {
  return randn(shape).to(device(), dtype).requires_grad_();
}

}  // namespace

TEST_CASE("convolutions give PyTorch's values and gradients") {
  check_op_table("convolution", kConvolutions);
}

TEST_CASE("convolutional layers have PyTorch's keys, initial values and outputs") {
  const StateDict all = reference("convolution_layers");
  manual_seed(3);
  const Device on = device();
  nn::Conv1d sequences(4, 2, 3, {2, 1, 2, 2, true, on});
  nn::Conv2d images(2, 4, {3, 2}, {{2, 1}, {1, 0}, {1, 2}, 2, true, on});
  nn::Conv2d no_bias(1, 2, 2, {.bias = false, .device = on});
  nn::ConvTranspose2d transposed(2, 6, {2, 3}, {3, 1, {2, 0}, 2, true, 2, on});
  const auto check = [&](const std::string& name, nn::Layer& layer) {
    INFO(name);
    CHECK(gap(layer.state_dict(), section(all, name + "/state/")) == 0);
    CHECK(gap(layer(here(all.at(name + "/input"))), all.at(name + "/output")) <= 1e-6);
  };
  check("conv1d", sequences);
  check("conv2d", images);
  check("no_bias", no_bias);
  check("transposed", transposed);
}

TEST_CASE("convolutional layers draw nothing under SkipInit") {
  manual_seed(1);
  const Tensor expected = rand({2});
  manual_seed(1);
  {
    const nn::SkipInit skip;
    const nn::Conv2d layer(1, 2, 3);
  }
  CHECK(gap(rand({2}), expected) == 0);
}

TEST_CASE("a batch of no rows gives a convolution zero gradients") {
  const Tensor x = convolution_operand({0, 2, 4, 5});
  const Tensor w = convolution_operand({2, 2, 3, 3});
  const Tensor b = convolution_operand({2});
  const Tensor y = conv2d(x, w, b);
  const Tensor z = conv_transpose2d(y, w, b, {.stride = 2});
  CHECK(y.shape() == Shape{0, 2, 2, 3});
  CHECK(z.shape() == Shape{0, 2, 5, 7});
  CHECK(conv1d(x.select(2, 0), w.select(2, 0), b).shape() == Shape{0, 2, 3});
  z.sum().backward();
  CHECK(x.grad().shape() == x.shape());
  CHECK(gap(w.grad(), zeros(w.shape())) == 0);
  CHECK(gap(b.grad(), zeros({2})) == 0);
}

TEST_CASE("a convolution saves only the operands that its gradients need") {
  const Tensor x = here(randn({1, 1, 3, 3}));
  const Tensor w = convolution_operand({2, 1, 2, 2});
  const Tensor y = conv2d(x, w);
  const auto& saved = detail::impl_of("test", y).node->saved;
  CHECK(std::ranges::count_if(saved, [](const auto& one) { return one.array.defined(); }) == 1);
  CHECK(saved[0].array.is_same_view(detail::array_of("test", x)));
  x.fill_(1);
  CHECK_ERROR(y.sum().backward(), "conv2d");
}

TEST_CASE(
    "under autocast a convolution reads bfloat16, and its parameters' gradients are float32") {
  manual_seed(0);
  const Inputs operands{convolution_operand({2, 2, 4, 4}), convolution_operand({2, 2, 3, 3}),
                        convolution_operand({2})};
  Inputs rounded;
  for (const Tensor& one : operands)
    rounded.push_back(one.detach().to(DType::BFloat16).to(DType::Float64).requires_grad_());
  Tensor y;
  {
    const AutocastGuard autocast;
    y = conv2d(operands[0], operands[1], operands[2]);
    CHECK(conv_transpose2d(y, operands[1], operands[2]).dtype() == DType::BFloat16);
  }
  const Tensor expected = conv2d(rounded[0], rounded[1], rounded[2]);
  CHECK(y.dtype() == DType::BFloat16);
  // The result may be rounded before the bias is added as well as after, by 2^-8 each time.
  const auto is_near = [](const Tensor& found, const Tensor& exact) {
    return gap(found, exact) <= abs(exact).max().item() / 128;
  };
  CHECK(is_near(y, expected));
  y.sum().backward();
  expected.sum().backward();
  for (std::size_t i = 0; i < operands.size(); ++i) {
    CHECK(operands[i].grad().dtype() == DType::Float32);
    CHECK(is_near(operands[i].grad(), rounded[i].grad()));
  }
}

TEST_CASE("convolutions name what is wrong with their arguments") {
  const Tensor x = here(ones({1, 2, 3, 3}));
  const Tensor w = here(ones({4, 2, 2, 2}));
  const Tensor up = here(ones({2, 1, 2, 2}));
  CHECK_ERROR(conv2d({}, w), "[conv2d]");
  CHECK_ERROR(conv2d(x[0][0], w), "[conv2d] the input has shape [3, 3]; it must be [N, C, H, W]");
  CHECK_ERROR(conv1d(x[0], w), "[conv1d] the weight has shape [4, 2, 2, 2]");
  CHECK_ERROR(conv2d(x, w.slice(0, 0, 0)), "with no size of 0");
  CHECK_ERROR(conv2d(x.slice(2, 0, 0), w, {}, {.padding = 2}), "only its batch dimension may be 0");
  CHECK_ERROR(conv2d(x.permute({0, 2, 3, 1}), w), "the input has 3 channels");
  CHECK_ERROR(conv2d(x, w, {}, {.groups = 2}), "with groups = 2 needs 4");
  CHECK_ERROR(conv2d(x, w, {}, {.groups = 3}), "groups is 3");
  CHECK_ERROR(conv2d(x, w, {}, {.groups = 0}), "groups is 0");
  CHECK_ERROR(conv2d(x, w, here(ones({2}))), "the bias has shape [2]");
  CHECK_ERROR(conv2d(x, w, {}, {.stride = {1, 0}}), "the stride is 0");
  CHECK_ERROR(conv2d(x, w, {}, {.padding = -1}), "the padding is -1");
  CHECK_ERROR(conv2d(x, w, {}, {.padding = INT64_MAX}), "the padding is 9223372036854775807");
  CHECK_ERROR(conv2d(x, w, {}, {.dilation = 0}), "the dilation is 0");
  CHECK_ERROR(conv2d(x, w, {}, {.dilation = {1, 3}}), "spans 4, but the input's width is only 3");
  CHECK_ERROR(conv2d(x.to(DType::UInt8), w), "the input is uint8 and the weight float32");
  CHECK_ERROR(conv2d(x, w, here(ones({4})).to(DType::Float64)), "the bias is float64");
  CHECK_ERROR(conv2d(x.to(DType::Int64), w.to(DType::Int64)), "one floating-point dtype");
  CHECK_ERROR(conv_transpose2d(x, w), "[conv_transpose2d] the input has 2 channels");
  CHECK_ERROR(conv_transpose2d(x, up, {}, {.output_padding = 1}), "less than the stride");
  CHECK_ERROR(conv_transpose2d(x, up, {}, {.padding = 2}), "the result's height would be 0");
  if (!device().is_cpu()) CHECK_ERROR(conv2d(x.to(Device::cpu()), w), "move one with to(device)");

  CHECK_ERROR(nn::Conv1d(1, 0, 3), "[Conv1d] the numbers of channels");
  CHECK_ERROR(nn::Conv2d(1, 1, {3, 0}), "the kernel is [3, 0]");
  CHECK_ERROR(nn::Conv2d(3, 4, 3, {.groups = 2}), "[Conv2d] groups is 2");
  CHECK_ERROR(nn::ConvTranspose2d(1, 1, 1, {.dtype = DType::Int64}), "floating-point dtype");
}
