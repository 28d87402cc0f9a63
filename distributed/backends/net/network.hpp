#pragma once

// All that Lockstep needs from a network library such as MPI: non-blocking messages between two
// ranks. Because they do not block, a waiting rank can sleep, stop at the timeout, and stop when
// another rank fails.

#include <memory>
#include <vector>

#include <lockstep/distributed/backends/chunks.hpp>
#include <lockstep/distributed/job/launch_info.hpp>

namespace lockstep::detail::net {

inline constexpr int kAnyRank = -1;
/// The tag of StatusSync's messages. Groups use the tags after it.
inline constexpr int kStatusTag = 0;

/// A set of messages that are in flight together. Each must be smaller than 2 GiB.
class Messages {
 public:
  /// Abandons the messages that are not done.
  virtual ~Messages() = default;

  virtual void send(int rank, int tag, Bytes bytes) = 0;
  virtual void receive(int rank, int tag, Bytes bytes) = 0;
  /// Makes progress on the messages, and returns true once all are done.
  virtual bool are_done() = 0;
  /// Returns the peers of the messages that are not done.
  virtual std::vector<int> missing() = 0;
};

/// The connections among all the job's ranks. Any thread may use it.
class Network {
 public:
  virtual ~Network() = default;

  /// Returns an empty set of messages whose bytes lie in `owners`. MPI cannot always cancel a
  /// message, so if one is abandoned, those arrays are kept until the process ends.
  virtual std::unique_ptr<Messages> messages(std::vector<Array> owners) = 0;
  /// Returns the highest tag that a message may have.
  virtual int last_tag() const = 0;
  /// Closes the network at the end of a successful job. Every rank must call it, on the thread that
  /// called `start`.
  virtual void shut_down() = 0;
};

// mpi_network.cpp defines these, or no_mpi.cpp in a build without MPI.

/// Throws unless this build has an MPI that works with the launcher.
void require_support(const LaunchInfo& launch);
/// Connects to the other ranks. Every rank must call it.
std::shared_ptr<Network> start(const LaunchInfo& launch);

}  // namespace lockstep::detail::net
