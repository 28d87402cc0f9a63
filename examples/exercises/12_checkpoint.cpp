// Exercise 12: a checkpoint that survives a kill
//
// The task is in docs/exercises/12-checkpoint.md. Grade it with ./run exercise 12.

#include "exercise.hpp"

using namespace course;

/// Saves every rank's state into `folder`. All ranks call it. The job may be killed at any moment,
/// and `load` must then find all of the old checkpoint, or all of the new one.
void save(const State& state, const Folder& folder, const ProcessGroup& world) { todo(); }

/// Returns this rank's state from the latest complete checkpoint, or `std::nullopt` if there is
/// none. All ranks call it, and all must get the same step.
std::optional<State> load(const Folder& folder, const ProcessGroup& world) { todo(); }

// Leave this as it is. It hands your answer to the checks.
int main(int argc, char** argv) { return run_checks(checks::checkpoint(save, load), argc, argv); }
