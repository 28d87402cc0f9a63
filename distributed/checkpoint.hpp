#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/state_dict.hpp>
#include <lockstep/distributed/process_group.hpp>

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
/// Each rank's random state goes along by itself. Only rank 0 touches the folder.
class Checkpoint {
 public:
  /// Collective. Makes the folder, and throws if it cannot be written to.
  Checkpoint(std::filesystem::path folder, ProcessGroup world);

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

  /// It is restored in place, so it keeps its shape.
  void track(const std::string& name, const Tensor& tensor);

  /// A checkpoint that has another `value` is refused. Use it to name the data set, for one.
  void require_same(const std::string& name, const std::string& value);
  /// Restoring one that has another `value` says so on stderr.
  void mention_changes(const std::string& name, const std::string& value);

  /// Collective. The last checkpoint stays whole until the new one is, whatever happens. A module
  /// whose parameters are not finite is refused.
  void save() const;
  /// Collective. False if the folder has no checkpoint. Throws if it is damaged, or does not fit.
  bool restore();

 private:
  struct Tracked {
    std::function<StateDict()> get;
    std::function<void(const StateDict&)> set;
    std::function<std::vector<NamedTensor>()> weights = {};
  };
  struct Fact {
    std::string value;
    bool required;
  };

  void add(const std::string& name, Tracked tracked);
  static Tensor value_in(const StateDict& state, const Shape& shape);
  StateDict own_state() const;
  void load(const StateDict& state) const;
  std::filesystem::path file() const { return folder_ / "checkpoint.safetensors"; }

  std::filesystem::path folder_;
  ProcessGroup world_;
  std::map<std::string, Tracked> tracked_;
  std::map<std::string, Fact> facts_;
};

}  // namespace lockstep::dist
