#pragma once

/// \file
/// `Checkpoint`, which saves a training run and resumes it.

#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>

#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/state_dict.hpp>
#include <lockstep/data/loader.hpp>
#include <lockstep/data/stream_dataset.hpp>
#include <lockstep/distributed/process_group.hpp>
#include <lockstep/optim/optimizer.hpp>

namespace lockstep::detail {

class CheckpointFolder;
class CheckpointReader;
struct PreparedSave;

/// The accessors of one object that a checkpoint tracks.
struct Tracked {
  std::function<StateDict()> get;
  std::function<void(const StateDict&)> set;
  std::function<std::vector<NamedTensor>()> weights = {};  ///< Is set for modules only.
  std::function<std::vector<Tensor>()> parameters = {};    ///< Is set for modules and optimizers.
  optim::Optimizer* optimizer = nullptr;                   ///< The object, if it is an optimizer.
  const LoaderBase* loader = nullptr;                      ///< The object, if it is a loader.
  std::span<const std::byte> memory = {};                  ///< The bytes of an optimizer object.
};
using TrackedObjects = std::map<std::string, Tracked>;

}  // namespace lockstep::detail

namespace lockstep::dist {

/// Options for `Checkpoint`.
struct CheckpointOptions {
  int keep = 2;  ///< How many of the newest checkpoints the folder keeps. It must be 1 or more.
};

/// Saves and restores the state of a training run, so that the run can continue as if it had never
/// stopped:
///
///     dist::Checkpoint checkpoint("run1", world);
///     checkpoint.track("model", net);
///     checkpoint.track("optimizer", optimizer);
///     checkpoint.track("loader", loader);
///     checkpoint.restore();
///     for (auto epoch = loader.position().epoch; epoch < 10; ++epoch) { ...; checkpoint.save(); }
///
/// Each rank's random state is tracked automatically. Only rank 0 reads and writes the folder.
/// Sharded tensors are stored whole, so a run can resume with another parallel strategy. State that
/// differs between ranks is stored for each rank; if the number of ranks has changed, all of them
/// get rank 0's. Random streams are the exception: those that differed by rank stay distinct.
///
/// The checkpoint refers to the objects that it tracks, so they must not be moved or destroyed
/// while it is in use. Every rank must track the same names. `track` throws if a name is empty, is
/// taken, or contains a slash or an at sign. The name "random" is taken from the start.
class Checkpoint {
 public:
  /// The caller's place in the source, which error messages show. Leave it at its default.
  using CallSite = ProcessGroup::CallSite;

  /// Creates `folder` if needed, and locks it. This is a collective. Throws on all ranks if the
  /// folder cannot be written to, or if another job is using it.
  Checkpoint(std::filesystem::path folder, ProcessGroup world,
             const CheckpointOptions& options = {}, CallSite site = CallSite::current());

  /// Tracks a module, optimizer, schedule or loader, or any other object that has `state_dict` and
  /// `load_state_dict`. It throws for a `data::StreamLoader` whose stream cannot be resumed. A run
  /// with a stream can resume only on the same number of ranks.
  template <class T>
    requires requires(T& object) { object.load_state_dict(object.state_dict()); }
  void track(const std::string& name, T& object) {
    detail::Tracked entry{[&object] { return object.state_dict(); },
                          [&object](const StateDict& state) { object.load_state_dict(state); }};
    if constexpr (requires { object.named_parameters(); })
      entry.weights = [&object] { return object.named_parameters(); };
    if constexpr (requires { object.parameters(); })
      entry.parameters = [&object] { return object.parameters(); };
    if constexpr (std::is_convertible_v<T*, optim::Optimizer*>) {
      entry.optimizer = &object;
      entry.memory = {reinterpret_cast<const std::byte*>(&object), sizeof(T)};
    }
    if constexpr (std::is_convertible_v<T*, const detail::LoaderBase*>) entry.loader = &object;
    if constexpr (std::is_convertible_v<T*, const detail::RankStream*>) {
      entry.set(entry.get());  // This throws unless the stream has overridden both.
      require_same("ranks with a stream", std::to_string(world_.size()));
    }
    add(name, std::move(entry));
  }

  /// Tracks a variable that holds a number, such as a step counter.
  template <class T>
    requires std::is_arithmetic_v<T>
  void track(const std::string& name, T& number) {
    add(name, {[&number] { return StateDict{{"value", tensor({number}, {})}}; },
               [&number](const StateDict& state) {
                 number = value_in(state, {}).template to_vector<T>()[0];
               }});
  }

  /// Tracks a `Tensor` variable, which may be undefined or hold a different tensor at each save.
  /// `restore` copies into its tensor if the shape matches, and assigns to the variable otherwise.
  void track(const std::string& name, Tensor& variable);
  /// Tracks one tensor, which must be defined. `restore` copies into it, and throws if the saved
  /// shape differs.
  void track(const std::string& name, const Tensor& tensor);

  /// Stores a setting that must not change, such as the name of the data set. `restore` throws if
  /// the saved checkpoint or another rank has a different `value` for `name`.
  void require_same(const std::string& name, const std::string& value);
  /// Stores a setting that may change. `restore` prints a note on stderr if the saved checkpoint
  /// has a different `value` for `name`.
  void mention_changes(const std::string& name, const std::string& value);

  /// Writes the tracked state to the folder, and keeps the checkpoint before it too. This is a
  /// collective. A crash leaves either the old checkpoint or the new one as the newest.
  ///
  /// Throws on all ranks, and keeps the old checkpoints, if the write fails, the replicas have
  /// drifted apart, a parameter is infinite, or a module or optimizer holds a NaN. It also throws
  /// if a resumed run would lack some state, or if the folder holds a checkpoint of another run
  /// that was not restored. docs/checkpoints.md lists the cases.
  ///
  /// The first save calls the `step` of an optimizer of your own class three times, and undoes
  /// each, to find out whether it has state that is not saved.
  void save(CallSite site = CallSite::current()) const;
  /// Does what `save` does, but returns once rank 0 has a copy of the state. A thread then writes
  /// that copy while training goes on. So rank 0 needs memory for the whole state, even if that is
  /// sharded. This is a collective.
  ///
  /// A rank has one such write at a time: every collective of a `Checkpoint` first calls `wait`. If
  /// the write fails, that call throws, or else the job fails at its end.
  void save_async(CallSite site = CallSite::current()) const;
  /// Waits until the write of the last `save_async` has ended. This is a collective. Throws on all
  /// ranks if that write has failed, in which case the older checkpoints are kept.
  void wait(CallSite site = CallSite::current()) const;
  /// Loads the folder's newest checkpoint into the tracked objects and returns true, or returns
  /// false if there is none. This is a collective. If the newest is damaged, it says so on stderr
  /// and loads an older one. Throws on all ranks if all are damaged, or if the file does not match
  /// what is tracked.
  bool restore(CallSite site = CallSite::current());

 private:
  /// A setting from `require_same`, for which `required` is true, or from `mention_changes`.
  struct Fact {
    std::string value;
    bool required;
  };

  void add(const std::string& name, detail::Tracked tracked);
  /// Returns the entry "value" of `state`. Throws unless it has `shape`.
  static Tensor value_in(const StateDict& state, const Shape& shape);
  /// Starts one of the collectives above, and waits for the write that may still be running.
  void begin(const char* name, CallSite site) const;
  /// Does the part of a save that comes before the write. `copies` asks for a copy of the state.
  detail::PreparedSave prepare_save(bool copies) const;
  void note_saved(const detail::PreparedSave& save) const;
  void require_same_on_all_ranks() const;
  /// Returns the changes in the settings since `saved`. Throws if a required one has changed.
  std::string changes_since(const detail::CheckpointReader& saved) const;

  ProcessGroup world_;
  std::shared_ptr<detail::CheckpointFolder> folder_;  ///< It is null except on rank 0.
  /// Destroying it waits for the write of the last `save_async`.
  mutable std::shared_ptr<void> write_;
  detail::TrackedObjects tracked_;
  std::map<std::string, Fact> facts_;
  bool resumes_ = false;  ///< The program has called `restore`, so it means to resume from here.
  mutable bool has_saved_ = false;
  /// The position of each loader at the last save.
  mutable std::map<std::string, data::LoaderPosition> saved_positions_;
};

}  // namespace lockstep::dist
