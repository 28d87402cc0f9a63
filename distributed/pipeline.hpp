#pragma once

/// \file
/// Pipeline parallelism, in which each rank runs some of a model's layers.

#include <functional>
#include <memory>
#include <vector>

#include <lockstep/distributed/data_parallel.hpp>
#include <lockstep/distributed/device_mesh.hpp>
#include <lockstep/nn/sequential.hpp>

namespace lockstep::dist {

/// A function that returns the mean loss over the items of one micro-batch.
using LossFunction = std::function<Tensor(const Tensor& outputs, const Tensor& targets)>;

/// Options for the constructor of `Pipeline`.
struct PipelineOptions {
  /// The index of each stage's first layer, in order and starting with 0. If it is empty, the
  /// layers that have parameters are divided evenly among the stages.
  std::vector<std::size_t> first_layers = {};
};

/// Options for `Pipeline::forward_backward`.
struct PipelineStepOptions {
  /// The number of micro-batches that the batch is split into, at least 1. More of them keep the
  /// stages busier: a stage is idle for (stages - 1) / (micro_batches + stages - 1) of each step.
  std::int64_t micro_batches = 1;
  /// Returns the number of items that the loss averages over for these targets, such as the tokens
  /// that are not padding. If it is empty, the number of rows is used.
  std::function<double(const Tensor& targets)> count = {};
  /// If true, a stage receives its next input while it computes. That changes no result. The stage
  /// then holds the activations of two micro-batches for each later stage, instead of one.
  bool overlap = true;
};

/// A chain of layers that is divided into consecutive stages, one for each rank of
/// `mesh.pipeline()`.
///
/// Every rank lists every parameter, under the name that `nn::Sequential` gives it, but the
/// parameters of other stages have no elements. So optimizers, gradient clipping and checkpoints
/// work on a pipeline as on any other module.
class Pipeline : public nn::Layer {
 public:
  /// Makes a pipeline with no layers, to be filled with `append`.
  explicit Pipeline(const DeviceMesh& mesh) : Pipeline(nn::Sequential(), mesh) {}
  /// Divides `layers` among the stages. Throws if `first_layers` is invalid, if it is empty and
  /// there are fewer layers with parameters than stages, or if two stages would share a tied
  /// weight.
  Pipeline(nn::Sequential layers, const DeviceMesh& mesh, const PipelineOptions& options = {});

  /// Adds `layer` to the end of the pipeline, in `stage`, and returns a reference to it. The other
  /// stages free its values at once, so a model can be built that would not fit on one rank.
  ///
  /// Every rank must construct and append every layer, so that all draw the same random weights as
  /// a single rank would. Throws if `stage` is out of range or comes before the previous layer's,
  /// or if the layer shares a weight with another stage.
  template <std::derived_from<nn::Layer> NewLayer>
  NewLayer& append(NewLayer layer, int stage) {
    require_next_stage(stage);
    NewLayer& added = layers_->append(std::move(layer));
    give_to_stage(added, stage);
    return added;
  }

  /// Returns the number of layers in all stages together.
  std::size_t size() const { return layers_->size(); }
  /// Returns the layer at `index`, counted over all stages. Throws if `index` is out of range.
  nn::Layer& operator[](std::size_t index) const { return (*layers_)[index]; }

  /// Runs the model for evaluation, and returns the output on every stage. This is a collective,
  /// and every stage must pass the same batch. With more than one stage, it throws unless a
  /// `NoGradGuard` is active; train with `forward_backward` instead.
  Tensor forward(const Tensor& input) override;

  /// Runs the forward and backward passes of one training step, and returns this replica's mean
  /// loss as a float64 scalar on every stage. This is a collective, and every stage must pass the
  /// same batch.
  ///
  /// `model` must be the `DistributedDataParallel` that wraps this pipeline over `mesh.data()`. The
  /// gradients end up as they would after its `backward(loss, count)`. Throws if `model` wraps
  /// something else, `loss` is empty, `micro_batches` is less than 1, or the stages disagree on the
  /// batch, `micro_batches` or `overlap`.
  template <class Wrapped>
  Tensor forward_backward(DistributedDataParallel<Wrapped>& model, const Tensor& inputs,
                          const Tensor& targets, const LossFunction& loss,
                          const PipelineStepOptions& options = {}) {
    return run_step(model, model.module(), inputs, targets, loss, options);
  }

 private:
  class Step;

  Tensor run_step(detail::DataParallelBase& model, const nn::Module& wrapped, const Tensor& inputs,
                  const Tensor& targets, const LossFunction& loss,
                  const PipelineStepOptions& options);
  /// Throws unless all stages have the same batch and the same assignment of layers to stages. This
  /// is a collective.
  void require_agreement(std::int64_t rows, const PipelineStepOptions& options) const;
  void require_next_stage(int stage) const;
  void give_to_stage(nn::Layer& layer, int stage);
  Tensor run_own_layers(const Tensor& input) const;

  DeviceMesh mesh_;
  nn::Sequential* layers_;
  std::vector<int> stages_;  ///< The stage of each layer.
};

}  // namespace lockstep::dist
