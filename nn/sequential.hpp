#pragma once

/// \file
/// `Sequential`, a chain of layers.

#include <initializer_list>

#include <lockstep/nn/module.hpp>

namespace lockstep {

namespace nn {
class Sequential;
}

namespace detail {
/// Runs the layers from `first` up to but not including `end`. A `Linear` that is followed by a
/// `ReLU` runs as one fused op.
Tensor run_layers(const nn::Sequential& layers, std::size_t first, std::size_t end,
                  const Tensor& input);

/// Owns a layer of any type inside an initializer list. The elements of such a list are const, so
/// the pointer is `mutable` to let `Sequential` move it out.
struct ListedLayer {
  template <std::derived_from<nn::Layer> Layer>
  ListedLayer(Layer layer)
      : owned(std::make_unique<Layer>(std::move(layer))), bytes(sizeof(Layer)) {}

  mutable std::unique_ptr<nn::Layer> owned;
  std::size_t bytes;
};
}  // namespace detail

namespace nn {

/// A layer that runs its child layers in order, each on the output of the one before. The children
/// are named "0", "1" and so on.
class Sequential : public Layer {
 public:
  Sequential() = default;
  /// Takes the layers in braces: `Sequential{Linear(4, 8), ReLU(), Linear(8, 2)}`. C++ evaluates a
  /// braced list from left to right, so the layers draw their random weights in the same order with
  /// every compiler. Arguments in parentheses have no such guarantee.
  Sequential(std::initializer_list<detail::ListedLayer> layers);

  /// Moves `layer` to the end of the chain, and returns a reference to it. Throws if a
  /// `dist::DistributedDataParallel` already wraps the chain.
  template <std::derived_from<Layer> NewLayer>
  NewLayer& append(NewLayer layer) {
    return static_cast<NewLayer&>(take(std::move(layer)));
  }

  /// Returns the number of layers.
  std::size_t size() const { return layers_.size(); }
  /// Returns the layer at `index`. Throws if `index` is out of range.
  Layer& operator[](std::size_t index) const;

  /// Returns the output of the last layer, or `input` itself if there are no layers.
  Tensor forward(const Tensor& input) override;

 private:
  Layer& take(const detail::ListedLayer& layer);

  std::vector<Layer*> layers_;
};

}  // namespace nn
}  // namespace lockstep
