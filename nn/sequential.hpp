#pragma once

#include <lockstep/nn/module.hpp>

namespace lockstep::nn {

/// Runs layers one after another. They are named "0", "1", and so on.
class Sequential : public Layer {
 public:
  template <std::derived_from<Layer>... Layers>
  explicit Sequential(Layers... layers) {
    (append(std::move(layers)), ...);
  }

  /// Returns the layer in its new home.
  template <std::derived_from<Layer> NewLayer>
  NewLayer& append(NewLayer layer) {
    NewLayer& added = add_module(std::to_string(layers_.size()), std::move(layer));
    layers_.push_back(&added);
    return added;
  }

  std::size_t size() const { return layers_.size(); }
  Layer& operator[](std::size_t index) const;

  Tensor forward(const Tensor& input) override;

 private:
  std::vector<Layer*> layers_;
};

}  // namespace lockstep::nn
