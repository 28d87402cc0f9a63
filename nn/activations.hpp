#pragma once

#include <lockstep/nn/module.hpp>

namespace lockstep::nn {

class ReLU : public Layer {
 public:
  Tensor forward(const Tensor& input) override { return input.relu(); }
};

}  // namespace lockstep::nn
