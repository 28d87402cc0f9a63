#pragma once

// Passes a file descriptor between unrelated processes of the same user on one host. They connect
// through a Unix socket in Linux's abstract namespace, which needs no port and leaves no file.

#include <memory>
#include <optional>
#include <string>

#include <lockstep/core/os/file.hpp>

namespace lockstep::detail::os {

/// Listens on a named socket, and sends a descriptor to each client. The name is released when this
/// object is destroyed.
class FdServer {
 public:
  /// Starts listening on `name`. Returns null if the name is taken, and throws on any other error.
  static std::unique_ptr<FdServer> open(const std::string& name);
  explicit FdServer(int socket) : socket_(socket) {}

  /// Sends `descriptor` to each waiting client that belongs to this user. It does not block.
  void serve(int descriptor) const;

  /// Asks the server at `name` for its descriptor. Returns nothing if there is no server, or if it
  /// does not reply within a second. Throws if the server belongs to another user.
  static std::optional<int> fetch(const std::string& name);

 private:
  Descriptor socket_;
};

}  // namespace lockstep::detail::os
