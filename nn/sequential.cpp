#include <lockstep/core/message.hpp>
#include <lockstep/nn/sequential.hpp>

namespace lockstep::nn {

Sequential::Sequential(std::initializer_list<detail::ListedLayer> layers) {
  for (const detail::ListedLayer& layer : layers) take(layer);
}

Layer& Sequential::take(const detail::ListedLayer& layer) {
  Layer& added = *layer.owned;
  detail::ModuleAccess::adopt(*this, std::to_string(size()), std::move(layer.owned));
  layers_.push_back(&added);
  return added;
}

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
