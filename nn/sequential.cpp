#include <lockstep/core/message.hpp>
#include <lockstep/nn/sequential.hpp>

namespace lockstep::nn {

Layer& Sequential::operator[](std::size_t index) const {
  if (index >= size()) detail::fail("[Sequential] there is no layer {} among {}", index, size());
  return *layers_[index];
}

Tensor Sequential::forward(const Tensor& input) {
  Tensor output = input;
  for (Layer* layer : layers_) output = layer->forward(output);
  return output;
}

}  // namespace lockstep::nn
