#pragma once

#include <functional>

namespace test {

/// Counts the test cases that passed, failed and were skipped, and prints that at the end. The GPU
/// check also sets three variables:
///
/// - LOCKSTEP_TEST_VERBOSE prints each case as it starts and ends.
/// - LOCKSTEP_TEST_SECONDS kills the program when one case takes longer than that.
/// - LOCKSTEP_TEST_STOP_AT_FAILURE ends the program at the first case that fails. After an illegal
///   access, a GPU fails all further work of that process.
struct Tally {
  /// In a job, only rank 0 prints, and a case fails if it fails on any rank.
  bool prints = true;
  std::function<bool(bool failed)> on_any_rank = [](bool failed) { return failed; };

  int passed = 0;
  int failed = 0;
  int skipped = 0;
  bool filter_matched = true;
  int counted = 0;  ///< The answer to doctest's option "count".
};
Tally& tally();

}  // namespace test
