#pragma once

#include <functional>
#include <memory>
#include <vector>

#include <lockstep/distributed/data_parallel.hpp>
#include <lockstep/distributed/device_mesh.hpp>
#include <lockstep/nn/sequential.hpp>

namespace lockstep::dist {

/// The mean over a micro-batch's items.
using LossFunction = std::function<Tensor(const Tensor& outputs, const Tensor& targets)>;

struct PipelineOptions {
  /// Where each stage begins. By default, they get equally many of the layers that have parameters.
  std::vector<std::size_t> first_layers = {};
};

struct PipelineStepOptions {
  /// Of each step's time, (stages - 1) / (micro_batches + stages - 1) is idle.
  std::int64_t micro_batches = 1;
  /// How many items the loss of these targets is a mean over. By default, the rows.
  std::function<double(const Tensor& targets)> count = {};
};

/// A Sequential whose layers are dealt out to the ranks of `mesh.pipeline()`, a run of them to
/// each.
///
/// Every rank lists every parameter, under the Sequential's names, but those of the other stages
/// have no elements. So optimizers, clipping and checkpoints need to know nothing of stages.
class Pipeline : public nn::Layer {
 public:
  /// Without layers, for `append`.
  explicit Pipeline(const DeviceMesh& mesh) : Pipeline(nn::Sequential(), mesh) {}
  Pipeline(nn::Sequential layers, const DeviceMesh& mesh, const PipelineOptions& options = {});

  /// For a model that no rank could hold: the other stages drop the layer's values at once. Every
  /// rank makes every layer, so that all draw the weights that one rank would.
  template <std::derived_from<nn::Layer> NewLayer>
  NewLayer& append(NewLayer layer, int stage) {
    require_next_stage(stage);
    NewLayer& added = layers_->append(std::move(layer));
    give_to_stage(added, stage);
    return added;
  }

  /// Of all stages.
  std::size_t size() const { return layers_->size(); }
  nn::Layer& operator[](std::size_t index) const { return (*layers_)[index]; }

  /// Collective. For evaluation, under a NoGradGuard. Every stage gets the output.
  Tensor forward(const Tensor& input) override;

  /// Collective. A step's forward and backward, on this replica's batch, which every stage is
  /// given. `model` wraps this pipeline, over `mesh.data()`, and gets the gradients as from its own
  /// `backward(loss, count)`. Returns that loss, in float64, on every stage.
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
  /// Collective. Throws unless all stages have the same batch, and deal the layers out alike.
  void require_agreement(std::int64_t rows, std::int64_t micro_batches) const;
  void require_next_stage(int stage) const;
  void give_to_stage(nn::Layer& layer, int stage);
  Tensor run_own_layers(const Tensor& input) const;

  DeviceMesh mesh_;
  nn::Sequential* layers_;
  std::vector<int> stages_;  ///< Of each layer.
};

}  // namespace lockstep::dist
