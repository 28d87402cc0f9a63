#pragma once

// A client for the key-value store (c10d's TCPStore) with which torchrun's agent occupies
// MASTER_PORT. Rank 0 therefore listens on another port, and leaves that port's number in the
// store. Anyone who reaches the store can read and change it, so it is given nothing else.

#include <optional>
#include <string>

namespace lockstep::detail::rendezvous {

/// The store at an address and a port. Each method makes its own connection, and fails if the store
/// does not answer within a few seconds.
struct AgentStore {
  /// Returns false if it fails.
  bool set(const std::string& key, const std::string& value) const;
  /// Returns nothing if it fails, or if the key has no value.
  std::optional<std::string> get(const std::string& key) const;

  std::string address;
  int port;
};

}  // namespace lockstep::detail::rendezvous
