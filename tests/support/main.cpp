// On the CPU a suite is an ordinary doctest program. Under LOCKSTEP_TEST_DEVICE=cuda it is a job
// with a process for each GPU, and each of them runs every test. LOCKSTEP_TEST_JOB=1
// makes it such a job on the CPU.

#define DOCTEST_CONFIG_IMPLEMENT
#include <cstdlib>
#include <iostream>
#include <map>

#include "support/subprocess.hpp"

using namespace lockstep;

namespace {

constexpr int kSkipped = 77;

struct ProcessJob {
  dist::ProcessGroup world;
  std::map<int, dist::ProcessGroup> first_ranks = {};
};
ProcessJob* job = nullptr;

}  // namespace

Device test::device() { return job != nullptr ? job->world.device() : Device::cpu(); }

bool test::ranks_are_processes() { return job != nullptr; }

int test::job_size() { return job->world.size(); }

void test::on_ranks(int ranks, const dist::RankFunction& body) {
  if (job == nullptr) return dist::spawn(ranks, body);
  const dist::ProcessGroup& world = job->world;
  if (ranks > world.size()) {
    if (world.rank() == 0) MESSAGE("SKIPPED: this needs ", ranks, " processes");
    return;
  }
  if (!job->first_ranks.contains(ranks))
    job->first_ranks.emplace(ranks, world.split(world.rank() < ranks));
  if (world.rank() < ranks) body(job->first_ranks.at(ranks));
  world.barrier();
}

int main(int argc, char** argv) {
  doctest::Context tests(argc, argv);
  const char* device = std::getenv("LOCKSTEP_TEST_DEVICE");
  const bool on_gpus = device != nullptr && !Device(device).is_cpu();
  if (!on_gpus && std::getenv("LOCKSTEP_TEST_JOB") == nullptr) return tests.run();
  if (on_gpus && cuda_device_count() == 0) {
    std::cout << "SKIPPED: the tests on real GPUs, since there is none\n";
    return kSkipped;
  }
  const DeviceType type = on_gpus ? DeviceType::CUDA : DeviceType::CPU;
  return dist::run({.device = type}, [&](dist::ProcessGroup& world) {
    ProcessJob own{world};
    job = &own;
    tests.setOption("minimal", world.rank() != 0);
    if (tests.run() != 0) throw std::runtime_error("tests failed");
  });
}
