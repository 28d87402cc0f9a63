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
#include <lockstep/distributed/ending.hpp>
#include <lockstep/distributed/sharing.hpp>

namespace lockstep::dist {

using namespace detail;
namespace fs = std::filesystem;

namespace {

constexpr const char* kRandom = "random";
constexpr const char* kRanks = "ranks";

std::string of_rank(int rank, const std::string& name) { return message("@{}/{}", rank, name); }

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

Checkpoint::Checkpoint(fs::path folder, ProcessGroup world)
    : folder_(std::move(folder)), world_(std::move(world)) {
  add(kRandom, {[] { return StateDict{{"state", get_rng_state()}}; },
                [](const StateDict& state) { set_rng_state(state.at("state")); }});
  mention_changes(kRanks, std::to_string(world_.size()));
  mention_changes("threads", std::to_string(get_num_threads()));
  mention_changes("device", world_.device().is_cpu() ? "cpu" : "cuda");
  mention_changes("back end", world_.backend());
  together(world_, [this] {
    if (world_.rank() != 0) return;
    std::error_code error;
    fs::create_directories(folder_, error);
    if (error)
      fail("[Checkpoint] cannot make the folder {}: {}", quote(folder_.string()), error.message());
    const os::ReplacingFile trial("Checkpoint", file());
  });
}

void Checkpoint::add(const std::string& name, Tracked tracked) {
  if (name.empty() || name.find_first_of(std::string_view("/@\0", 3)) != std::string::npos) {
    fail("[Checkpoint] {} cannot be a name: it must not be empty, or hold / or @", quote(name));
  }
  if (!tracked_.try_emplace(name, std::move(tracked)).second)
    fail("[Checkpoint] the name {} is already taken", quote(name));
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
  for (const auto& [object, tracked] : tracked_) {
    for (const auto& [key, weight] :
         tracked.weights ? tracked.weights() : std::vector<NamedTensor>{}) {
      if (isfinite(weight).all().item() != 0) continue;
      fail("[Checkpoint] {} of {} is not finite on rank {}, so the last checkpoint was kept",
           quote(key), quote(object), world_.rank());
    }
    for (const auto& [key, tensor] : tracked.get())
      state.insert(message("{}/{}", object, key), tensor.detach().to(Device::cpu()));
  }
  return state;
}

void Checkpoint::save() const {
  CheckpointFile saved;
  together(world_, [&] { saved.tensors = own_state(); });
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

bool Checkpoint::restore() {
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
