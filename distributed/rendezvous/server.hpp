#pragma once

#include <deque>
#include <map>

#include <lockstep/distributed/job/job_store.hpp>
#include <lockstep/distributed/rendezvous/connection.hpp>
#include <lockstep/distributed/rendezvous/protocol.hpp>

namespace lockstep::detail::rendezvous {

using Connections = std::map<int, Connection>;

/// Rank 0's side of protocol.hpp. Whatever a stranger sends, or fails to send, only ends that
/// stranger's connection.
class Server {
 public:
  /// `own` is rank 0's record.
  Server(std::string job_key, std::string job_name, const Member& own);

  const std::string& id() const { return id_; }
  /// Greets a new connection.
  void add(std::unique_ptr<os::TcpStream> stream);
  /// Handles the messages that have arrived. It does not block.
  void poll();

  std::vector<int> missing_ranks() const;
  /// Returns why the last connection that was turned away was, or an empty text.
  const std::string& last_refusal() const { return last_refusal_; }
  /// Starts sending the roster, and returns it with each other rank's connection. No rank may be
  /// missing.
  std::pair<Roster, Connections> finish();

 private:
  struct Newcomer {
    Connection connection;
    Greeting greeting;
    bool has_sent_challenge = false;
  };

  bool is_settled(Newcomer& newcomer);
  void admit(Connection& connection, const Member& member);

  std::string job_key_;
  std::string job_name_;
  std::string id_;
  std::vector<Member> members_;
  Connections joined_;
  std::deque<Newcomer> newcomers_;
  std::string last_refusal_;
};

}  // namespace lockstep::detail::rendezvous
