// In the file, rank 0's tensors are named "object/key". Another rank's that differ from those are
// named "@rank/object/key".

#include <set>

#include <lockstep/autograd/checksum.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/os/file.hpp>
#include <lockstep/core/threads.hpp>
#include <lockstep/distributed/checkpoint.hpp>
#include <lockstep/distributed/checkpoint_file.hpp>
#include <lockstep/distributed/drift_check.hpp>
#include <lockstep/distributed/ending.hpp>
#include <lockstep/distributed/group.hpp>
#include <lockstep/distributed/sharing.hpp>

namespace lockstep::dist {

using namespace detail;
namespace fs = std::filesystem;

namespace {

constexpr const char* kRandom = "random";
constexpr const char* kRanks = "ranks";

std::string of_rank(int rank, const std::string& name) { return message("@{}/{}", rank, name); }

/// Comes first, so that a rank which is somewhere else sees the user's call in the error.
void meet(const ProcessGroup& world, const char* call_name, const Checkpoint::CallSite& site) {
  Call call(Call::Kind::Barrier, {},
            message("{} at {}:{}", call_name, fs::path(site.file_name()).filename().string(),
                    site.line()));
  call.tag = std::string_view(call_name).size();
  GroupAccess::group(world).share_notes(call);
}

std::string joined_names(const StateDict& state) {
  std::string text;
  for (const auto& [name, tensor] : state) text += name + '\0';
  return text;
}

/// Rank 0 gets all ranks' tensors, under the file's names.
StateDict gather(const StateDict& own, const ProcessGroup& world) {
  if (world.size() == 1) return own;
  const std::vector<std::string> names = gather_text(joined_names(own), world);
  for (int rank = 1; rank < world.size(); ++rank) {
    if (names[rank] != names[0])
      throw CollectiveError(
          message("[Checkpoint] rank {} does not track the same things as rank 0", rank));
  }
  std::vector<std::uint64_t> sums;
  for (const auto& [name, tensor] : own) sums.push_back(checksum(tensor));
  sums = world.all_gather(tensor(sums)).to_vector<std::uint64_t>();

  StateDict all = own;
  for (int rank = 1; rank < world.size(); ++rank) {
    for (std::size_t i = 0; const auto& [name, tensor] : own) {
      if (sums[rank * own.size() + i] != sums[i]) {
        const Tensor theirs = broadcast_any(tensor, rank, world);
        if (world.rank() == 0) all.insert(of_rank(rank, name), theirs);
      }
      ++i;
    }
  }
  return all;
}

/// Each rank's view of rank 0's `all`.
StateDict scatter(const StateDict& all, const ProcessGroup& world) {
  const std::string names = gather_text(joined_names(all), world)[0];
  const std::string own_prefix = of_rank(world.rank(), "");
  std::map<std::string, Tensor> chosen;
  for (std::size_t start = 0; start < names.size(); start = names.find('\0', start) + 1) {
    const std::string name = names.c_str() + start;
    const Tensor tensor = broadcast_any(world.rank() == 0 ? all.at(name) : Tensor(), 0, world);
    if (name.starts_with(own_prefix)) chosen[name.substr(own_prefix.size())] = tensor;
    if (!name.starts_with('@')) chosen.try_emplace(name, tensor);
  }
  StateDict own;
  for (const auto& [name, tensor] : chosen) own.insert(name, tensor);
  return own;
}

StateDict without_other_ranks(const StateDict& all) {
  StateDict kept;
  std::set<std::string> objects;
  for (const auto& [name, tensor] : all) {
    const std::size_t start = name.find('/') + 1;
    if (!name.starts_with('@')) kept.insert(name, tensor);
    if (name.starts_with('@')) objects.insert(name.substr(start, name.find('/', start) - start));
  }
  if (!objects.empty())
    report(message("the saved ranks differed in {}; all now get rank 0's",
                   list_names({objects.begin(), objects.end()})));
  return kept;
}

}  // namespace

Checkpoint::Checkpoint(fs::path folder, ProcessGroup world, CallSite site)
    : folder_(std::move(folder)), world_(std::move(world)) {
  add(kRandom, {[] { return StateDict{{"state", get_rng_state()}}; },
                [](const StateDict& state) { set_rng_state(state.at("state")); }});
  mention_changes(kRanks, std::to_string(world_.size()));
  mention_changes("threads", std::to_string(get_num_threads()));
  mention_changes("device", world_.device().is_cpu() ? "cpu" : "cuda");
  mention_changes("back end", world_.backend());
  meet(world_, "a Checkpoint", site);
  together(world_, [this] {
    if (world_.rank() != 0) return;
    std::error_code error;
    fs::create_directories(folder_, error);
    if (error)
      fail("[Checkpoint] cannot make the folder {}: {}", quote(folder_.string()), error.message());
    folder_lock_ =
        os::lock_folder(folder_, std::chrono::seconds(3));  // A killed job takes a moment to go.
    if (!folder_lock_) fail("[Checkpoint] another job is using {}", quote(folder_.string()));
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
  const auto get = [&variable] {
    return variable.defined() ? StateDict{{"value", variable.detach()}} : StateDict{};
  };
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
  add(name, {[tensor] { return StateDict{{"value", tensor.detach()}}; },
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
    // A buffer may hold infinities on purpose, as a mask does.
    for (const auto& [key, tensor] : tracked.get()) {
      if (tracked.refuses_nan && isnan(tensor).any().item() != 0) refuse(key);
      state.insert(message("{}/{}", entry.first, key), tensor.detach().to(Device::cpu()));
    }
  }
  return state;
}

void Checkpoint::save(CallSite site) const {
  meet(world_, "Checkpoint::save", site);
  CheckpointFile saved;
  together(world_, [&] { saved.tensors = own_state(); });
  for (const auto& [name, tracked] : tracked_) {
    if (tracked.weights) DriftCheck::compare_those_of(tracked.weights());
  }
  saved.tensors = gather(saved.tensors, world_);
  for (const auto& [name, fact] : facts_) saved.facts[name] = fact.value;
  saved.facts[kRanks] = std::to_string(world_.size());
  together(world_, [&] {
    if (world_.rank() == 0) saved.write(file());
  });
}

void Checkpoint::load(const StateDict& state) const {
  const std::string refusal =
      message("[Checkpoint] {} does not fit this run", quote(file().string()));
  std::map<std::string, StateDict> objects;
  for (const auto& [name, tensor] : state)
    objects[name.substr(0, name.find('/'))].insert(name.substr(name.find('/') + 1), tensor);
  for (const auto& [name, saved] : objects) {
    if (!tracked_.contains(name))
      fail("{}: it holds {}, which is not tracked", refusal, quote(name));
  }
  for (const auto& [name, tracked] : tracked_) {
    if (!objects.contains(name) && !tracked.get().empty())
      fail("{}: it has no {}", refusal, quote(name));
  }
  // What has been loaded is put back if a later object does not fit.
  std::vector<std::pair<const Tracked*, StateDict>> undo;
  for (const auto& [name, tracked] : tracked_) {
    StateDict before;
    for (const auto& [key, tensor] : tracked.get())
      before.insert(key, tensor.detach().to(Device::cpu()).clone());
    try {
      tracked.set(objects[name]);
    } catch (const std::exception& error) {
      for (const auto& [earlier, old_state] : undo) earlier->set(old_state);
      fail("{}, in {}: {}", refusal, quote(name), error.what());
    }
    undo.emplace_back(&tracked, std::move(before));
  }
}

void Checkpoint::require_same_on_all_ranks() const {
  std::string own;
  for (const auto& [name, fact] : facts_)
    own += fact.required ? message("\n  {}: {}", name, quote(fact.value)) : "";
  const std::vector<std::string> all = gather_text(own, world_);
  for (int rank = 1; rank < world_.size(); ++rank) {
    if (all[rank] != all[0])
      throw CollectiveError(
          message("[Checkpoint] the ranks differ. Rank 0 has{}\nand rank {} has{}", all[0], rank,
                  all[rank]));
  }
}

bool Checkpoint::restore(CallSite site) {
  meet(world_, "Checkpoint::restore", site);
  require_same_on_all_ranks();
  CheckpointFile saved;
  std::string changes;
  together(world_, [&] {
    if (world_.rank() != 0 || !fs::exists(fs::symlink_status(file()))) return;
    saved = CheckpointFile::read(file());
    for (const auto& [name, fact] : facts_) {
      if (saved.facts[name] == fact.value) continue;
      const std::string change =
          message("{} was {} and is now {}", name, quote(saved.facts[name]), quote(fact.value));
      if (fact.required)
        fail("[Checkpoint] {} does not fit this run: {}", quote(file().string()), change);
      changes += (changes.empty() ? "" : "; ") + change;
    }
    if (saved.facts[kRanks] != std::to_string(world_.size()))
      saved.tensors = without_other_ranks(saved.tensors);
  });
  const StateDict own = scatter(saved.tensors, world_);
  if (own.empty()) return false;
  together(world_, [&] { load(own); });
  if (!changes.empty()) report("this run will not repeat the saved one's bits: " + changes);
  return true;
}

}  // namespace lockstep::dist
