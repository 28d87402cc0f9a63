// Pooling, padding and interpolation.

#include <cmath>
#include <functional>

#include "support/op_table.hpp"
#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

using ImageOp = std::function<Tensor(const Tensor&)>;
constexpr InterpolateMode kBilinear = InterpolateMode::Bilinear;

/// Returns one op for each pair of kernels, and for each way of padding.
std::vector<ImageOp> image_ops() {
  return {[](const Tensor& x) { return max_pool2d(x, 3, {.stride = 2, .padding = 1}); },
          [](const Tensor& x) { return avg_pool2d(x, 2, {.stride = 1}); },
          [](const Tensor& x) { return adaptive_max_pool2d(x, 2); },
          [](const Tensor& x) { return adaptive_avg_pool2d(x, 2); },
          [](const Tensor& x) { return interpolate(x, {.scale_factor = 2}); },
          [](const Tensor& x) { return interpolate(x, {.size = {5, 2}, .mode = kBilinear}); },
          [](const Tensor& x) { return x.pad({1, -1, 0, 2}, {.value = 3}); },
          [](const Tensor& x) { return x.pad({2, 1, 0, 1}, {.mode = PadMode::Reflect}); }};
}

Tensor in_pixel_order(const Tensor& images) {
  return images.permute({0, 2, 3, 1}).contiguous().permute({0, 3, 1, 2});
}

/// Returns the op's result and the gradient of its input, for a fixed gradient of the result.
StateDict result_and_gradient(const ImageOp& op, const Tensor& input) {
  const Tensor x = input.detach().requires_grad_();
  const Tensor y = op(x);
  y.backward(here(arange(y.numel()).to(y.dtype()).view(y.shape())));
  StateDict both;
  both.insert("result", y.detach());
  both.insert("gradient", x.grad());
  return both;
}

}  // namespace

TEST_CASE("pooling, padding and interpolation agree with PyTorch") {
  const OpTable table{
      {"max", [](In x) { return max_pool2d(x[0], 2); }},
      {"max_overlapping", [](In x) { return max_pool2d(x[0], 3, {.stride = 2, .padding = 1}); }},
      {"max_dilated", [](In x) { return max_pool2d(x[0], {2, 3}, {{1, 2}, 1, 2, true}); }},
      {"max_unbatched", [](In x) { return max_pool2d(x[0], 2, {3, 1, 1, true}); }},
      {"avg", [](In x) { return avg_pool2d(x[0], 2); }},
      {"avg_ceil", [](In x) { return avg_pool2d(x[0], 3, {2, 1, true}); }},
      {"avg_without_padding", [](In x) { return avg_pool2d(x[0], {3, 2}, {1, 1, false, false}); }},
      {"adaptive_avg", [](In x) { return adaptive_avg_pool2d(x[0], {3, 7}); }},
      {"adaptive_avg_global", [](In x) { return adaptive_avg_pool2d(x[0], 1); }},
      {"adaptive_max", [](In x) { return adaptive_max_pool2d(x[0], {5, 3}); }},
      {"pad_constant", [](In x) { return x[0].pad({2, -1, 0, 1}, {.value = 1.5}); }},
      {"pad_reflect", [](In x) { return x[0].pad({3, -2, 1, 2}, {PadMode::Reflect}); }},
      {"pad_replicate", [](In x) { return x[0].pad({2, 1, -1, 2}, {PadMode::Replicate}); }},
      {"pad_circular", [](In x) { return x[0].pad({2, -1, 1, 3}, {PadMode::Circular}); }},
      {"nearest", [](In x) { return interpolate(x[0], {.scale_factor = 2}); }},
      {"nearest_size", [](In x) { return interpolate(x[0], {.size = {7, 3}}); }},
      {"bilinear", [](In x) { return interpolate(x[0], {.size = {7, 3}, .mode = kBilinear}); }},
      {"bilinear_much_larger",
       [](In x) { return interpolate(x[0], {.size = {2, 21}, .mode = kBilinear}); }},
      {"bilinear_factor",
       [](In x) { return interpolate(x[0], {.scale_factor = {0.6, 1.7}, .mode = kBilinear}); }},
      {"bilinear_corners", [](In x) {
         return interpolate(x[0], {.size = {3, 8}, .mode = kBilinear, .align_corners = true});
       }}};
  check_op_table("pooling", table);
}

TEST_CASE("channels-last images give the same bits as row-major ones") {
  // The CPU handles 1, 4 or 16 channels at a time.
  for (const std::int64_t channels : {3, 6, 19}) {
    for (const DType dtype : {DType::BFloat16, DType::Float32, DType::Float64}) {
      const Tensor x = here(randn({2, channels, 3, 4})).to(dtype);
      for (const ImageOp& op : image_ops())
        CHECK(gap(result_and_gradient(op, in_pixel_order(x)), result_and_gradient(op, x)) == 0);
    }
  }
}

TEST_CASE("pooled, padded and resized images keep their order in memory") {
  const Tensor x = here(randn({2, 3, 3, 4}));
  const Tensor pooled = max_pool2d(in_pixel_order(x), 1);
  for (const ImageOp& op : image_ops()) {
    CHECK(op(x).is_contiguous());
    CHECK(op(pooled).permute({0, 2, 3, 1}).is_contiguous());
  }
  CHECK(cat({pooled, pooled}, 1).permute({0, 2, 3, 1}).is_contiguous());
}

TEST_CASE("a channels-last result can be flattened, reshaped, joined and averaged") {
  const Tensor x = here(randn({2, 3, 4, 6})).to(DType::Float64);
  for (const ImageOp& next :
       std::vector<ImageOp>{[](const Tensor& y) { return y.flatten(1); },
                            [](const Tensor& y) { return y.reshape({6, -1}); },
                            [](const Tensor& y) { return cat({y, y * 2}, 1); },
                            [](const Tensor& y) { return y.mean({2, 3}); }}) {
    const ImageOp both = [&](const Tensor& images) { return next(max_pool2d(images, 2)); };
    CHECK(gap(result_and_gradient(both, in_pixel_order(x)), result_and_gradient(both, x)) <= 1e-14);
  }
}

TEST_CASE("max pooling gives the gradient to the first of equal elements, or to the last NaN") {
  const double inf = INFINITY;
  const Tensor x = variable({1, 5, 5, 5, NAN, 9, NAN, 9, -inf, -inf, -inf, -inf}, {3, 2, 2});
  const Tensor y = max_pool2d(x, 2);
  CHECK(gap(y, Numbers{5, NAN, -inf}, {.non_finite = true}) == 0);
  y.backward(here(tensor({1.0, 2.0, 3.0})).view({3, 1, 1}));
  CHECK(values(x.grad()) == Numbers{0, 1, 0, 0, 0, 0, 2, 0, 3, 0, 0, 0});
}

TEST_CASE("max pooling finds the last position of a window, however large") {
  for (const std::int64_t side : {16, 17}) {
    const Tensor x = here(arange(side * side).to(DType::Float32)).requires_grad_();
    max_pool2d(x.view({1, side, side}), side).sum().backward();
    CHECK(gap(x.grad(), (x == side * side - 1).to(DType::Float32)) == 0);
  }
}

TEST_CASE("max pooling saves neither its input nor its result") {
  const Tensor x = variable({1, 4, 3, 2}, {1, 2, 2});
  const Tensor input = x.clone();
  Tensor y = max_pool2d(input, 2);
  input.fill_(0);
  y *= 3;
  y.sum().backward();
  CHECK(values(x.grad()) == Numbers{0, 3, 0, 0});
}

TEST_CASE("a batch of no images can be pooled, padded and resized") {
  for (const ImageOp& op : image_ops()) {
    Shape expected = op(here(zeros({1, 3, 3, 4}))).shape();
    expected[0] = 0;
    for (const Tensor& x :
         {here(zeros({0, 3, 3, 4})), here(zeros({0, 3, 4, 3})).permute({0, 3, 1, 2})}) {
      const StateDict both = result_and_gradient(op, x);
      CHECK(both.at("result").shape() == expected);
      CHECK(both.at("gradient").shape() == x.shape());
    }
  }
}

TEST_CASE("pad takes any dtype, and always copies") {
  const Tensor tokens = here(tensor({1, 2, 3}));
  const std::int64_t large = (std::int64_t{1} << 60) + 1;
  CHECK(tokens.pad({-1, 1}, {.value = large}).to_vector<std::int64_t>() ==
        std::vector<std::int64_t>{2, 3, large});
  CHECK(values((tokens > 1).pad({1, 0}, {.value = true})) == Numbers{1, 0, 1, 1});
  CHECK(values(tokens.pad({2, 2}, {PadMode::Reflect})) == Numbers{3, 2, 1, 2, 3, 2, 1});
  CHECK(values(tokens.slice(0, 0, 0).pad({1, 1}, {.value = 7})) == Numbers{7, 7});
  tokens.pad({0, 0}, {PadMode::Circular}).fill_(0);
  CHECK(values(tokens) == Numbers{1, 2, 3});
}

TEST_CASE("the pooling, padding and resizing layers call their functions") {
  const Tensor x = here(randn({1, 2, 4, 5}));
  const auto check = [&](auto layer, const Tensor& expected) {
    CHECK(gap(layer(x), expected) == 0);
    CHECK(layer.state_dict().size() == 0);
  };
  check(nn::MaxPool2d(3, {.stride = 2, .padding = 1}), max_pool2d(x, 3, {2, 1}));
  check(nn::AvgPool2d({2, 3}, {.ceil_mode = true}), avg_pool2d(x, {2, 3}, {.ceil_mode = true}));
  check(nn::AdaptiveMaxPool2d({2, 3}), adaptive_max_pool2d(x, {2, 3}));
  check(nn::AdaptiveAvgPool2d({1, 1}), adaptive_avg_pool2d(x, 1));
  check(nn::Upsample({.scale_factor = 2}), interpolate(x, {.size = {8, 10}}));
  check(nn::Pad({1, 2}, {.mode = PadMode::Circular}), x.pad({1, 2}, {PadMode::Circular}));
}

TEST_CASE("pooling, padding and interpolation name what is wrong with their arguments") {
  const Tensor x = here(zeros({1, 2, 4, 5}));
  CHECK_ERROR(max_pool2d(x[0][0], 2), "[max_pool2d] the input has shape [4, 5]");
  CHECK_ERROR(max_pool2d(x.to(DType::Int64), 2), "the input is int64");
  CHECK_ERROR(max_pool2d(x, 0), "the kernel size is 0");
  CHECK_ERROR(max_pool2d(x, 2, {.stride = -1}), "the stride is -1");
  CHECK_ERROR(max_pool2d(x, 2, {.dilation = 0}), "the dilation is 0");
  CHECK_ERROR(max_pool2d(x, 2, {.dilation = {1, 5}}), "spans 6 pixels, but the input's width is");
  CHECK_ERROR(max_pool2d(x, 100000, {.padding = 50000}), "spans 100000 by 100000 pixels");
  CHECK_ERROR(avg_pool2d(x, 3, {.padding = 2}), "[avg_pool2d] the padding is 2");
  CHECK_ERROR(avg_pool2d(x, 5), "the input's height is only 4");
  CHECK_ERROR(adaptive_avg_pool2d(x, {1, 0}), "[adaptive_avg_pool2d] the output size is 0");
  CHECK_ERROR(adaptive_max_pool2d(x.slice(2, 0, 0), 1), "have no pixels");

  CHECK_ERROR(interpolate(x[0], {.size = 2}), "it must be [N, C, H, W], so use unsqueeze(0)");
  CHECK_ERROR(interpolate(x, {}), "[interpolate] set exactly one of size and scale_factor");
  CHECK_ERROR(interpolate(x, {.size = 2, .scale_factor = 2}), "exactly one");
  CHECK_ERROR(interpolate(x, {.size = {2, -1}}), "the size is -1");
  CHECK_ERROR(interpolate(x, {.scale_factor = 0.125}), "turns 4 pixels into 0.5");
  CHECK_ERROR(interpolate(x, {.scale_factor = NAN}), "not a valid size");
  CHECK_ERROR(interpolate(x, {.size = 2, .align_corners = true}), "needs InterpolateMode::Bilin");

  CHECK_ERROR(x.pad({1}), "[pad] there are 1 amounts");
  CHECK_ERROR(x[0][0][0].pad({1, 1, 1, 1}), "there are 4 amounts for shape [5]");
  CHECK_ERROR(x.pad({-3, -3}), "cuts off more than there is");
  CHECK_ERROR(x.pad({5, 0}, {PadMode::Reflect}), "a reflection must be below the size");
  CHECK_ERROR(x.pad({0, 6}, {PadMode::Circular}), "only once");
  CHECK_ERROR(x.slice(3, 0, 0).pad({1, 0}, {PadMode::Replicate}), "no edge");
  CHECK_ERROR(x.pad({1, 1}, {PadMode::Reflect, 2}), "only PadMode::Constant takes one");
  CHECK_ERROR(x.to(DType::UInt8).pad({1, 1}, {.value = 300}), "[pad]");
}
