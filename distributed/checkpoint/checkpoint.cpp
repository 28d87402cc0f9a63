// Saves and restores the tracked objects. In the file, rank 0's tensors are named "object/key".
// Another rank's tensor is stored only if it differs from rank 0's, and is named
// "@rank/object/key".

#include <charconv>
#include <set>

#include <lockstep/autograd/ops.hpp>
#include <lockstep/autograd/shard_spec.hpp>
#include <lockstep/autograd/state_watch.hpp>
#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/os/environment.hpp>
#include <lockstep/core/os/file.hpp>
#include <lockstep/core/threads.hpp>
#include <lockstep/distributed/checkpoint.hpp>
#include <lockstep/distributed/checkpoint/checkpoint_file.hpp>
#include <lockstep/distributed/checkpoint/gathered_io.hpp>
#include <lockstep/distributed/collectives/object_collectives.hpp>
#include <lockstep/distributed/ddp/drift_check.hpp>
#include <lockstep/distributed/ddp/seed_check.hpp>
#include <lockstep/distributed/job/exit_report.hpp>

namespace lockstep::dist {

using namespace detail;
namespace fs = std::filesystem;

namespace {

constexpr const char* kRandom = "random";
constexpr const char* kRanks = "ranks";

std::string rank_key(int rank, const std::string& name) { return message("@{}/{}", rank, name); }

StateDict state_of(const Tensor& tensor) {
  return {{"value", wrap_like(array_of("Checkpoint", tensor), tensor)}};
}

struct Contents {
  StateDict tensors;
  std::map<std::string, std::uint64_t> checksums;
};

/// Collects on rank 0 the tensors that the file will hold, with their checksums. This is a
/// collective. The ranks compare checksums, so only tensors that differ from rank 0's are sent.
/// Sharded tensors are returned as shards, and are gathered again one by one as the file is
/// written.
Contents gather(const StateDict& own, const ProcessGroup& world) {
  std::string names;
  for (const auto& [name, tensor] : own) names += quote(name) + '\n';
  if (const auto difference = first_difference(names, world)) {
    throw CollectiveError(
        message("[Checkpoint] rank {} does not track the same things as rank 0: it has {} where "
                "that has {}",
                difference->rank, difference->of_other, difference->of_rank_0));
  }
  Contents all{own, {}};
  for (const auto& [name, tensor] : own) {
    const Tensor whole = wrap(gather_to_cpu(tensor));
    const auto sums =
        world.all_gather(lockstep::tensor({stored_checksum(whole)})).to_vector<std::uint64_t>();
    all.checksums[name] = sums[0];
    for (int rank = 1; rank < world.size(); ++rank) {
      if (sums[rank] == sums[0]) continue;
      const Tensor theirs = broadcast_any(whole, rank, world);
      if (world.rank() == 0) all.tensors.insert(rank_key(rank, name), theirs);
      all.checksums[rank_key(rank, name)] = sums[rank];
    }
  }
  return all;
}

/// Returns the parameter that an optimizer's key such as "state.7.exp_avg" belongs to, or an
/// undefined tensor. Before its first step an optimizer has no running averages, so only the
/// parameter can tell how a saved average must be sharded.
Tensor parameter_for_key(std::string_view key, const std::vector<Tensor>& parameters) {
  constexpr std::string_view kPrefix = "state.";
  std::size_t index = parameters.size();
  if (key.starts_with(kPrefix) && !key.ends_with(".step"))
    std::from_chars(key.data() + kPrefix.size(), key.data() + key.size(), index);
  return index < parameters.size() ? parameters[index] : Tensor();
}

}  // namespace

Checkpoint::Checkpoint(fs::path folder, ProcessGroup world, CallSite site)
    : folder_(std::move(folder)), world_(std::move(world)) {
  add(kRandom, {[] { return StateDict{{"state", get_rng_state()}}; },
                [](const StateDict& state) { set_rng_state(state.at("state")); }});
  mention_changes(kRanks, std::to_string(world_.size()));
  mention_changes("threads", std::to_string(get_num_threads()));
  mention_changes("device", world_.device().is_cpu() ? "cpu" : "cuda");
  // Existing files store this key, so it keeps its spelling.
  mention_changes("back end", world_.backend());
  if (!world_.device().is_cpu() && world_.size() > 1) {
    // These variables affect the order in which NCCL adds, and so the rounding of the sums.
    for (const char* name : {"NCCL_NVLS_ENABLE", "NCCL_ALGO", "NCCL_PROTO"})
      mention_changes(name, os::get_env(name).value_or(""));
  }
  named_barrier(world_, "a Checkpoint", site);
  all_or_none(world_, [this] {
    if (world_.rank() != 0) return;
    std::error_code error;
    fs::create_directories(folder_, error);
    if (error)
      fail("[Checkpoint] cannot make the folder {}: {}", quote(folder_.string()), error.message());
    // Wait briefly for the lock, because a job that was just killed may still hold it.
    folder_lock_ = os::lock_folder(folder_, std::chrono::seconds(3));
    if (!folder_lock_) fail("[Checkpoint] another job is using {}", quote(folder_.string()));
    // Try creating a file now, so that a read-only folder is reported before training starts.
    const os::ReplacingFile trial("Checkpoint", file());
  });
}

void Checkpoint::add(const std::string& name, Tracked tracked) {
  if (name.empty() || name.find_first_of(std::string_view("/@\0", 3)) != std::string::npos) {
    fail("[Checkpoint] {} cannot be a name: it must not be empty, or hold / or @", quote(name));
  }
  if (!tracked_.emplace(name, std::move(tracked)).second)
    fail("[Checkpoint] the name {} is already taken", quote(name));
}

void Checkpoint::track(const std::string& name, Tensor& variable) {
  const auto get = [&variable] { return variable.defined() ? state_of(variable) : StateDict{}; };
  add(name, {get, [&variable, device = world_.device()](const StateDict& state) {
               const Tensor value = state.empty() ? Tensor() : state.at("value");
               if (value.defined() && variable.defined() && variable.shape() == value.shape()) {
                 variable.detach().copy_(value);
               } else {
                 variable = value.defined()
                                ? value.to(variable.defined() ? variable.device() : device)
                                : value;
               }
             }});
}

void Checkpoint::track(const std::string& name, const Tensor& tensor) {
  if (!tensor.defined()) fail("[Checkpoint] the tensor for {} is undefined", quote(name));
  add(name, {[tensor] { return state_of(tensor); },
             [tensor](const StateDict& state) {
               tensor.detach().copy_(value_in(state, tensor.shape()));
             }});
}

Tensor Checkpoint::value_in(const StateDict& state, const Shape& shape) {
  Tensor value = state.at("value");
  if (value.shape() != shape) fail("it has shape {} there, but {} here", value.shape(), shape);
  return value;
}

void Checkpoint::require_same(const std::string& name, const std::string& value) {
  facts_[name] = {value, true};
}
void Checkpoint::mention_changes(const std::string& name, const std::string& value) {
  facts_[name] = {value, false};
}

StateDict Checkpoint::own_state() const {
  StateDict state;
  for (const auto& entry : tracked_) {
    const Tracked& tracked = entry.second;
    const auto refuse = [&](const std::string& key) {
      fail("[Checkpoint] {} of {} is not finite on rank {}, so the last checkpoint was kept",
           quote(key), quote(entry.first), world_.rank());
    };
    for (const auto& [key, weight] :
         tracked.weights ? tracked.weights() : std::vector<NamedTensor>{}) {
      if (isfinite(weight).all().item() == 0) refuse(key);
    }
    // Only NaN is refused here, because a buffer such as a mask may hold infinities on purpose.
    for (const auto& [key, tensor] : tracked.get()) {
      if (tracked.parameters && isnan(tensor).any().item() != 0) refuse(key);
      state.insert(message("{}/{}", entry.first, key), tensor);
    }
  }
  require_as_kept("Checkpoint", state);
  return state;
}

void Checkpoint::save(CallSite site) const {
  named_barrier(world_, "Checkpoint::save", site);
  StateDict own;
  all_or_none(world_, [&] {
    check_kernels();
    own = own_state();
  });
  for (const auto& [name, tracked] : tracked_) {
    if (tracked.weights) DriftCheck::compare_registered(tracked.weights());
  }
  const Contents contents = gather(own, world_);
  data::Metadata facts;
  for (const auto& [name, fact] : facts_) facts[name] = fact.value;
  facts[kRanks] = std::to_string(world_.size());
  if (world_.rank() == 0) os::ReplacingFile::remove_drafts(file());
  write_on_rank0(file(), contents.tensors, checkpoint_metadata(facts, contents.checksums), world_);
}

StateDict Checkpoint::read(const CheckpointReader* saved) const {
  const bool same_ranks =
      world_.any(saved != nullptr && saved->fact(kRanks) == std::to_string(world_.size()));
  std::map<std::string, std::pair<StateDict, std::vector<Tensor>>> now;
  for (const auto& [name, tracked] : tracked_)
    now[name] = {tracked.get(), tracked.parameters ? tracked.parameters() : std::vector<Tensor>{}};

  std::map<std::string, Tensor> chosen;
  std::set<std::string> differing;
  const auto receive = [&](const std::string& stored_name, const Tensor& whole) {
    // A rank takes the entry stored under its own number if there is one and the number of ranks is
    // unchanged. Otherwise it takes rank 0's entry, which has no prefix.
    const bool is_common = !stored_name.starts_with('@');
    const std::string name =
        is_common ? stored_name : stored_name.substr(stored_name.find('/') + 1);
    const std::string object = name.substr(0, name.find('/'));
    if (!is_common && !same_ranks) differing.insert(object);
    if (is_common ? chosen.contains(name)
                  : !same_ranks || stored_name != rank_key(world_.rank(), name))
      return;
    const std::string key = name.substr(name.find('/') + 1);
    const auto& [state, parameters] = now[object];
    const Tensor like = state.contains(key) ? state.at(key) : parameter_for_key(key, parameters);
    chosen[name] = like.defined() ? shard_like(whole, like) : whole;
  };
  read_and_broadcast(
      saved != nullptr ? &saved->file() : nullptr, world_,
      [saved](const auto& entry) { return saved->read(entry); }, receive);
  if (world_.rank() == 0 && !differing.empty())
    report(message("the saved ranks differed in {}; all now get rank 0's",
                   list_names({differing.begin(), differing.end()})));
  StateDict own;
  for (const auto& [name, tensor] : chosen) own.insert(name, tensor);
  return own;
}

void Checkpoint::load(const StateDict& state) const {
  const std::string error_prefix =
      message("[Checkpoint] {} does not fit this run", quote(file().string()));
  std::map<std::string, StateDict> objects;
  for (const auto& [name, tensor] : state)
    objects[name.substr(0, name.find('/'))].insert(name.substr(name.find('/') + 1), tensor);
  for (const auto& [name, saved] : objects) {
    if (!tracked_.contains(name))
      fail("{}: it holds {}, which is not tracked", error_prefix, quote(name));
  }
  for (const auto& [name, tracked] : tracked_) {
    if (!objects.contains(name) && !tracked.get().empty())
      fail("{}: it has no {}", error_prefix, quote(name));
  }
  // Keep each object's old state, to roll it back if a later object does not fit.
  std::vector<std::pair<const Tracked*, StateDict>> undo;
  for (const auto& [name, tracked] : tracked_) {
    StateDict before;
    for (const auto& [key, tensor] : tracked.get())
      before.insert(
          key,
          wrap_like(array_of("Checkpoint", tensor.detach().to(Device::cpu()).clone()), tensor));
    try {
      tracked.set(objects[name]);
    } catch (const std::exception& error) {
      for (const auto& [earlier, old_state] : undo) earlier->set(old_state);
      fail("{}, in {}: {}", error_prefix, quote(name), error.what());
    }
    undo.emplace_back(&tracked, std::move(before));
  }
}

void Checkpoint::require_same_on_all_ranks() const {
  std::string own;
  for (const auto& [name, fact] : facts_)
    own += fact.required ? message("{}: {}\n", name, quote(fact.value)) : "";
  if (const auto difference = first_difference(own, world_)) {
    throw CollectiveError(
        message("[Checkpoint] the ranks differ: rank 0 has {}, where rank {} has {}",
                difference->of_rank_0, difference->rank, difference->of_other));
  }
}

bool Checkpoint::restore(CallSite site) {
  named_barrier(world_, "Checkpoint::restore", site);
  require_same_on_all_ranks();
  std::optional<CheckpointReader> saved;
  std::string changes;
  all_or_none(world_, [&] {
    if (world_.rank() != 0 || !fs::exists(fs::symlink_status(file()))) return;
    saved.emplace(file());
    for (const auto& [name, fact] : facts_) {
      if (saved->fact(name) == fact.value) continue;
      const std::string change =
          message("{} was {} and is now {}", name, quote(saved->fact(name)), quote(fact.value));
      if (fact.required)
        fail("[Checkpoint] {} does not fit this run: {}", quote(file().string()), change);
      changes += (changes.empty() ? "" : "; ") + change;
    }
  });
  const StateDict own = read(saved ? &*saved : nullptr);
  if (own.empty()) return false;
  all_or_none(world_, [&] { load(own); });
  compare_restored_seeds(world_);
  if (!changes.empty()) report("this run will not repeat the saved one's bits: " + changes);
  return true;
}

}  // namespace lockstep::dist
