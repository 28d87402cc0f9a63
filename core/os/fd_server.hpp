#pragma once

// Passing a file descriptor between unrelated processes of one user on one host. They find each
// other by a name in the abstract socket namespace, which needs no port and leaves no file.

#include <memory>
#include <optional>
#include <string>

#include <lockstep/core/os/file.hpp>

namespace lockstep::detail::os {

/// Holds a name for as long as it lives.
class FdServer {
 public:
  /// Null if another process holds the name.
  static std::unique_ptr<FdServer> open(const std::string& name);
  explicit FdServer(int socket) : socket_(socket) {}

  /// Gives `descriptor` to this user's processes that are asking for it now. Does not wait.
  void serve(int descriptor) const;

  /// Asks the holder of `name`, and returns nothing if there is none or it is slow to answer.
  /// Throws if it is another user's.
  static std::optional<int> fetch(const std::string& name);

 private:
  Descriptor socket_;
};

}  // namespace lockstep::detail::os
