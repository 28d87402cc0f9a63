#pragma once

#include <lockstep/core/os/tcp.hpp>

namespace lockstep::detail::rendezvous {

/// Sends and receives whole messages over TCP, without blocking. On the wire, each message is one
/// field (see job/fields.hpp).
class Connection {
 public:
  enum class Side : std::uint8_t { Server, Client };

  explicit Connection(std::unique_ptr<os::TcpStream> stream) : stream_(std::move(stream)) {}

  /// From now on, each message in either direction ends in a MAC. That covers the sender's side and
  /// the message's number too, so a message cannot be forged, repeated or sent back.
  void start_signing(std::string session_key, Side own);

  void send(const std::string& text);
  /// Sends a message that the peer is sure to refuse, and that reveals nothing about the key.
  void send_unsigned_refusal();
  /// Returns the next message if it has arrived. Throws an `Error` if it is too long, or if its MAC
  /// is wrong. It also goes on with sending.
  std::optional<std::string> receive();
  /// Goes on with sending. Returns true once all is sent, or cannot be sent any more.
  bool flush();

  /// Messages that came before the connection ended can still be received.
  os::TcpStream::State state() const { return stream_->state(); }
  bool is_open() const { return state() == os::TcpStream::State::Open; }
  const std::string& peer() const { return stream_->peer(); }

 private:
  std::string mac_for(std::string_view text, Side sender, std::int64_t number) const;

  std::unique_ptr<os::TcpStream> stream_;
  std::string incoming_;
  std::string outgoing_;
  std::string session_key_;
  Side side_ = Side::Server;
  // These two count the signed messages.
  std::int64_t sent_ = 0;
  std::int64_t received_ = 0;
};

}  // namespace lockstep::detail::rendezvous
