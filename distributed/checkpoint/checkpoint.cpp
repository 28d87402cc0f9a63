// Saves and restores the tracked objects. The other files of this folder do the single steps.

#include <utility>

#include <lockstep/autograd/shard_spec.hpp>
#include <lockstep/autograd/state_watch.hpp>
#include <lockstep/autograd/step_count.hpp>
#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/os/environment.hpp>
#include <lockstep/core/os/scheduling.hpp>
#include <lockstep/core/threads.hpp>
#include <lockstep/distributed/checkpoint/checkpoint_folder.hpp>
#include <lockstep/distributed/checkpoint/gathered_io.hpp>
#include <lockstep/distributed/checkpoint/hidden_state.hpp>
#include <lockstep/distributed/checkpoint/lost_state.hpp>
#include <lockstep/distributed/checkpoint/rank_states.hpp>
#include <lockstep/distributed/collectives/group_impl.hpp>
#include <lockstep/distributed/collectives/object_collectives.hpp>
#include <lockstep/distributed/ddp/drift_check.hpp>
#include <lockstep/distributed/ddp/seed_check.hpp>
#include <lockstep/distributed/job/exit_report.hpp>
#include <lockstep/optim/optimizer_state.hpp>

namespace lockstep::detail {

/// A checkpoint that has passed all checks, and is ready to be written.
struct PreparedSave {
  StateDict tensors;
  data::Metadata metadata;
  std::int64_t steps;
  std::shared_ptr<void> saving;  ///< On rank 0, it is what `CheckpointFolder::begin_save` returned.
};

}  // namespace lockstep::detail

namespace lockstep::dist {

using namespace detail;

namespace {

constexpr const char* kRandom = "random";
// Checkpoint files store the names of these facts, so they must not change.
constexpr const char* kRanks = "ranks";
constexpr const char* kLeftOut = "left out";
constexpr const char* kSteps = "backward passes";
std::string parameters_fact(const std::string& optimizer) { return "parameters of " + optimizer; }

StateDict state_of(const Tensor& tensor) {
  return {{"value", wrap_like(array_of("Checkpoint", tensor), tensor)}};
}

RankContext& context_of(const ProcessGroup& world) { return GroupAccess::group(world).owner(); }

/// Returns the ranks on each host, such as "ranks 0-1; rank 2".
std::string describe_hosts(const std::vector<int>& hosts) {
  std::map<int, std::vector<int>> ranks_on;
  for (int rank = 0; rank < std::ssize(hosts); ++rank) ranks_on[hosts[rank]].push_back(rank);
  std::string text;
  for (const auto& [host, ranks] : ranks_on) text += (text.empty() ? "" : "; ") + list_ranks(ranks);
  return text;
}

}  // namespace

Checkpoint::Checkpoint(std::filesystem::path folder, ProcessGroup world,
                       const CheckpointOptions& options, CallSite site)
    : world_(std::move(world)) {
  if (options.keep < 1) fail("[Checkpoint] keep is {}; it must be 1 or more", options.keep);
  add(kRandom, {[] { return StateDict{{"state", get_rng_state()}}; },
                [](const StateDict& state) { set_rng_state(state.at("state")); }});
  mention_changes(kRanks, std::to_string(world_.size()));
  mention_changes("threads", std::to_string(get_num_threads()));
  mention_changes("device", world_.device().is_cpu() ? "cpu" : "cuda");
  // Existing files store this key, so it keeps its spelling.
  mention_changes("back end", world_.backend());
  // The order of the additions depends on which ranks share a host.
  if (const RankContext& context = context_of(world_); !context.hosts.empty())
    mention_changes("the hosts", describe_hosts(context.hosts));
  if (!world_.device().is_cpu() && world_.size() > 1) {
    // These variables affect the order in which NCCL adds, and so the rounding of the sums.
    for (const char* name : {"NCCL_NVLS_ENABLE", "NCCL_ALGO", "NCCL_PROTO"})
      mention_changes(name, os::get_env(name).value_or(""));
  }
  begin("a Checkpoint", site);
  // NFS frees the locks of a host that is lost only after about 90 s.
  const std::chrono::seconds patience(context_of(world_).may_follow_lost_ranks ? 120 : 3);
  all_or_none(world_, [&] {
    if (world_.rank() == 0)
      folder_ = std::make_shared<CheckpointFolder>(std::move(folder), options.keep, patience);
  });
}

void Checkpoint::add(const std::string& name, Tracked tracked) {
  if (name.empty() || name.find_first_of(std::string_view("/@\0", 3)) != std::string::npos) {
    fail("[Checkpoint] {} cannot be a name: it must not be empty, or hold / or @", quote(name));
  }
  if (tracked_.contains(name)) fail("[Checkpoint] the name {} is already taken", quote(name));
  if (tracked.optimizer != nullptr) {
    OptimizerAccess::state(*tracked.optimizer)->status.is_saved = true;
    keep_learning_rates(tracked);
  }
  tracked_.emplace(name, std::move(tracked));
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

void Checkpoint::begin(const char* name, CallSite site) const {
  named_barrier(world_, name, site);
  std::shared_future<void>& write = context_of(world_).background_save;
  all_or_none(world_, [&] {
    if (write.valid()) std::exchange(write, {}).get();
  });
}

PreparedSave Checkpoint::prepare_save(bool copies) const {
  const std::int64_t steps_before = step_count();
  std::optional<TrackedTensors> tensors;
  StateDict own;
  data::Metadata facts;
  all_or_none(world_, [&] {
    check_kernels();
    own = collect_state(tracked_, world_.rank());
    tensors.emplace(tracked_);
    require_no_accumulation(tracked_, *tensors);
    require_parameters_saved(tracked_, *tensors, own);
    require_epochs_ended(tracked_, saved_positions_);
    facts[kLeftOut] = left_out_of_save(tracked_, *tensors, resumes_);
  });
  for (const auto& [name, tracked] : tracked_) {
    if (tracked.weights) DriftCheck::compare_registered(tracked.weights());
  }
  all_or_none(world_, [&] {
    if (has_saved_) return;
    require_no_hidden_state(tracked_, *tensors, resumes_);
    // A trial step may have given an object new tensors.
    own = collect_state(tracked_, world_.rank());
  });
  CheckpointContents contents = gather_rank_states(own, copies, world_);

  for (const auto& [name, fact] : facts_) facts[name] = fact.value;
  facts[kRanks] = std::to_string(world_.size());
  // In a program that trains no module, the saves are all that shows its progress.
  const bool trains =
      std::ranges::any_of(tracked_, [](auto& one) { return !!one.second.parameters; });
  const std::int64_t steps = steps_before + (trains ? 0 : 1);
  facts[kSteps] = std::to_string(steps);
  // A folder that is never restored, such as that of a best model, may be all that an attempt has
  // written. This lets the next attempt know it for its own.
  const std::string& restarter = context_of(world_).restarter;
  if (!resumes_ && !restarter.empty()) facts[kRestarterFact] = restarter;
  for (const auto& [name, tracked] : tracked_) {
    if (tracked.optimizer == nullptr) continue;
    const std::string names = describe_parameters(*tracked.optimizer, *tensors);
    if (!first_difference(names, world_)) facts[parameters_fact(name)] = names;
  }

  std::shared_ptr<void> saving;
  all_or_none(world_, [&] {
    if (folder_) saving = folder_->begin_save(*tensors, restarter);
  });
  return {std::move(contents.tensors), checkpoint_metadata(facts, contents.checksums), steps,
          saving};
}

void Checkpoint::save(CallSite site) const {
  begin("Checkpoint::save", site);
  const PreparedSave save = prepare_save(/*copies=*/false);
  write_on_rank0(folder_ ? folder_->file() : std::filesystem::path(), save.tensors, save.metadata,
                 world_);
  all_or_none(world_, [&] {
    if (folder_) folder_->end_save();
  });
  note_saved(save);
}

void Checkpoint::save_async(CallSite site) const {
  begin("Checkpoint::save_async", site);
  PreparedSave save = prepare_save(/*copies=*/true);
  note_saved(save);
  if (!folder_) return;
  auto write_copy = [folder = folder_, copy = std::move(save)]() mutable {
    set_num_threads(1);
    os::use_all_cores();
    // These two end with this call, and not with the future that holds the function.
    const std::shared_ptr<CheckpointFolder> locked = std::move(folder);
    const PreparedSave own = std::move(copy);
    write_safetensors(locked->file(), own.tensors, own.metadata, gather_to_cpu);
    locked->end_save();
  };
  const std::shared_future<void> write = std::async(std::launch::async, std::move(write_copy));
  context_of(world_).background_save = write;
  write_ = std::shared_ptr<void>(nullptr, [write](void* /*unused*/) { write.wait(); });
}

void Checkpoint::wait(CallSite site) const { begin("Checkpoint::wait", site); }

void Checkpoint::note_saved(const PreparedSave& save) const {
  step_count() = save.steps;
  has_saved_ = true;
  for (const auto& [name, tracked] : tracked_) {
    if (tracked.loader != nullptr) saved_positions_[name] = tracked.loader->position();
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

std::string Checkpoint::changes_since(const CheckpointReader& saved) const {
  std::string changes;
  for (const auto& [name, fact] : facts_) {
    if (saved.fact(name) == fact.value) continue;
    const std::string change =
        message("{} was {} and is now {}", name, quote(saved.fact(name)), quote(fact.value));
    if (fact.required)
      fail("[Checkpoint] {} does not fit this run: {}", quote(saved.path().string()), change);
    changes += (changes.empty() ? "" : "; ") + change;
  }
  return changes;
}

bool Checkpoint::restore(CallSite site) {
  begin("Checkpoint::restore", site);
  require_same_on_all_ranks();
  resumes_ = true;
  std::unique_ptr<CheckpointReader> saved;
  std::string changes;
  all_or_none(world_, [&] {
    if (folder_) saved = folder_->open_newest();
    if (saved) changes = changes_since(*saved);
  });
  const std::string file = gather_text(saved ? saved->path().string() : "", world_)[0];
  if (file.empty()) return false;
  const auto saved_fact = [&](const std::string& name) {
    return gather_text(saved ? saved->fact(name) : "", world_)[0];
  };

  std::map<std::string, ParameterOrder> orders;
  for (const auto& entry : tracked_) {
    const optim::Optimizer* optimizer = entry.second.optimizer;
    if (optimizer == nullptr) continue;
    const std::string before = saved_fact(parameters_fact(entry.first));
    all_or_none(world_, [&] {
      orders.try_emplace(entry.first, entry.first, before,
                         describe_parameters(*optimizer, TrackedTensors(tracked_)));
    });
  }
  const int saved_ranks = std::max(1, std::stoi("0" + saved_fact(kRanks)));
  const StateDict own = read_rank_state(saved.get(), saved_ranks, tracked_, orders, world_);
  all_or_none(world_, [&] { load_state(tracked_, own, file); });

  const TrackedTensors tensors(tracked_);
  mark_lost(tracked_, tensors, saved_fact(kLeftOut));
  if (folder_) folder_->note_restored(tensors);
  step_count() = std::stoll("0" + saved_fact(kSteps));
  compare_restored_seeds(world_);
  if (!changes.empty()) report("this run will not repeat the saved one's bits: " + changes);
  return true;
}

}  // namespace lockstep::dist
