#include <algorithm>
#include <array>

#include "support/image_layouts.hpp"
#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

/// Passes `x` on, and notes whether its gradient is channels-last. A hook would see a copy.
Tensor noting_gradient_layout(const Tensor& x, bool& is_channels_last) {
  return detail::record("note", detail::array_of("note", x), {&x}, {},
                        [&is_channels_last](detail::BackwardStep& step) {
                          is_channels_last = stays_channels_last(step.grad());
                          step.give(0, step.grad());
                        });
}

}  // namespace

TEST_CASE("elementwise ops keep images channels-last, with the values of contiguous ones") {
  manual_seed(0);
  const Tensor plain = here(randn({2, 3, 4, 5}));
  const Tensor scale = here(randn({3, 1, 1}));
  const std::vector<std::function<Tensor(const Tensor&)>> ops{
      [](const Tensor& x) { return relu(x); },
      [](const Tensor& x) { return 2 - x; },
      [&](const Tensor& x) { return scale * x; },
      [&](const Tensor& x) { return plain + x; },
      [](const Tensor& x) { return x > 0; },
      [](const Tensor& x) { return leaky_relu(x); },
      [](const Tensor& x) { return x.to(DType::BFloat16); },
      [&](const Tensor& x) { return sigmoid(x.to(DType::BFloat16)) * scale; },
      [&](const Tensor& x) { return (x * 2) += plain; },
      [](const Tensor& x) {
        manual_seed(1);
        return dropout(x);
      }};
  for (const auto& op : ops) {
    INFO("op ", &op - ops.data());
    const Tensor result = op(as_if_convolved(plain));
    CHECK(stays_channels_last(result));
    CHECK(equal(result, op(plain)));
  }
  const Tensor images = as_if_convolved(plain);
  CHECK(images.clone().is_contiguous());
  for (const Dims& dims : {Dims{2, 3}, Dims{0, 2, 3}, Dims{1, 2, 3}, Dims{0, 1, 2, 3}, Dims{3}})
    CHECK(gap(images.sum(dims), plain.sum(dims)) <= 1e-6);
}

TEST_CASE("pictures that a program has permuted itself still give contiguous results") {
  const Tensor pixels = here(arange(120)).view({2, 4, 5, 3}).to(DType::UInt8);
  const Tensor pictures = pixels.permute({0, 3, 1, 2});
  const Tensor leaf = (pixels * 1.0).permute({0, 3, 1, 2}).detach().requires_grad_();
  for (const Tensor& result : {pictures * 1.0, pictures.to(DType::Float32), relu(leaf)})
    CHECK(values(result.view({2, -1})[0].slice(0, 0, 3)) == Numbers{0, 3, 6});
}

TEST_CASE("dropout's mask for a rank's channels-last images is that of contiguous ones") {
  const data::DataLoader loader(data::TensorDataset(ones({6, 3, 4, 5})),
                                data::DistributedSampler(6, 2, 1),
                                {.global_batch_size = 6, .device = device()});
  for (const auto& [x] : loader.epoch(0)) {
    manual_seed(1);
    const Tensor expected = dropout(x);
    manual_seed(1);
    CHECK(equal(dropout(as_if_convolved(x)), expected));
  }
}

TEST_CASE("a residual block stays channels-last in backward, and its leaves get plain gradients") {
  for (const bool in_place : {false, true}) {
    const auto run = [&](bool channels_last) {
      manual_seed(0);
      const Tensor x = here(randn({2, 4, 3, 3})).requires_grad_();
      nn::BatchNorm2d batch(4, {.device = device()});
      nn::GroupNorm group(2, 4, {.device = device()});
      bool input_gradient = false;
      bool inner_gradient = false;
      const Tensor input =
          noting_gradient_layout(channels_last ? as_if_convolved(x) : x, input_gradient);
      const Tensor inner = noting_gradient_layout(dropout(relu(batch(input))), inner_gradient);
      const Tensor branch = group(inner);
      const Tensor output = relu(in_place ? branch += input : branch + input);
      square(output.mean({2, 3})).sum().backward();
      CHECK(stays_channels_last(output) == channels_last);
      CHECK(input_gradient == channels_last);
      CHECK(inner_gradient == channels_last);
      return cat({x.grad().view({-1}), batch.weight.grad(), group.bias.grad()});
    };
    CHECK(gap(run(true), run(false)) <= 1e-5);
  }
}

TEST_CASE("images and their gradients stay channels-last from one convolution to the next") {
  for (const bool narrow : {false, true}) {
    nn::Sequential net{nn::Conv2d(2, 4, 3, {.padding = 1}),
                       nn::BatchNorm2d(4),
                       nn::ReLU(),
                       nn::MaxPool2d(2),
                       nn::Conv2d(4, 4, 1),
                       nn::BatchNorm2d(4),
                       nn::ReLU()};
    net.to(device());
    const AutocastGuard autocast(narrow);
    std::array<bool, 7> gradients{};
    Tensor h = here(randn({2, 2, 4, 4}));
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      h = noting_gradient_layout(net[i](h), gradients[i]);
      CHECK(stays_channels_last(h));
      CHECK(h.dtype() == (narrow ? DType::BFloat16 : DType::Float32));
    }
    adaptive_avg_pool2d(h, 1).flatten(1).sum().backward();
    CHECK(std::ranges::count(gradients, true) == 7);
  }
}
