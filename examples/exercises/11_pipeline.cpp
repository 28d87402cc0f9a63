// Exercise 11: a 1F1B pipeline
//
// The task is in docs/exercises/11-pipeline.md. Grade it with ./run exercise 11.

#include <deque>

#include "exercise.hpp"

using namespace course;

/// Runs the forward and backward passes of one step on this rank's stage, with the
/// one-forward-one-backward schedule. Rank 0 is the first stage. Afterwards, the stage's parameters
/// have the gradient of the mean of the micro-batches' losses.
void run_1f1b(const Stage& stage, const ProcessGroup& world) { todo(); }

// Leave this as it is. It hands your answer to the checks.
int main(int argc, char** argv) { return run_checks(checks::pipeline(run_1f1b), argc, argv); }
