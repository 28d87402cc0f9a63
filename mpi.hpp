#pragma once

/// \file
/// Makes a job of the tasks in an MPI communicator. This header needs MPI's, so
/// <lockstep/lockstep.hpp> does not include it.

#include <concepts>
#include <random>

#include <mpi.h>

#include <lockstep/distributed/init.hpp>

namespace lockstep::dist {

/// Makes the tasks of `communicator` the ranks of a job, with the same numbers. All of them must
/// call it. It may be a sub-communicator, and the other tasks need not know of Lockstep.
///
/// The program starts and ends MPI itself, and must end the job first. Lockstep's messages never
/// mix with the program's. On one host they go through shared memory. A job on several hosts needs
/// MPI_THREAD_MULTIPLE, and a Lockstep that was built with the same MPI.
///
/// Throws if MPI is not running, or if `communicator` is null or joins two groups.
template <std::same_as<MPI_Comm> Communicator>  // In MPICH, any int would convert to an MPI_Comm.
[[nodiscard]] Job init(Communicator communicator, const RunOptions& options = {}) {
  int has_started = 0, has_ended = 0, joins_two_groups = 0;
  MPI_Initialized(&has_started);
  MPI_Finalized(&has_ended);
  if (has_started == 0 || has_ended != 0)
    throw Error("[dist::init] MPI is not running; call this between MPI_Init and MPI_Finalize");
  if (communicator == MPI_COMM_NULL)
    throw Error("[dist::init] the communicator is MPI_COMM_NULL; only its members may call this");
  MPI_Comm_test_inter(communicator, &joins_two_groups);
  if (joins_two_groups != 0)
    throw Error("[dist::init] this is an intercommunicator; merge it with MPI_Intercomm_merge");

  detail::MpiMembership own{};
  MPI_Comm_rank(communicator, &own.rank);
  MPI_Comm_size(communicator, &own.size);
  MPI_Comm host = MPI_COMM_NULL;
  MPI_Comm_split_type(communicator, MPI_COMM_TYPE_SHARED, own.rank, MPI_INFO_NULL, &host);
  MPI_Comm_rank(host, &own.local_rank);
  MPI_Comm_size(host, &own.local_size);
  MPI_Comm_free(&host);

  std::random_device random;
  own.id = std::uniform_int_distribution<std::uint64_t>()(random);
  MPI_Bcast(&own.id, 1, MPI_UINT64_T, 0, communicator);
  own.fortran_handle = MPI_Comm_c2f(communicator);
  own.handle_bytes = sizeof(MPI_Comm);
  return detail::init_on(own, options);
}

}  // namespace lockstep::dist
