#pragma once

// IP addresses and TCP sockets, for the rendezvous of a job on several hosts. An address is a
// numeric text such as "10.0.0.1" or "fd00::1". No socket here ever blocks.

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <lockstep/core/os/file.hpp>

namespace lockstep::detail::os {

std::string host_name();
/// Returns a text that is equal for the processes that share a kernel and a network namespace.
std::string host_identity();

/// Returns the address of a host's name, IPv4 if it has one. Returns nothing for an unknown name.
std::optional<std::string> resolve(const std::string& name);
bool is_loopback(const std::string& address);
/// Returns the address from which this host would reach `address`, or nothing if it has no route.
/// It sends no packet.
std::optional<std::string> own_address_towards(const std::string& address);
/// Returns the name of the network interface that has this address, or nothing if it is down.
std::optional<std::string> interface_of(const std::string& own_address);

/// A TCP connection. The kernel probes the peer while it is idle. So a host that goes silent is
/// noticed within `kSilenceLimit`, while a process that is only busy or stopped is not.
class TcpStream {
 public:
  static constexpr std::chrono::seconds kSilenceLimit{20};
  enum class State : std::uint8_t { Open, Closed, Silent };

  /// Starts connecting. If that fails, the state changes at the next read or write.
  static std::unique_ptr<TcpStream> connect(const std::string& address, int port);
  /// Takes over a socket that does not block.
  explicit TcpStream(int socket, std::string peer = "");

  /// Appends what has arrived to `bytes`, until that has the size `most`.
  void read(std::string& bytes, std::size_t most);
  /// Writes as much of `bytes` as the kernel takes now, and removes that from it.
  void write(std::string& bytes);

  State state() const { return state_; }
  /// Returns the peer's address.
  const std::string& peer() const { return peer_; }

 private:
  void note_error();

  Descriptor socket_;
  std::string peer_;
  State state_ = State::Open;
};

class TcpListener {
 public:
  /// Listens on that address only. The port 0 means any free one. Returns null if the port is
  /// taken, and throws on any other error. It also raises the process's limit on open files as far
  /// as it may, because the usual limit is less than a large job needs.
  static std::unique_ptr<TcpListener> open(const char* op, const std::string& address, int port);
  explicit TcpListener(int socket) : socket_(socket) {}

  int port() const;
  /// Returns the next connection that is waiting, or null.
  std::unique_ptr<TcpStream> accept() const;
  /// Refuses all further connections. A port that was asked for by its number stays taken.
  void stop_listening() const;

 private:
  Descriptor socket_;
};

}  // namespace lockstep::detail::os
