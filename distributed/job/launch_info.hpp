#pragma once

#include <cstdint>
#include <string>

namespace lockstep::detail {

/// This process's place in a job that a launcher, such as torchrun or mpirun, has started.
struct LaunchInfo {
  enum class Kind : std::uint8_t { Torchrun, OpenMpi, Mpich, Slurm };

  Kind kind = Kind::Torchrun;
  int rank = 0;
  int size = 0;
  int local_rank = 0;
  int local_size = 0;
  /// A text that all the job's tasks on this host share, and no other job's tasks do.
  std::string identity;
  /// The id of the launcher's process on this host, or 0. If that process ends, so does the job.
  int process = 0;
  /// The environment variables that these fields were read from, for error messages.
  std::string variables;
};

}  // namespace lockstep::detail
