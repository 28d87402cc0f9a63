// The solution of exercise 12: a checkpoint that survives a kill

#include "exercise.hpp"

using namespace course;

std::string shard_file(std::int64_t step, int rank) {
  return "step" + std::to_string(step) + "-rank" + std::to_string(rank);
}

/// Returns the step of the checkpoint that is complete, if there is one.
std::optional<std::int64_t> latest_step(const Folder& folder) {
  if (!folder.exists("latest")) return std::nullopt;
  return folder.read("latest").item<std::int64_t>();
}

/// Saves every rank's state into `folder`. All ranks call it. The job may be killed at any moment,
/// and `load` must then find all of the old checkpoint, or all of the new one.
void save(const State& state, const Folder& folder, const ProcessGroup& world) {
  const std::optional<std::int64_t> old_step = latest_step(folder);
  folder.write(shard_file(state.step, world.rank()), state.shard);
  world.barrier();  // After this, every shard is whole.
  if (world.rank() == 0) {
    // The rename is the one moment at which the new checkpoint replaces the old one.
    folder.write("latest.draft", tensor({state.step}));
    folder.rename("latest.draft", "latest");
  }
  world.barrier();  // After this, no load needs the old shards.
  if (old_step) folder.remove(shard_file(*old_step, world.rank()));
}

/// Returns this rank's state from the latest complete checkpoint, or `std::nullopt` if there is
/// none. All ranks call it, and all must get the same step.
std::optional<State> load(const Folder& folder, const ProcessGroup& world) {
  const std::optional<std::int64_t> step = latest_step(folder);
  if (!step) return std::nullopt;
  return State{*step, folder.read(shard_file(*step, world.rank()))};
}

int main(int argc, char** argv) { return run_checks(checks::checkpoint(save, load), argc, argv); }
