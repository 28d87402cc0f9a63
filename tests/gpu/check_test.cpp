// Tests that the GPU check counts its results correctly, and that one failure hides no other
// result. These tests need no GPU.

#include "support/subprocess.hpp"

using namespace test;

namespace {

/// Runs the shell commands `steps` between the start and the end of a report. In them, $planted is
/// the program built from planted_cases.cpp.
Outcome run_steps(const TempFolder& folder, const std::string& steps) {
  return run({"bash", "-c",
              R"(set -euo pipefail; source "$1/setup/common.sh"; source "$1/tests/gpu/steps.sh"
                 planted=(env LOCKSTEP_TEST_JOB=1 LOCKSTEP_RANKS=2 "$2")
                 start_report "$3" test; part=test deadline=600; )" +
                  steps + "; end_report",
              "-", source_path(""), program_path("planted-cases"), folder / "report"});
}

}  // namespace

TEST_CASE("every case is counted once, also after one has crashed or hung") {
  const TempFolder folder;
  const Outcome outcome =
      run_steps(folder, R"(seconds_for_case=2 cases_step all "${planted[@]}" || true)");
  CHECK(outcome.code == 1);
  CHECK(outcome.out.lines().back() == "gpu-check: 2 passed, 3 failed, 1 skipped");
  const Text report{read_file(folder / "report")};
  CHECK(report == has("SKIPPED: needs more ranks [needs 3 ranks]"));
  CHECK(report == has("FAILED: fails on one rank"));
  CHECK(report == has("rank 1 died of signal 9"));
  CHECK(report == has("FAILED: case 5 ended the program with exit code 142: hangs"));
  CHECK(report == has("passed: passes after all that"));
}

TEST_CASE("a filter that matches nothing fails") {
  const Outcome alone = run({program_path("planted-cases"), "--source-file=*/moved/*"});
  CHECK(alone.code == 1);
  CHECK(alone.out == has("no test case matches the filter"));
  const TempFolder folder;
  const Outcome step = run_steps(folder, R"(cases_step none "${planted[@]}" -tc=nothing || true)");
  CHECK(step.code == 1);
  CHECK(step.out == has("0 passed, 1 failed, 0 skipped"));
}

TEST_CASE("a step that runs out of time is ended, and does not pass") {
  const TempFolder folder;
  const Outcome outcome = run_steps(folder, R"(
      deadline=$((SECONDS + 2)); cases_step slow "${planted[@]}" '-tc=hangs,passes after*' || true
      deadline=$((SECONDS + 2)); command_step slower sleep 600 || true
      deadline=600; command_step says echo 'SKIPPED: a peer'; command_step fine true)");
  CHECK(outcome.code == 2);
  CHECK(outcome.out == has("INCOMPLETE: test: slow (0 passed, 0 failed, 2 skipped"));
  CHECK(outcome.out.lines().back() == "gpu-check: 1 passed, 0 failed, 4 skipped");
}

TEST_CASE("a report replaces only a report") {
  const TempFolder folder;
  CHECK(run_steps(folder, "command_step fine true").code == 0);
  CHECK(run_steps(folder, "command_step fine true").code == 0);
  folder.write("report", "notes");
  CHECK(run_steps(folder, "true").err == has("is not a report of gpu-check"));
  CHECK(read_file(folder / "report") == "notes");
}
