// Assigns a pipeline's layers to its stages, and runs it for evaluation. Training is in
// pipeline_step.cpp.

#include <lockstep/core/hash.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/trace.hpp>
#include <lockstep/distributed/collectives/group_impl.hpp>
#include <lockstep/distributed/mesh/mesh_shard_spec.hpp>
#include <lockstep/distributed/model_parallel/stage_transfer.hpp>
#include <lockstep/distributed/pipeline.hpp>

namespace lockstep::dist {

using namespace detail;

namespace {

/// Returns each stage's first layer, so that all get about as many layers with parameters.
std::vector<std::size_t> even_stages(const nn::Sequential& layers, int stages) {
  std::vector<std::size_t> with_parameters;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    if (!layers[i].parameters().empty()) with_parameters.push_back(i);
  }
  if (stages > 1 && std::ssize(with_parameters) < stages)
    fail("[Pipeline] {} layers with parameters are too few for {} stages", with_parameters.size(),
         stages);
  const std::vector<std::int64_t> starts = even_starts(std::ssize(with_parameters), stages);
  std::vector<std::size_t> first_layers{0};
  for (int stage = 1; stage < stages; ++stage)
    first_layers.push_back(with_parameters[starts[stage]]);
  return first_layers;
}

}  // namespace

Pipeline::Pipeline(nn::Sequential layers, const DeviceMesh& mesh, const PipelineOptions& options)
    : mesh_(mesh) {
  std::vector<std::size_t> first_layers = options.first_layers;
  auto owned = std::make_unique<nn::Sequential>(std::move(layers));
  layers_ = owned.get();
  ModuleAccess::adopt_unnamed(*this, std::move(owned));
  if (layers_->size() == 0 && first_layers.empty()) return;

  const int stages = mesh.pipeline().size();
  if (first_layers.empty()) first_layers = even_stages(*layers_, stages);
  if (std::ssize(first_layers) != stages || first_layers[0] != 0 ||
      !std::ranges::is_sorted(first_layers) || first_layers.back() > layers_->size()) {
    fail(
        "[Pipeline] first_layers must give each of the {} stages a start among the {} layers, in "
        "order and from 0",
        stages, layers_->size());
  }
  for (std::size_t i = 0; i < layers_->size(); ++i)
    give_to_stage(
        (*layers_)[i],
        static_cast<int>(std::ranges::upper_bound(first_layers, i) - first_layers.begin()) - 1);
}

void Pipeline::require_next_stage(int stage) const {
  const int least = stages_.empty() ? 0 : stages_.back();
  if (stage < least || stage >= mesh_.pipeline().size())
    fail("[Pipeline] the next layer can go to stage {} to {}, not {}", least,
         mesh_.pipeline().size() - 1, stage);
}

void Pipeline::give_to_stage(nn::Layer& layer, int stage) {
  std::vector<NamedTensor> state = layer.named_parameters();
  std::ranges::move(layer.named_buffers(), std::back_inserter(state));
  for (const auto& [name, tensor] : state) {
    const auto earlier = MeshShardSpec::find(MeshShardSpec::Kind::Stage, tensor);
    if (!earlier) MeshShardSpec::give_to_stage(tensor, stage, mesh_);
    if (earlier && earlier->where() != stage) {
      fail("[Pipeline] {} of layer {} is tied to a layer of stage {}; keep them in one stage",
           quote(name), stages_.size(), earlier->where());
    }
  }
  stages_.push_back(stage);
}

void Pipeline::require_agreement(std::int64_t rows, const PipelineStepOptions& options) const {
  require_one_batch("Pipeline", mesh_.pipeline());
  std::uint64_t layout = 0;
  for (const int stage : stages_) layout = mix(layout, stage);
  CollectiveDesc call(
      CollectiveDesc::Kind::Step, {},
      message("a pipeline with layout {:04x}, on {} rows in {} micro-batches{}", layout & 0xffff,
              rows, options.micro_batches, options.overlap ? "" : ", no overlap"));
  call.shape = {rows, options.micro_batches, options.overlap ? 1 : 0,
                static_cast<std::int64_t>(layout >> 1)};
  GroupAccess::group(mesh_.pipeline()).exchange_payloads(call);
}

Tensor Pipeline::run_own_layers(const Tensor& input) const {
  const TraceScope traced("forward");
  const auto own = std::ranges::equal_range(stages_, mesh_.pipeline().rank());
  return run_layers(*layers_, own.begin() - stages_.begin(), own.end() - stages_.begin(), input);
}

Tensor Pipeline::forward(const Tensor& input) {
  const ProcessGroup& stages = mesh_.pipeline();
  if (stages.size() == 1) return run_own_layers(input);
  if (is_grad_enabled())
    fail(
        "[Pipeline] backward cannot follow a tensor from stage to stage; train with "
        "forward_backward, and evaluate under a NoGradGuard");
  require_agreement(input.dim() > 0 ? input.size(0) : 1, {});
  const int last = stages.size() - 1;
  const Tensor output =
      run_own_layers(stages.rank() == 0 ? input : receive_activation(stages).take(mesh_));
  if (stages.rank() < last) wait_for_all(send_activation(output, stages));
  return share_last_activation(output, mesh_);
}

}  // namespace lockstep::dist
