#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/state_dict.hpp>
#include <lockstep/distributed/process_group.hpp>

namespace lockstep::detail {
class CheckpointReader;
}

namespace lockstep::dist {

/// Saves and restores all that a run needs to go on as if it had never stopped:
///
///     dist::Checkpoint checkpoint("run1", world);
///     checkpoint.track("model", net);
///     checkpoint.track("optimizer", optimizer);
///     checkpoint.track("loader", loader);
///     checkpoint.restore();
///     for (auto epoch = loader.position().epoch; epoch < 10; ++epoch) { ...; checkpoint.save(); }
///
/// Each rank's random state goes along by itself. Only rank 0 touches the folder. Tensors that are
/// spread over the ranks are stored whole, so another strategy can go on from them.
class Checkpoint {
 public:
  using CallSite = ProcessGroup::CallSite;

  /// Collective. Makes the folder, and throws if it cannot be written to, or another job has it.
  Checkpoint(std::filesystem::path folder, ProcessGroup world, CallSite site = CallSite::current());

  // What is tracked must stay where it is for as long as this is used. What differs between ranks
  // is kept for each; on another number of ranks, all get rank 0's.

  /// A module, optimizer, schedule, loader, or anything else with these two functions.
  template <class T>
    requires requires(T& object) { object.load_state_dict(object.state_dict()); }
  void track(const std::string& name, T& object) {
    Tracked entry{[&object] { return object.state_dict(); },
                  [&object](const StateDict& state) { object.load_state_dict(state); }};
    if constexpr (requires { object.named_parameters(); })
      entry.weights = [&object] { return object.named_parameters(); };
    if constexpr (requires { object.parameters(); })
      entry.parameters = [&object] { return object.parameters(); };
    add(name, std::move(entry));
  }

  template <class T>
    requires std::is_arithmetic_v<T>
  void track(const std::string& name, T& number) {
    add(name, {[&number] { return StateDict{{"value", tensor({number}, {})}}; },
               [&number](const StateDict& state) {
                 number = value_in(state, {}).template to_vector<T>()[0];
               }});
  }

  /// The variable, whatever tensor it holds at each save, or none.
  void track(const std::string& name, Tensor& variable);
  /// This very tensor. It is restored in place, so it keeps its shape.
  void track(const std::string& name, const Tensor& tensor);

  /// `restore` throws if the checkpoint or another rank has another `value`. It can name the data
  /// set.
  void require_same(const std::string& name, const std::string& value);
  /// Restoring one that has another `value` says so on stderr.
  void mention_changes(const std::string& name, const std::string& value);

  /// Collective. The last checkpoint stays whole until the new one is, whatever happens. Replicas
  /// that have drifted apart are refused, as is a NaN in a module or an optimizer.
  void save(CallSite site = CallSite::current()) const;
  /// Collective. False if the folder has no checkpoint. Throws if it is damaged, or does not fit.
  bool restore(CallSite site = CallSite::current());

 private:
  struct Tracked {
    std::function<StateDict()> get;
    std::function<void(const StateDict&)> set;
    std::function<std::vector<NamedTensor>()> weights = {};
    std::function<std::vector<Tensor>()> parameters = {};
  };
  struct Fact {
    std::string value;
    bool required;
  };

  void add(const std::string& name, Tracked tracked);
  static Tensor value_in(const StateDict& state, const Shape& shape);
  StateDict own_state() const;
  void require_same_on_all_ranks() const;
  StateDict read(const detail::CheckpointReader* saved) const;
  void load(const StateDict& state) const;
  std::filesystem::path file() const { return folder_ / "checkpoint.safetensors"; }

  std::filesystem::path folder_;
  ProcessGroup world_;
  std::shared_ptr<void> folder_lock_;
  std::map<std::string, Tracked> tracked_;
  std::map<std::string, Fact> facts_;
};

}  // namespace lockstep::dist
