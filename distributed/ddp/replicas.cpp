#include <lockstep/autograd/batch_noise.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/distributed/collectives/object_collectives.hpp>
#include <lockstep/distributed/ddp/replicas.hpp>
#include <lockstep/distributed/mesh/mesh_shard_spec.hpp>

namespace lockstep::detail {
namespace {

std::uint64_t version_of(const Tensor& tensor) {
  return array_of(kDdp, tensor).storage().version();
}

bool is_local(const NamedTensor& named) {
  return named.second.is_leaf() && leaf_of(kDdp, named.second).is_local;
}

bool is_flat_shard(const Tensor& tensor) {
  return MeshShardSpec::find(MeshShardSpec::Kind::Flat, tensor) != nullptr;
}

/// Returns the parameters that are not in FullySharded layers.
std::vector<NamedTensor> unsharded_parameters(const nn::Module& module,
                                              const dist::ProcessGroup& world,
                                              bool shards_allowed) {
  std::vector<NamedTensor> unsharded;
  for (const auto& [name, tensor] : module.named_parameters()) {
    if (!MeshShardSpec::suits_replicas(tensor, world)) {
      fail(
          "[{}] {} is spread over ranks, and these are not its replicas; a sharded model is "
          "replicated over the group of its layers, and a split model is replicated over "
          "mesh.data()",
          kDdp, quote(name));
    }
    if (!is_flat_shard(tensor)) {
      unsharded.emplace_back(name, tensor);
    } else if (leaf_of(kDdp, tensor).is_local) {
      fail("[{}] {} is marked as local, so it cannot be in a FullySharded layer", kDdp,
           quote(name));
    } else if (!shards_allowed) {
      fail("[{}] {} is in a FullySharded layer, which needs {{.sharded = true}}", kDdp,
           quote(name));
    }
  }
  return unsharded;
}

}  // namespace

void require_same_model(const char* op, const std::vector<NamedTensor>& state,
                        const dist::ProcessGroup& world) {
  std::string description;
  for (const auto& [name, tensor] : state)
    description += message("{}, {} {}\n", quote(name), tensor.dtype(), whole_shape(tensor));
  if (const auto difference = first_difference(description, world)) {
    throw dist::CollectiveError(
        message("[{}] the ranks' models differ: rank 0 has {}, where rank {} has {}", op,
                difference->of_rank_0, difference->rank, difference->of_other));
  }
}

Replicas::Replicas(nn::Module& module, dist::ProcessGroup world,
                   const dist::DataParallelOptions& options)
    : unregistered_members(module), world_(std::move(world)) {
  if (options.drift_check_every < 0)
    fail("[{}] drift_check_every is {}; it must be 0 or more", kDdp, options.drift_check_every);
  std::vector<NamedTensor> state = unsharded_parameters(module, world_, options.sharded);
  std::ranges::move(module.named_buffers(), std::back_inserter(state));
  std::erase_if(state, is_local);
  require_same_model(kDdp, state, world_);
  for (const auto& [name, tensor] : state) world_.broadcast(tensor, 0);
  for (const NamedTensor& buffer : module.named_buffers()) {
    if (options.broadcast_buffers && !is_local(buffer))
      buffers_.push_back({buffer.second, version_of(buffer.second)});
  }

  WatchedParameters watched;
  for (const NamedTensor& parameter : module.named_parameters()) {
    if (!is_local(parameter)) watched.add(parameter, !is_flat_shard(parameter.second));
  }
  watched.include_outside_parameters(world_);
  drift_checks_.push_back(
      DriftCheck::create(std::move(watched), world_, options.drift_check_every, kSameStepsRemedy));
  drift_checks_.back()->before_save = [this] { require_members_trained(); };
  watch_unsplit_parameters(module, options.drift_check_every);
  for (const Tensor& parameter : module.parameters()) shapes_->push_back(parameter.shape());
  ModuleAccess::seal(module, seal_);
}

void Replicas::watch_unsplit_parameters(const nn::Module& module, std::int64_t interval) {
  WatchedParameters watched;
  for (const NamedTensor& parameter : module.named_parameters()) {
    if (is_local(parameter)) continue;
    const auto spec = MeshShardSpec::find(MeshShardSpec::Kind::Dim, parameter.second);
    if (spec && spec->group().size() > 1) tensor_group_ = spec->group();
    if (!spec) unsplit_.push_back(parameter);
    watched.add(parameter, !spec);
  }
  if (!tensor_group_) return unsplit_.clear();
  drift_checks_.push_back(
      DriftCheck::create(std::move(watched), *tensor_group_, interval,
                         "the ranks of mesh.tensor() must have the same seed and batches, and a "
                         "split parameter must come from split_parameter"));
  drift_checks_.back()->compare();
}

void Replicas::require_members_trained() {
  all_or_none(world_, [this] { unregistered_members.require_trained(); });
}

void Replicas::compare() {
  require_members_trained();
  for (const auto& check : drift_checks_) check->compare();
}

void Replicas::after_reduction() {
  expect_parameter_noise(shapes_);
  // The ranks of a tensor group have each summed the same terms, but in different data groups. With
  // three or more terms, those may add in different orders and round differently. So all take the
  // gradient of the group's rank 0.
  for (std::size_t i = 0; world_.size() > 2 && i < unsplit_.size(); ++i) {
    const Tensor gradient = gradient_holder(unsplit_[i].second).grad();
    if (gradient.defined() && gradient.numel() > 0) tensor_group_->broadcast(gradient, 0);
  }
  if (!buffers_.empty()) broadcast_changed_buffers();
  for (const auto& check : drift_checks_) check->count_step();
  unregistered_members.require_trained();
}

/// Buffers that no rank has changed are not written to. That keeps their version, so an op that has
/// saved one can still run its backward.
void Replicas::broadcast_changed_buffers() {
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
