// The `main` of every suite. By default a suite is an ordinary doctest program. Under
// LOCKSTEP_TEST_DEVICE=cuda it becomes a job with one process for each GPU, and every process runs
// every test case. LOCKSTEP_TEST_JOB=1 makes it such a job on the CPU.

#define DOCTEST_CONFIG_IMPLEMENT
#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <map>

#include "support/subprocess.hpp"
#include "support/tally.hpp"

using namespace lockstep;

namespace {

/// The exit code that tells ctest that a whole suite was skipped.
constexpr int kSkipped = 77;

struct ProcessJob {
  dist::ProcessGroup world;
  /// For each n that a test has asked for, the group of the first n ranks.
  std::map<int, dist::ProcessGroup> first_ranks = {};
};
ProcessJob* job = nullptr;

/// Runs the test cases, and returns the program's exit code.
int run_cases(doctest::Context& tests) {
  // Hide doctest's own summary, which would count a skipped case as passed.
  tests.setOption("minimal", true);
  const int code = tests.run();
  const test::Tally& counts = test::tally();
  if (code != 0 || counts.failed > 0 || !counts.filter_matched) return 1;
  return counts.skipped > 0 && counts.passed == 0 ? kSkipped : 0;
}

}  // namespace

Device test::device() { return job != nullptr ? job->world.device() : Device::cpu(); }

bool test::ranks_are_processes() { return job != nullptr; }

int test::job_size() { return job->world.size(); }

void test::on_ranks(int ranks, const dist::RankFunction& body) {
  if (job == nullptr) return dist::spawn(ranks, body);
  const dist::ProcessGroup& world = job->world;
  if (ranks > world.size()) return skip("needs " + std::to_string(ranks) + " ranks");
  if (!job->first_ranks.contains(ranks))
    job->first_ranks.emplace(ranks, world.split(world.rank() < ranks));
  if (world.rank() < ranks) body(job->first_ranks.at(ranks));
  world.barrier();
}

int main(int argc, char** argv) {
  doctest::Context tests(argc, argv);
  // Counting the cases needs no GPU and no ranks.
  if (std::count(argv, argv + argc, std::string("--count")) > 0) return tests.run();
  const char* device = std::getenv("LOCKSTEP_TEST_DEVICE");
  const bool on_gpus = device != nullptr && !Device(device).is_cpu();
  if (!on_gpus && std::getenv("LOCKSTEP_TEST_JOB") == nullptr) return run_cases(tests);
  if (on_gpus && cuda_device_count() == 0) {
    const char* only_count = "--count";
    tests.applyCommandLine(1, &only_count);
    tests.run();
    std::cout << "SKIPPED: the tests on real GPUs, since there is none\ncases: 0 passed, 0 failed, "
              << test::tally().counted << " skipped\n";
    return kSkipped;
  }
  const DeviceType type = on_gpus ? DeviceType::CUDA : DeviceType::CPU;
  return dist::run({.device = type}, [&](dist::ProcessGroup& world) {
    ProcessJob own{world};
    job = &own;
    test::tally().prints = world.rank() == 0;
    test::tally().on_any_rank = [&](bool failed) { return world.any(failed); };
    if (run_cases(tests) == 1) throw std::runtime_error("tests failed");
  });
}
