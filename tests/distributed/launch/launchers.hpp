#pragma once

// The ways in which the tests start a job.

#include <algorithm>

#include "support/subprocess.hpp"

namespace test {

inline Strings operator+(Strings first, const Strings& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

inline Strings sorted_lines(const Text& text) {
  Strings lines = text.lines();
  std::ranges::sort(lines);
  return lines;
}

/// Returns true if the process is gone or is a zombie, which it is until its parent waits for it.
inline bool has_ended(const std::string& pid) {
  const Text status{try_read_file("/proc/" + pid + "/stat").value_or("")};
  return status.text.empty() || status == has(") Z ");
}

inline bool is_installed(const std::string& program) {
  return run({"sh", "-c", "command -v \"$0\"", program}).code == 0;
}

inline const std::string kSecret = "LOCKSTEP_JOB_SECRET=a secret for tests";

inline std::string hosts_script() { return source_path("tests/distributed/launch/hosts.sh"); }

/// Returns true if hosts.sh works here. If not, it prints the reason.
inline bool has_namespaces() {
  static const bool kWorks =
      run({hosts_script(), "1", hosts_script(), "--on", "1", "true"}).code == 0;
  if (!kWorks) skip("this user cannot make network namespaces");
  return kWorks;
}

enum class Launcher : std::uint8_t {
  Supervisor,
  LikeTorchrun,
  LikeMpich,
  LikeSrun,
  LikeSrunOnNodes,  ///< It deals the tasks out to three nodes, which meet on the loopback
                    ///< interface.
  Torchrun,
  Mpirun,
  MpirunOnMpi,
  MpirunOnTwoHosts,
};

inline doctest::String name_of(Launcher launcher) {
  constexpr std::array kNames{"supervisor", "torchrun",      "mpich",
                              "srun",       "srun-on-nodes", "torchrun",
                              "mpirun",     "mpirun on MPI", "mpirun on two hosts"};
  return kNames.at(static_cast<std::size_t>(launcher));
}

/// Returns true if `launcher` can be used here. If not, it prints the reason.
inline bool is_available(Launcher launcher) {
  using enum Launcher;
  const auto unless = [&](bool fine, const std::string& lack) {
    if (!fine) skip(name_of(launcher).c_str() + (", since " + lack));
    return fine;
  };
  if (launcher == LikeSrunOnNodes)
    return unless(LOCKSTEP_HAS_UCX, "Lockstep was built without UCX");
  if (launcher < Torchrun) return true;
  if (launcher == Torchrun) return unless(is_installed("torchrun"), "it is not on the PATH");
  static const bool has_open_mpi = run({"sh", "-c", "mpirun --version"}).out == has("Open MPI");
  if (!unless(has_open_mpi, "Open MPI's mpirun is not on the PATH")) return false;
  if (launcher == Mpirun) return true;
  if (!unless(LOCKSTEP_HAS_MPI, "Lockstep was built without MPI")) return false;
  return launcher == MpirunOnMpi || has_namespaces();
}

/// Returns the start of a command line that runs a program as `ranks` tasks of `launcher`.
inline Strings launch(Launcher launcher, int ranks) {
  using enum Launcher;
  const std::string count = std::to_string(ranks);
  // MPI leaks memory by design, and its search for fast networks is slow. Lockstep's waits already
  // sleep, so a yield inside MPI would only give up the core for longer.
  const Strings open_mpi =
      Strings{"--allow-run-as-root", "--oversubscribe", "-n", count} +
      Strings{"-x", "ASAN_OPTIONS=detect_leaks=0", "--mca", "mpi_yield_when_idle", "0"} +
      Strings{"--mca", "pml", "ob1", "--mca", "osc", "pt2pt"};
  switch (launcher) {
    case Supervisor: return {"env", "LOCKSTEP_RANKS=" + count};
    case Torchrun:
      return {"torchrun", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=" + count,
              "--no-python"};
    case Mpirun: return Strings{"mpirun"} + open_mpi;
    case MpirunOnMpi:
      return Strings{"mpirun", "--mca", "btl", "self,vader", "-x", "LOCKSTEP_BACKEND=mpi"} +
             open_mpi;
    case MpirunOnTwoHosts:
      return Strings{hosts_script(), "2", hosts_script(), "--mpirun"} + open_mpi;
    default: return {program_path("stand-in-launcher"), name_of(launcher).c_str(), count};
  }
}

inline Strings scenario(const std::string& name) { return {program_path("rank-scenarios"), name}; }

/// Returns what the ranks printed to stderr, without the output of the launcher and libraries.
inline Strings reports_in(const Outcome& outcome) {
  const std::string start = "rank-scenarios: ";
  Strings reports;
  for (const std::string& line : outcome.err.lines()) {
    if (line.starts_with(start)) reports.push_back(line.substr(start.size()));
  }
  return reports;
}

inline void for_each_available(std::initializer_list<Launcher> launchers,
                               const std::function<void(Launcher)>& body) {
  for (const Launcher launcher : launchers) {
    INFO("launcher ", static_cast<int>(launcher), ", ", name_of(launcher));
    if (is_available(launcher)) body(launcher);
  }
}

}  // namespace test
