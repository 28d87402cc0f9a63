#pragma once

// All that Lockstep uses of MPI: messages between two ranks, with no call that waits. That is what
// lets a wait sleep, end at the timeout, and end when another rank fails.

#include <memory>
#include <vector>

#include <lockstep/distributed/backends/chunks.hpp>
#include <lockstep/distributed/job/launch_info.hpp>

namespace lockstep::detail::net {

inline constexpr int kAnyRank = -1;
/// Groups use the tags after this one.
inline constexpr int kStatusTag = 0;

/// Messages that are under way together. Each must be under 2 GiB.
class Messages {
 public:
  /// Gives up those that have not arrived.
  virtual ~Messages() = default;

  virtual void send(int rank, int tag, Bytes bytes) = 0;
  virtual void receive(int rank, int tag, Bytes bytes) = 0;
  /// Also what moves them on.
  virtual bool are_done() = 0;
  /// The ranks of those that are not done.
  virtual std::vector<int> missing() = 0;
};

/// The job's ranks, as MPI connects them. Any thread may use it.
class Network {
 public:
  virtual ~Network() = default;

  /// `owners` hold the messages' bytes. MPI cannot always take a message back, so they are kept
  /// for good if one is given up.
  virtual std::unique_ptr<Messages> messages(std::vector<Array> owners) = 0;
  virtual int last_tag() const = 0;
  /// Collective, at the end of a job that has gone well, on the thread that started it.
  virtual void shut_down() = 0;
};

// Defined by mpi_network.cpp or no_mpi.cpp.

/// Throws unless this build's MPI can serve that launcher.
void require_support(const LaunchInfo& launch);
/// Collective.
std::shared_ptr<Network> start(const LaunchInfo& launch);

}  // namespace lockstep::detail::net
