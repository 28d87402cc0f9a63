#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace lockstep::detail {

/// This process's place in a job that a launcher, such as torchrun or mpirun, has started.
struct LaunchInfo {
  enum class Kind : std::uint8_t { Torchrun, OpenMpi, Mpich, Slurm, Communicator };
  /// An MPI communicator of the program's, which may hold only some of the launcher's tasks.
  struct Communicator {
    int fortran_handle;
    int handle_bytes;
    int host_rank, host_size;  ///< These count all of the launcher's tasks on this host.
  };

  const char* op = "dist::run";  ///< The function that the program has called, for error messages.
  Kind kind = Kind::Torchrun;
  int rank = 0;
  int size = 0;
  int local_rank = 0;
  int local_size = 0;  ///< It is 0 if the launcher does not say. The rendezvous then works it out.
  /// The launcher's number for this node. It tells nodes apart that are on one machine.
  std::string node = {};
  bool offers_mpi = false;        ///< MPI can start under this launcher.
  bool may_be_restarted = false;  ///< The ranks are started again after a failure.
  /// A text that all the job's tasks on this host share, and no other job's tasks do.
  std::string identity;
  /// The id of the launcher's process on this host, or 0. If that process ends, so does the job.
  int process = 0;
  /// The environment variables that these fields were read from, for error messages.
  std::string variables;
  std::optional<Communicator> communicator = {};  ///< Set if its members are the job.
};

}  // namespace lockstep::detail
