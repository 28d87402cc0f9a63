#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include <lockstep/core/tracing/tracer.hpp>
#include <lockstep/distributed/backends/net/network.hpp>
#include <lockstep/distributed/job/job_store.hpp>
#include <lockstep/distributed/process_group.hpp>

namespace lockstep::detail {

/// One rank's part of the LOCKSTEP_TRACE file. It does nothing if that variable is not set.
///
/// Only the ranks on rank 0's host write to the file. The others send their spans to rank 0. If the
/// job has failed they cannot, and each of their hosts writes a file of its own.
class RankTrace : NonCopyable {
 public:
  /// Starts tracing the calling rank. All ranks must call it. Throws if the file cannot be written.
  /// `network` is null if the job does not use one.
  void start(const dist::ProcessGroup& world, std::shared_ptr<JobStore> job,
             std::shared_ptr<net::Network> network);
  /// Waits until the GPU has finished the spans so far.
  void wait_for_gpu() const;
  /// Stops tracing the calling rank, and adds its spans to the file. Throws if that fails.
  void finish();

  /// Adds the spans that have ended to the file, and prints any error. It is for another thread,
  /// which is about to end the process before the rank has finished.
  void write_early();
  /// Starts a thread that waits for `RankSignals::fatal`, calls `write_early`, and then lets the
  /// signal end the process. A signal handler cannot do that itself, because it may not allocate.
  std::jthread write_on_signal();

 private:
  void write_once();
  int host_of(int rank) const { return network_ ? network_->hosts()[rank] : 0; }
  bool transfer(int peer, const Array& bytes) const;
  bool send_to_rank_0(const std::string& events) const;
  std::string receive_from_other_hosts() const;

  std::mutex mutex_;
  std::shared_ptr<JobStore> job_;
  std::shared_ptr<net::Network> network_;
  int rank_ = 0;
  std::int64_t origin_ = 0;
  std::string title_;
  std::shared_ptr<Tracer> tracer_;
  bool written_ = false;
};

}  // namespace lockstep::detail
