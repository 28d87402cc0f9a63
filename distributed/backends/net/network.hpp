#pragma once

// All that Lockstep needs from a network library such as UCX or MPI: non-blocking messages between
// two ranks. Because they do not block, a waiting rank can sleep, stop at the timeout, and stop
// when another rank fails.

#include <memory>
#include <vector>

#include <lockstep/distributed/backends/chunks.hpp>

namespace lockstep::detail::net {

inline constexpr int kAnyRank = -1;
/// The tags of the messages that belong to no group. The groups' tags follow them.
enum JobTag : std::uint8_t { kStatusTag, kTraceTag, kFirstGroupTag };

/// A set of messages that are in flight together. Each must be smaller than 2 GiB. Messages between
/// two ranks keep their order if they have the same tag.
class Messages {
 public:
  /// Abandons the messages that are not done.
  virtual ~Messages() = default;

  virtual void send(int rank, int tag, Bytes bytes) = 0;
  /// The message may be shorter than `bytes`.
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

  /// Returns the library's name, as `ProcessGroup::backend` gives it.
  virtual const char* name() const = 0;
  /// Returns the host of each rank. A host is known by the lowest rank on it.
  virtual const std::vector<int>& hosts() const = 0;
  /// Returns an empty set of messages whose bytes lie in `owners`. A message cannot always be
  /// cancelled, so if one is abandoned, those arrays are kept until the process ends.
  virtual std::unique_ptr<Messages> messages(std::vector<Array> owners) = 0;
  /// Lets the library accept connections and messages while the rank is busy with other work.
  virtual void make_progress() = 0;
  /// Returns the highest tag that a message may have.
  virtual int last_tag() const = 0;
  /// Closes the network at the end of a successful job. Every rank must call it, on the thread that
  /// started the network.
  virtual void shut_down() = 0;
};

/// Returns an array to hold a message of `count` bytes.
inline Array new_bytes(std::int64_t count) { return Array::empty({count}, DType::UInt8); }

/// Keeps alive, until the process ends, arrays that the library may still read or write.
void keep_until_exit(const std::vector<Array>& arrays);

}  // namespace lockstep::detail::net
