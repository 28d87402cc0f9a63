#pragma once

#include <string>
#include <vector>

namespace lockstep::detail {

/// Connects rank 0 with the first rank of every other host, for the messages of StatusSync. It also
/// tells when one of those peers is lost. No method blocks.
class StatusLink {
 public:
  struct Event {
    enum class Kind : std::uint8_t {
      Message,
      Closed,  ///< The peer's process has ended.
      Silent,  ///< The peer's host has stopped answering.
    };
    Kind kind;
    int rank;
    std::string text;  ///< The message, or else a description of the peer's host.
  };

  virtual ~StatusLink() = default;

  virtual void send(int rank, const std::string& text) = 0;
  /// Returns what has happened since the last call. A peer is lost only once.
  virtual std::vector<Event> receive() = 0;
  /// Says that nothing more will be sent. Returns true once the link may be destroyed.
  virtual bool finish() = 0;
};

}  // namespace lockstep::detail
