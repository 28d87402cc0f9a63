#pragma once

/// \file
/// Joins a job from inside a program that keeps its own `main`.

#include <memory>

#include <lockstep/distributed/run.hpp>

namespace lockstep {

namespace detail {
class Task;
struct JobAccess;
}  // namespace detail

namespace dist {

/// This process's membership of a job, which ends with the object's scope. Declare it before the
/// wrappers and loaders that use its group, and use it on the thread that made it.
class Job {
 public:
  /// Takes over the other object's job.
  Job(Job&& other) noexcept;
  Job& operator=(Job&&) = delete;
  /// Calls `finish`, and so may throw. If an exception is leaving the scope, it fails the job
  /// instead, so that the other ranks do not wait for this one.
  ~Job() noexcept(false);  // NOLINT(bugprone-exception-escape): a failure must not go unseen.

  /// Returns the group of all the job's ranks. Throws after `finish`.
  ProcessGroup& world() const;
  /// Ends this rank's part in the job. Under a launcher, it waits for the other ranks. Throws if a
  /// rank has failed, if a collective that nobody waited for has failed, or if the replicas of a
  /// model have drifted apart. Further calls do nothing.
  void finish();

 private:
  friend struct detail::JobAccess;
  explicit Job(std::unique_ptr<detail::Task> task);

  std::unique_ptr<detail::Task> task_;
  ProcessGroup* world_ = nullptr;
  int exceptions_before_;
};

/// Makes this process a rank, and returns once all ranks have joined:
///
///     const dist::Job job = dist::init();
///     dist::DistributedDataParallel model(net, job.world());
///
/// Under torchrun, mpirun or srun, the launcher's tasks are the ranks. Otherwise the job has one
/// rank, unless `options` or LOCKSTEP_RANKS ask for more. This call then runs the program again for
/// each of them, and ends the original process with their exit code.
///
/// A process may be in one job at a time. Throws if the options are invalid or the job cannot
/// start.
[[nodiscard]] Job init(const RunOptions& options = {});

}  // namespace dist

namespace detail {
/// What <lockstep/mpi.hpp> has found out about the caller's communicator.
struct MpiMembership {
  int rank, size, local_rank, local_size;
  std::uint64_t id;    ///< All members have the same, and other communicators another.
  int fortran_handle;  ///< This form of the communicator has the same type in every MPI.
  int handle_bytes;    ///< The size of an `MPI_Comm`, which tells Open MPI from MPICH.
};
dist::Job init_on(const MpiMembership& membership, const dist::RunOptions& options);
}  // namespace detail

}  // namespace lockstep
