#pragma once

#include <initializer_list>

#include <lockstep/nn/module.hpp>

namespace lockstep {

namespace nn {
class Sequential;
}

namespace detail {
/// Runs the layers from `first` up to `end`.
Tensor run_layers(const nn::Sequential& layers, std::size_t first, std::size_t end,
                  const Tensor& input);

/// Carries a layer of any type through an initializer list, whose elements are const.
struct ListedLayer {
  template <std::derived_from<nn::Layer> Layer>
  ListedLayer(Layer layer) : owned(std::make_unique<Layer>(std::move(layer))) {}

  mutable std::unique_ptr<nn::Layer> owned;
};
}  // namespace detail

namespace nn {

/// Runs layers one after another. They are named "0", "1", and so on.
class Sequential : public Layer {
 public:
  Sequential() = default;
  /// `Sequential{Linear(4, 8), ReLU(), Linear(8, 2)}`. It takes braces because C++ makes those
  /// layers, and so draws their weights, from left to right; in parentheses it need not.
  Sequential(std::initializer_list<detail::ListedLayer> layers);

  /// Returns the layer in its new home.
  template <std::derived_from<Layer> NewLayer>
  NewLayer& append(NewLayer layer) {
    return static_cast<NewLayer&>(take(std::move(layer)));
  }

  std::size_t size() const { return layers_.size(); }
  Layer& operator[](std::size_t index) const;

  Tensor forward(const Tensor& input) override;

 private:
  Layer& take(const detail::ListedLayer& layer);

  std::vector<Layer*> layers_;
};

}  // namespace nn
}  // namespace lockstep
