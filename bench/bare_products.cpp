// Times only the matrix products and convolutions of a model's training step, on one set of random
// operands for each layer. No other op runs, and nothing is allocated or recorded for backward.
// Attention's two products are left out, which makes the bound a little stricter.
//
//     bare-products-bench MODEL SIZES...     with the same words as for model-bench

#include <functional>

#include <lockstep/autograd/record.hpp>
#include <lockstep/core/kernels/channels_last.hpp>
#include <lockstep/core/kernels/convolve.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/lockstep.hpp>

#include "timing.hpp"

using namespace lockstep;
using namespace lockstep::detail;

namespace {

Array random_array(const Shape& shape) { return array_of("bench", rand(shape)); }

/// A list of layers. Each has a forward pass, and a pass for each of its two gradients.
class Layers {
 public:
  explicit Layers(std::int64_t rows) : rows_(rows) {}

  void linear(std::int64_t in, std::int64_t out) {
    const Array x = random_array({rows_, in}), w = random_array({out, in});
    const Array dy = random_array({rows_, out});
    product(x, w.transpose(0, 1));
    product(dy, w);
    product(dy.transpose(0, 1), x);
  }

  /// Adds a convolution of square images, and returns the side of its result.
  std::int64_t conv(std::int64_t side, std::int64_t in, std::int64_t out, std::int64_t kernel,
                    std::int64_t stride = 1) {
    const std::int64_t new_side = (side + stride - 1) / stride;
    const ConvolutionJob job{
        .stride = stride,
        .padding = kernel / 2,
        .input = to_channels_last(random_array({rows_, in, side, side})),
        .weight = random_array({out, in, kernel, kernel}),
        .output = to_channels_last(random_array({rows_, out, new_side, new_side}))};
    const auto add = [&](ConvolutionJob::Pass pass, Array ConvolutionJob::* result) {
      ConvolutionJob own = job;
      own.pass = pass;
      own.*result = pass == ConvolutionJob::Pass::WeightGradient
                        ? Array::empty_like(job.weight)
                        : empty_channels_last((job.*result).shape(), DType::Float32, Device());
      passes_.emplace_back([own] { kernels::convolve(own); });
    };
    // The first layer's input is the batch, which needs no gradient.
    if (!passes_.empty()) add(ConvolutionJob::Pass::InputGradient, &ConvolutionJob::input);
    add(ConvolutionJob::Pass::Forward, &ConvolutionJob::output);
    add(ConvolutionJob::Pass::WeightGradient, &ConvolutionJob::weight);
    return new_side;
  }

  void run() const {
    for (const auto& pass : passes_) pass();
  }

 private:
  void product(const Array& a, const Array& b) {
    const Array out = Array::empty({a.size(0), b.size(1)}, DType::Float32, Device());
    passes_.emplace_back([=] { kernels::matmul(a, b, {}, out); });
  }

  std::int64_t rows_;
  std::vector<std::function<void()>> passes_;
};

Layers small_cnn(std::int64_t rows, std::int64_t side, std::int64_t width) {
  Layers layers(rows);
  layers.conv(side, 1, width, 3);
  layers.conv(side / 2, width, 2 * width, 3);
  layers.conv(side / 4, 2 * width, 4 * width, 3);
  layers.linear(4 * width * 7 * 7, 8 * width);
  layers.linear(8 * width, 10);
  return layers;
}

Layers resnet18(std::int64_t rows, std::int64_t side, std::int64_t width) {
  Layers layers(rows);
  side = (layers.conv(side, 3, width, 7, 2) + 1) / 2;
  for (int i = 0; i < 4; ++i) layers.conv(side, width, width, 3);
  for (int stage = 1; stage < 4; ++stage) {
    layers.conv(side, width, 2 * width, 1, 2);
    side = layers.conv(side, width, 2 * width, 3, 2);
    width *= 2;
    for (int i = 0; i < 3; ++i) layers.conv(side, width, width, 3);
  }
  layers.linear(width, 1000);
  return layers;
}

Layers gpt2(std::int64_t tokens, std::int64_t width, std::int64_t blocks, std::int64_t vocabulary) {
  Layers layers(tokens);
  for (std::int64_t i = 0; i < blocks; ++i) {
    layers.linear(width, 3 * width);
    layers.linear(width, width);
    layers.linear(width, 4 * width);
    layers.linear(4 * width, width);
  }
  layers.linear(width, vocabulary);
  return layers;
}

Layers layers_of(const std::string& name, const std::vector<std::int64_t>& n) {
  if (name == "cnn" && n.size() == 3) return small_cnn(n[0], n[1], n[2]);
  if (name == "resnet18" && n.size() == 3) return resnet18(n[0], n[1], n[2]);
  if (name == "gpt2" && n.size() == 5) return gpt2(n[0] * n[1], n[2], n[3], n[4]);
  throw std::invalid_argument("give a model and its sizes, as for model-bench");
}

}  // namespace

int main(int argc, char** argv) {
  return dist::run({.ranks = 1, .device = DeviceType::CPU}, [&](dist::ProcessGroup& /*world*/) {
    const Layers layers = layers_of(argc > 1 ? argv[1] : "", bench::numbers(argc, argv, 2));
    bench::print_seconds(
        bench::seconds_for([&] { layers.run(); }, [](bool flag) { return flag; }, bench::kBrief));
  });
}
