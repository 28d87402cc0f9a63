#include <lockstep/core/message.hpp>
#include <lockstep/distributed/collectives/object_collectives.hpp>
#include <lockstep/distributed/ddp/replicas.hpp>
#include <lockstep/distributed/mesh/mesh_shard_spec.hpp>

namespace lockstep::detail {
namespace {

std::uint64_t version_of(const Tensor& tensor) {
  return array_of(kDdp, tensor).storage().version();
}

/// Each rank has its own shard of a FullySharded layer. The rest is replicated.
std::vector<NamedTensor> replicated_parameters(const nn::Module& module,
                                               const dist::ProcessGroup& world,
                                               bool shards_allowed) {
  std::vector<NamedTensor> replicated;
  for (const auto& [name, tensor] : module.named_parameters()) {
    const auto cut = std::static_pointer_cast<const MeshShardSpec>(shard_spec_of(tensor));
    if (cut && !cut->suits_replicas(world)) {
      fail(
          "[{}] {} is spread over ranks, and these are not its replicas; a sharded model is "
          "replicated over the group of its layers, and a split model is replicated over "
          "mesh.data()",
          kDdp, quote(name));
    }
    if (!MeshShardSpec::find(MeshShardSpec::Kind::Flat, tensor)) {
      replicated.emplace_back(name, tensor);
    } else if (!shards_allowed) {
      fail("[{}] {} is in a FullySharded layer, which needs {{.sharded = true}}", kDdp,
           quote(name));
    }
  }
  return replicated;
}

void require_alike(const std::vector<NamedTensor>& state, const dist::ProcessGroup& world) {
  std::string description;
  for (const auto& [name, tensor] : state)
    description += message("{}, {} {}\n", quote(name), tensor.dtype(), tensor.shape());
  if (const auto difference = first_difference(description, world)) {
    throw dist::CollectiveError(
        message("[{}] the ranks' models differ: rank 0 has {}, where rank {} has {}", kDdp,
                difference->of_rank_0, difference->rank, difference->of_other));
  }
}

}  // namespace

Replicas::Replicas(nn::Module& module, dist::ProcessGroup world,
                   const dist::DataParallelOptions& options)
    : world_(std::move(world)) {
  if (options.drift_check_every < 0)
    fail("[{}] drift_check_every is {}; it must be 0 or more", kDdp, options.drift_check_every);
  std::vector<NamedTensor> state = replicated_parameters(module, world_, options.sharded);
  drift_checks_.push_back(DriftCheck::create(
      state, world_, options.drift_check_every,
      "every rank must change the weights alike, with the same optimizer settings"));
  std::ranges::move(module.named_buffers(), std::back_inserter(state));
  require_alike(state, world_);
  for (const auto& [name, tensor] : state) world_.broadcast(tensor, 0);
  if (options.broadcast_buffers) {
    for (const Tensor& buffer : module.buffers()) buffers_.push_back({buffer, version_of(buffer)});
  }
  watch_unsplit_parameters(module, options.drift_check_every);
  ModuleAccess::seal(module, seal_);
}

void Replicas::watch_unsplit_parameters(const nn::Module& module, std::int64_t interval) {
  for (const auto& [name, tensor] : module.named_parameters()) {
    const auto cut = MeshShardSpec::find(MeshShardSpec::Kind::Dim, tensor);
    if (cut && cut->group().size() > 1) tensor_group_ = cut->group();
    if (!cut) unsplit_.emplace_back(name, tensor);
  }
  if (!tensor_group_) return unsplit_.clear();
  drift_checks_.push_back(
      DriftCheck::create(unsplit_, *tensor_group_, interval,
                         "the ranks of mesh.tensor() must have the same seed and batches, and a "
                         "split parameter must come from split_parameter"));
  drift_checks_.back()->compare();
}

void Replicas::compare() const {
  for (const auto& check : drift_checks_) check->compare();
}

void Replicas::after_exchange() {
  // Each rank of a tensor group has summed the same terms with other ranks. From three terms on,
  // the order of addition, and so the last bits, may differ between them.
  for (std::size_t i = 0; world_.size() > 2 && i < unsplit_.size(); ++i) {
    const Tensor gradient = gradient_holder(unsplit_[i].second).grad();
    if (gradient.defined() && gradient.numel() > 0) tensor_group_->broadcast(gradient, 0);
  }
  if (!buffers_.empty()) share_changed_buffers();
  for (const auto& check : drift_checks_) check->count_step();
}

/// Buffers that no rank has changed are left alone, so a graph that saved one stays valid.
void Replicas::share_changed_buffers() {
  std::vector<double> changed;
  changed.reserve(buffers_.size());
  for (const auto& [buffer, version] : buffers_)
    changed.push_back(version_of(buffer) != version ? 1 : 0);
  changed = sum_on_hosts(changed, "the buffers that backward finds changed", 0, world_);
  for (std::size_t i = 0; i < buffers_.size(); ++i) {
    if (changed[i] > 0) world_.broadcast(buffers_[i].tensor, 0);
    buffers_[i].synced_version = version_of(buffers_[i].tensor);
  }
}

}  // namespace lockstep::detail
