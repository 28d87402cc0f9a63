#include <lockstep/autograd/factories.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/recording.hpp>
#include <lockstep/distributed/cut.hpp>
#include <lockstep/distributed/group.hpp>
#include <lockstep/distributed/replicas.hpp>
#include <lockstep/distributed/sharing.hpp>

namespace lockstep::detail {
namespace {

constexpr const char* kOp = "DistributedDataParallel";

std::uint64_t version_of(const Tensor& tensor) { return array_of(kOp, tensor).storage().version(); }

/// Each rank has its own shard of a FullySharded layer. The rest is replicated.
std::vector<NamedTensor> replicated_parameters(const nn::Module& module,
                                               const dist::ProcessGroup& world,
                                               bool shards_allowed) {
  std::vector<NamedTensor> replicated;
  for (const auto& [name, tensor] : module.named_parameters()) {
    const auto cut = Cut::find(Cut::Kind::Shard, tensor);
    if (!cut) replicated.emplace_back(name, tensor);
    if (cut && !(shards_allowed && cut->is_among(world))) {
      fail(
          "[{}] {} is in a FullySharded layer; give both the same group, and this {{.sharded = "
          "true}}",
          kOp, quote(name));
    }
  }
  return replicated;
}

void require_alike(const std::vector<NamedTensor>& state, const dist::ProcessGroup& world) {
  std::string description;
  bool is_split = false;
  for (const auto& [name, tensor] : state) {
    const auto& piece = piece_of(tensor);
    description += message("{}, {} {}\n", quote(name), tensor.dtype(),
                           piece ? piece->place() : to_string(tensor.shape()));
    is_split = is_split || piece;
  }
  if (const auto difference = first_difference(description, world)) {
    throw dist::CollectiveError(
        message("[{}] the ranks' models differ: rank 0 has {}, where rank {} has {}{}", kOp,
                difference->of_rank_0, difference->rank, difference->of_other,
                is_split ? "; a split model is replicated over mesh.data()" : ""));
  }
}

}  // namespace

Replicas::Replicas(nn::Module& module, dist::ProcessGroup world,
                   const dist::DataParallelOptions& options)
    : world_(std::move(world)) {
  if (options.drift_check_every < 0)
    fail("[{}] drift_check_every is {}; it must be 0 or more", kOp, options.drift_check_every);
  std::vector<NamedTensor> state = replicated_parameters(module, world_, options.sharded);
  drift_check_ = DriftCheck::create(state, world_, options.drift_check_every);
  std::ranges::move(module.named_buffers(), std::back_inserter(state));
  require_alike(state, world_);
  for (const auto& [name, tensor] : state) world_.broadcast(tensor, 0);
  if (options.broadcast_buffers) {
    for (const Tensor& buffer : module.buffers()) buffers_.push_back({buffer, version_of(buffer)});
  }
  ModuleAccess::seal(module, seal_);
}

void Replicas::after_exchange() {
  // Buffers that no rank has changed are left alone, so a graph that saved one stays valid.
  std::vector<double> changed;
  changed.reserve(buffers_.size());
  for (const auto& [buffer, version] : buffers_)
    changed.push_back(version_of(buffer) != version ? 1 : 0);
  if (!changed.empty()) changed = sum_on_hosts(changed, 0, world_);
  for (std::size_t i = 0; i < buffers_.size(); ++i) {
    if (changed[i] > 0) world_.broadcast(buffers_[i].tensor, 0);
    buffers_[i].synced_version = version_of(buffers_[i].tensor);
  }
  drift_check_->count_step();
}

std::vector<double> sum_on_hosts(const std::vector<double>& numbers, std::uint64_t tag,
                                 const dist::ProcessGroup& world) {
  if (world.size() == 1) return numbers;
  const Recording::Pause same_at_every_replay;
  const Tensor sums = tensor(numbers);
  Call call(Call::Kind::AllReduce, array_of(kOp, sums), "the counts at the end of backward");
  call.tag = tag;
  call.batch = current_training_batch(world.size());
  GroupAccess::group(world).run_in_place(call, sums);
  return sums.to_vector<double>();
}

}  // namespace lockstep::detail
