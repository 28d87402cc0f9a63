#include "model.hpp"

#include <cmath>

#include <lockstep/lockstep.hpp>

namespace cnn {
namespace {

using namespace lockstep;
using Group = const dist::ProcessGroup*;

/// A convolution that keeps the picture's size if its stride is 1. It needs no bias, because a
/// batch norm follows it and has its own.
nn::Conv2d conv(std::int64_t in, std::int64_t out, std::int64_t kernel, std::int64_t stride = 1) {
  return nn::Conv2d(in, out, kernel, {.stride = stride, .padding = kernel / 2, .bias = false});
}

template <class Block>
void append_block(nn::Sequential& blocks, Block block, Group sharded_over) {
  if (sharded_over != nullptr) {
    blocks.append(dist::FullySharded(std::move(block), *sharded_over));
  } else {
    blocks.append(std::move(block));
  }
}

/// Three convolutions, and then two linear layers.
nn::Sequential small_blocks(const Config& config, Group sharded_over) {
  constexpr std::int64_t kGrid = 7;
  const std::int64_t w = config.width;
  nn::Sequential blocks;
  const auto add = [&](nn::Sequential block) {
    append_block(blocks, std::move(block), sharded_over);
  };
  // Pooling comes first, so that the batch norm and the ReLU have a quarter of the work.
  add({conv(config.channels, w, 3), nn::MaxPool2d(2), nn::BatchNorm2d(w), nn::ReLU()});
  add({conv(w, 2 * w, 3), nn::MaxPool2d(2), nn::BatchNorm2d(2 * w), nn::ReLU()});
  add({conv(2 * w, 4 * w, 3), nn::BatchNorm2d(4 * w), nn::ReLU()});
  add({nn::AdaptiveAvgPool2d(kGrid), nn::Flatten(), nn::Linear(4 * w * kGrid * kGrid, 8 * w),
       nn::ReLU(), nn::Dropout(0.2)});
  return blocks;
}

class SmallCnn : public nn::Layer {
 public:
  SmallCnn(const Config& config, Group sharded_over)
      : blocks_(add_module("blocks", small_blocks(config, sharded_over))),
        fc_(add_module("fc", nn::Linear(8 * config.width, config.classes))) {}

  Tensor forward(const Tensor& pictures) override { return fc_(blocks_(pictures)); }

 private:
  nn::Sequential& blocks_;
  nn::Linear& fc_;
};

/// A convolution with ResNet's initial weights, which keep the variance of the gradients the same
/// from layer to layer.
nn::Conv2d resnet_conv(std::int64_t in, std::int64_t out, std::int64_t kernel,
                       std::int64_t stride) {
  nn::Conv2d layer = conv(in, out, kernel, stride);
  nn::init::normal_(layer.weight, 0, std::sqrt(2.0 / static_cast<double>(out * kernel * kernel)));
  return layer;
}

/// Two convolutions, whose result is added to their input.
class ResidualBlock : public nn::Layer {
 public:
  ResidualBlock(std::int64_t in, std::int64_t out, std::int64_t stride)
      : conv1_(add_module("conv1", resnet_conv(in, out, 3, stride))),
        bn1_(add_module("bn1", nn::BatchNorm2d(out))),
        conv2_(add_module("conv2", resnet_conv(out, out, 3, 1))),
        bn2_(add_module("bn2", nn::BatchNorm2d(out))),
        shortcut_(add_module("downsample", make_shortcut(in, out, stride))) {}

  Tensor forward(const Tensor& x) override {
    const Tensor residual = bn2_(conv2_(relu(bn1_(conv1_(x)))));
    return relu(residual + shortcut_(x));
  }

 private:
  /// Passes the input on as it is, unless the block changes its shape.
  static nn::Sequential make_shortcut(std::int64_t in, std::int64_t out, std::int64_t stride) {
    if (in == out && stride == 1) return {};
    return {resnet_conv(in, out, 1, stride), nn::BatchNorm2d(out)};
  }

  nn::Conv2d& conv1_;
  nn::BatchNorm2d& bn1_;
  nn::Conv2d& conv2_;
  nn::BatchNorm2d& bn2_;
  nn::Sequential& shortcut_;
};

class ResNet18 : public nn::Layer {
 public:
  ResNet18(const Config& config, Group sharded_over)
      : conv1_(add_module("conv1", resnet_conv(config.channels, config.width, 7, 2))),
        bn1_(add_module("bn1", nn::BatchNorm2d(config.width))) {
    std::int64_t in = config.width;
    for (int i = 0; i < 4; ++i) {
      // Each stage after the first halves the picture's sides, and doubles the channels.
      const std::int64_t out = config.width << i;
      nn::Sequential stage;
      append_block(stage, ResidualBlock(in, out, i == 0 ? 1 : 2), sharded_over);
      append_block(stage, ResidualBlock(out, out, 1), sharded_over);
      stages_.push_back(&add_module("layer" + std::to_string(i + 1), std::move(stage)));
      in = out;
    }
    fc_ = &add_module("fc", nn::Linear(in, config.classes));
  }

  Tensor forward(const Tensor& pictures) override {
    Tensor x = max_pool2d(relu(bn1_(conv1_(pictures))), 3, {.stride = 2, .padding = 1});
    for (nn::Layer* stage : stages_) x = (*stage)(x);
    return (*fc_)(adaptive_avg_pool2d(x, 1).flatten(1));
  }

 private:
  nn::Conv2d& conv1_;
  nn::BatchNorm2d& bn1_;
  std::vector<nn::Layer*> stages_;
  nn::Linear* fc_ = nullptr;
};

}  // namespace

std::unique_ptr<nn::Layer> make_model(const Config& config, Group sharded_over) {
  if (config.architecture == Architecture::Small)
    return std::make_unique<SmallCnn>(config, sharded_over);
  return std::make_unique<ResNet18>(config, sharded_over);
}

}  // namespace cnn
