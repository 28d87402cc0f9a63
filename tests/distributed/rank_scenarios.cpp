// The jobs that processes_test.cpp starts. The first argument names one.

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <string>

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <lockstep/lockstep.hpp>

using namespace lockstep;
using dist::ProcessGroup;

namespace {

void say(const std::string& line) {
  std::fputs((line + "\n").c_str(), stdout);
  std::fflush(stdout);
}

/// All ranks loop on all_reduce until rank 2 does `mishap` at step 5.
dist::RankFunction at_step_five(void (*mishap)()) {
  return [mishap](ProcessGroup& world) {
    for (int step = 0;; ++step) {
      if (world.rank() == 2 && step == 5) mishap();
      world.all_reduce(ones({1000}));
    }
  };
}

void describe(ProcessGroup& world) {
  say("rank " + std::to_string(world.rank()) + " of " + std::to_string(world.size()) +
      ", threads " + std::to_string(get_num_threads()));
}

void list_allowed_cores(ProcessGroup& /*world*/) {
  cpu_set_t allowed;
  sched_getaffinity(0, sizeof(allowed), &allowed);
  std::string cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &allowed)) cores += std::to_string(core) + " ";
  }
  say(cores);
}

void reduce_100_megabytes(ProcessGroup& world) {
  const Tensor data = full({25'000'000}, world.rank() + 1.0);
  world.all_reduce(data);
  say(std::to_string((data == 10).sum().to_vector<std::int64_t>()[0]) + " tens");
}

void meet_forever(ProcessGroup& world) {
  say(std::to_string(getpid()));
  while (true) world.barrier();
}

void fail_while_others_are_busy(ProcessGroup& world) {
  if (world.rank() == 2) throw std::runtime_error("out of luck");
  while (true) pause();
}

void start_another_program() {
  const std::string command = "LOCKSTEP_RANKS=1 /proc/" + std::to_string(getpid()) + "/exe inner";
  if (std::system(command.c_str()) != 0) std::abort();
}

}  // namespace

int main(int argc, char** argv) {
  const rlimit no_core_files{0, 0};
  setrlimit(RLIMIT_CORE, &no_core_files);
  const std::map<std::string, dist::RankFunction> scenarios{
      {"describe", describe},
      {"inner", describe},
      {"twice", describe},
      {"cores", list_allowed_cores},
      {"tamper",
       [&](ProcessGroup&) {
         say(std::to_string(argc) + " " + std::filesystem::current_path().string());
       }},
      {"early", describe},
      {"large", reduce_100_megabytes},
      {"forever", meet_forever},
      {"busy", fail_while_others_are_busy},
      {"nested", [](ProcessGroup&) { start_another_program(); }},
      {"mismatch", [](ProcessGroup& world) { world.all_reduce(ones({4 + world.rank() / 2})); }},
      {"throw", at_step_five([] { throw std::runtime_error("bad CSV line 7"); })},
      {"kill", at_step_five([] { std::raise(SIGKILL); })},
      {"abort", at_step_five([] { std::abort(); })},
      {"exit0", at_step_five([] { _exit(0); })},
      {"exit3", at_step_five([] { _exit(3); })},
  };
  const std::string name = argc > 1 ? argv[1] : "describe";
  if (name == "nested") start_another_program();
  if (name == "early" && !std::filesystem::create_directory(argv[2])) return 0;
  if (name == "tamper") {
    argv[2][1] = '\0';
    std::filesystem::current_path("..");
  }
  if (name == "twice") dist::run(describe);
  const int code = dist::run({.device = DeviceType::CPU}, scenarios.at(name));
  if (name == "describe") say("after run");
  return code;
}
