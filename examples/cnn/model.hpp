#pragma once

// Two image classifiers: a small convolutional network, and ResNet-18 (He and others, 2015).

#include <cstdint>
#include <memory>

#include <lockstep/distributed/process_group.hpp>
#include <lockstep/nn/module.hpp>

namespace cnn {

enum class Architecture : std::uint8_t { Small, ResNet18 };

/// The kind and the sizes of a model.
struct Config {
  Architecture architecture;
  std::int64_t channels;  ///< Those of a picture: 1 for grey, and 3 for colour.
  std::int64_t width;     ///< Those of the first layer. Each later stage doubles them.
  std::int64_t classes;
};

/// The small network for Fashion-MNIST's pictures of 28 by 28 pixels.
inline constexpr Config kSmall{Architecture::Small, 1, 16, 10};
/// ResNet-18 for ImageNet. Its parameters have the names that timm and torchvision give them.
inline constexpr Config kResNet18{Architecture::ResNet18, 3, 64, 1000};

/// Makes a model that maps pictures, [rows, channels, height, width], to logits, [rows, classes].
/// Its last layer is named "fc". If `sharded_over` is set, the parameters of its blocks are sharded
/// over that group.
std::unique_ptr<lockstep::nn::Layer> make_model(
    const Config& config, const lockstep::dist::ProcessGroup* sharded_over = nullptr);

}  // namespace cnn
