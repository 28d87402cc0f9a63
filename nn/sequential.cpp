#include <typeinfo>

#include <lockstep/core/message.hpp>
#include <lockstep/nn/activations.hpp>
#include <lockstep/nn/layer_call.hpp>
#include <lockstep/nn/linear.hpp>
#include <lockstep/nn/module_list.hpp>
#include <lockstep/nn/sequential.hpp>

void lockstep::detail::refuse_position(const char* list, std::size_t index, std::size_t size) {
  fail("[{}] there is no layer {} among {}", list, index, size);
}

namespace lockstep::nn {

Sequential::Sequential(std::initializer_list<detail::ListedLayer> layers) {
  for (const detail::ListedLayer& layer : layers) take(layer);
}

Layer& Sequential::take(const detail::ListedLayer& layer) {
  Layer& added = *layer.owned;
  detail::ModuleAccess::adopt(*this, std::to_string(size()), std::move(layer.owned), layer.bytes);
  layers_.push_back(&added);
  return added;
}

Layer& Sequential::operator[](std::size_t index) const {
  if (index >= size()) detail::refuse_position("Sequential", index, size());
  return *layers_[index];
}

Tensor Sequential::forward(const Tensor& input) {
  return detail::run_layers(*this, 0, size(), input);
}

}  // namespace lockstep::nn

namespace lockstep::detail {

Tensor run_layers(const nn::Sequential& layers, std::size_t first, std::size_t end,
                  const Tensor& input) {
  Tensor output = input;
  for (std::size_t i = first; i < end; ++i) {
    nn::Layer& layer = layers[i];
    const nn::Layer* next = i + 1 < end ? &layers[i + 1] : nullptr;
    // Fuse only these exact types, because a derived layer may override `forward`.
    if (next != nullptr && typeid(layer) == typeid(nn::Linear) &&
        typeid(*next) == typeid(nn::ReLU)) {
      const auto& affine = static_cast<const nn::Linear&>(layer);
      output = call_layer(layer, [&] { return linear_relu(output, affine.weight, affine.bias); });
      ++i;
    } else {
      output = call_layer(layer, [&] { return layer.forward(output); });
    }
  }
  return output;
}

}  // namespace lockstep::detail
