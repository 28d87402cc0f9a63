#pragma once

#include <functional>

namespace test {

/// Counts the test cases that passed, failed and were skipped, and prints the counts at the end.
/// Three environment variables, which the GPU check sets, change how the cases run:
///
/// - LOCKSTEP_TEST_VERBOSE prints each case as it starts and ends.
/// - LOCKSTEP_TEST_SECONDS kills the program when one case takes longer than that.
/// - LOCKSTEP_TEST_STOP_AT_FAILURE ends the program at the first case that fails. This is needed
///   because, after an illegal memory access, a GPU fails all further work of that process.
struct Tally {
  bool prints = true;  ///< In a job of processes, only rank 0 prints.
  /// Returns whether a case failed on any rank. In a job of processes it is a collective.
  std::function<bool(bool failed)> on_any_rank = [](bool failed) { return failed; };

  int passed = 0;
  int failed = 0;
  int skipped = 0;
  bool filter_matched = true;  ///< Whether the command line selected at least one case.
  int counted = 0;             ///< The number of selected cases, after a run with `--count`.
};

/// Returns the counts of this process.
Tally& tally();

}  // namespace test
