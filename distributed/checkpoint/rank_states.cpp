#include <set>

#include <lockstep/autograd/checksum.hpp>
#include <lockstep/core/generator.hpp>
#include <lockstep/core/hash.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/distributed/checkpoint/gathered_io.hpp>
#include <lockstep/distributed/checkpoint/rank_states.hpp>
#include <lockstep/distributed/collectives/object_collectives.hpp>
#include <lockstep/distributed/job/exit_report.hpp>

namespace lockstep::detail {
namespace {

constexpr const char* kRandomState = "random/state";

std::string rank_key(int rank, const std::string& name) { return message("@{}/{}", rank, name); }

/// Returns the parameter that an optimizer's key such as "state.7.exp_avg" belongs to, or an
/// undefined tensor. Before its first step an optimizer has no running averages, so only the
/// parameter can tell how a saved average must be sharded.
Tensor parameter_for_key(std::string_view key, const std::vector<Tensor>& parameters) {
  const std::size_t index = parameter_index_in(key).value_or(parameters.size());
  return index < parameters.size() && !key.ends_with(".step") ? parameters[index] : Tensor();
}

/// Chooses this rank's random state after the number of ranks has changed. `stored` has the file's
/// random states. Ranks that shared a seed go on sharing one, and the others stay distinct. This is
/// a collective.
Tensor random_state_for_rank(const std::map<std::string, Tensor>& stored, int saved_ranks,
                             const dist::ProcessGroup& world) {
  std::vector<Tensor> states;
  std::vector<std::uint64_t> seeds;
  for (int rank = 0; rank < saved_ranks; ++rank) {
    const auto own = stored.find(rank_key(rank, kRandomState));
    states.push_back(own != stored.end() ? own->second : stored.at(kRandomState));
    seeds.push_back(Generator::from_state(states.back().to_vector<std::int64_t>()).seed());
  }
  // If the program has seeded its ranks as it did before, a rank's seed says which stream is its
  // own. That also holds if groups of ranks share one. Otherwise only the rank's number does.
  const std::uint64_t seed = default_generator().seed();
  const bool is_seeded_again = world.any(world.rank() == 0 && seed == seeds[0]);
  const bool goes_by_seed = first_difference(std::to_string(seed), world) && is_seeded_again;
  if (!goes_by_seed && std::ranges::count(seeds, seeds[0]) == saved_ranks) return states[0];
  const auto index = goes_by_seed ? std::ranges::find(seeds, seed) - seeds.begin() : world.rank();
  if (index < saved_ranks) return states[index];
  // A new stream also depends on the saved state, so that it does not repeat an earlier run's.
  return tensor(Generator(mix(checksum(states[0]), goes_by_seed ? seed : world.rank())).state());
}

}  // namespace

CheckpointContents gather_rank_states(const StateDict& own, bool copies,
                                      const dist::ProcessGroup& world) {
  std::string names;
  for (const auto& [name, tensor] : own) names += quote(name) + '\n';
  if (const auto difference = first_difference(names, world)) {
    throw dist::CollectiveError(
        message("[Checkpoint] rank {} does not track the same things as rank 0: it has {} where "
                "that has {}",
                difference->rank, difference->of_other, difference->of_rank_0));
  }
  CheckpointContents all{copies ? StateDict() : own, {}};
  StateDict of_others;
  for (const auto& [name, tensor] : own) {
    const Tensor whole = wrap(gather_to_cpu(tensor));
    if (copies && world.rank() == 0) {
      const bool is_copy =
          array_of("save", whole).shared_storage() != array_of("save", tensor).shared_storage();
      all.tensors.insert(name, is_copy ? whole : whole.clone());
    }
    const auto sums =
        world.all_gather(lockstep::tensor({stored_checksum(whole)})).to_vector<std::uint64_t>();
    all.checksums[name] = sums[0];
    for (int rank = 1; rank < world.size(); ++rank) {
      if (sums[rank] == sums[0]) continue;
      const Tensor theirs = broadcast_any(whole, rank, world);
      if (world.rank() == 0) of_others.insert(rank_key(rank, name), theirs);
      all.checksums[rank_key(rank, name)] = sums[rank];
    }
  }
  for (const auto& [name, tensor] : of_others) all.tensors.insert(name, tensor);
  return all;
}

StateDict read_rank_state(const CheckpointReader* saved, int saved_ranks,
                          const TrackedObjects& objects,
                          const std::map<std::string, ParameterOrder>& orders,
                          const dist::ProcessGroup& world) {
  const bool same_ranks = saved_ranks == world.size();
  std::map<std::string, std::pair<StateDict, std::vector<Tensor>>> now;
  for (const auto& [name, tracked] : objects)
    now[name] = {tracked.get(), tracked.parameters ? tracked.parameters() : std::vector<Tensor>{}};

  std::map<std::string, Tensor> chosen;
  std::map<std::string, Tensor> random_states;
  std::set<std::string> differing;
  const auto receive = [&](const std::string& stored_name, const Tensor& whole) {
    const bool is_common = !stored_name.starts_with('@');
    const std::string name =
        is_common ? stored_name : stored_name.substr(stored_name.find('/') + 1);
    if (name == kRandomState && !same_ranks) {
      random_states[stored_name] = whole;
      return;
    }
    const std::string object = name.substr(0, name.find('/'));
    std::string key = name.substr(name.find('/') + 1);
    if (orders.contains(object)) key = orders.at(object).present_key(key);
    const std::string present_name = message("{}/{}", object, key);
    // A rank takes the entry stored under its own number if there is one and the number of ranks is
    // unchanged. Otherwise it takes rank 0's entry, which has no prefix.
    if (!is_common && !same_ranks) differing.insert(object);
    if (is_common ? chosen.contains(present_name)
                  : !same_ranks || stored_name != rank_key(world.rank(), name))
      return;
    const auto& [state, parameters] = now[object];
    const Tensor like = state.contains(key) ? state.at(key) : parameter_for_key(key, parameters);
    chosen[present_name] = like.defined() ? shard_like(whole, like) : whole;
  };
  read_and_broadcast(
      saved != nullptr ? &saved->file().header().entries : nullptr, world,
      [saved](const auto& entry) { return saved->read(entry); }, receive);
  if (random_states.contains(kRandomState))
    chosen[kRandomState] = random_state_for_rank(random_states, saved_ranks, world);
  if (world.rank() == 0 && !differing.empty())
    report(message("the saved ranks differed in {}; all now get rank 0's",
                   list_names({differing.begin(), differing.end()})));
  StateDict own;
  for (const auto& [name, tensor] : chosen) own.insert(name, tensor);
  return own;
}

}  // namespace lockstep::detail
