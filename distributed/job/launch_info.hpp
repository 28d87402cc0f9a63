#pragma once

#include <cstdint>
#include <string>

namespace lockstep::detail {

/// This process as one of the tasks that a launcher started.
struct LaunchInfo {
  enum class Kind : std::uint8_t { Torchrun, OpenMpi, Mpich, Slurm };

  Kind kind = Kind::Torchrun;
  int rank = 0;
  int size = 0;
  int local_rank = 0;
  int local_size = 0;
  /// The same for all the job's tasks on this host, and for no other job's.
  std::string identity;
  /// The process on this host that the job ends with, or 0.
  int process = 0;
  /// What all this was read from, for messages.
  std::string variables;
};

}  // namespace lockstep::detail
