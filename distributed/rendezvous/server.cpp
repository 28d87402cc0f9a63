#include <lockstep/core/message.hpp>
#include <lockstep/distributed/rendezvous/crypto.hpp>
#include <lockstep/distributed/rendezvous/server.hpp>

namespace lockstep::detail::rendezvous {
namespace {

/// Beyond this many connections that have not proved the key, the oldest is closed. A real rank
/// answers at once, and tries again if it was closed, so idle connections cannot keep it out.
constexpr std::size_t kMaxNewcomers = 256;

}  // namespace

Server::Server(std::string job_key, std::string job_name, const Member& own)
    : job_key_(std::move(job_key)),
      job_name_(std::move(job_name)),
      id_(random_text()),
      members_(own.size) {
  members_[0] = own;
}

void Server::add(std::unique_ptr<os::TcpStream> stream) {
  if (newcomers_.size() == kMaxNewcomers) newcomers_.pop_front();
  newcomers_.push_back({Connection(std::move(stream)), {job_name_, id_, random_text()}});
  newcomers_.back().connection.send(newcomers_.back().greeting.encode());
}

void Server::poll() {
  // A rank that has died since it joined makes room for the one that replaces it.
  for (auto entry = joined_.begin(); entry != joined_.end();) {
    Connection& connection = entry->second;
    entry = connection.receive() || !connection.is_open() ? joined_.erase(entry) : ++entry;
  }
  for (auto newcomer = newcomers_.begin(); newcomer != newcomers_.end();)
    newcomer = is_settled(*newcomer) ? newcomers_.erase(newcomer) : ++newcomer;
}

/// Returns true once the newcomer has joined, has been turned away, or has left.
bool Server::is_settled(Newcomer& newcomer) {
  Connection& connection = newcomer.connection;
  try {
    while (const std::optional<std::string> text = connection.receive()) {
      if (newcomer.has_sent_challenge) {
        admit(connection, Member::decode(*text));
        return true;
      }
      connection.start_signing(session_key(job_key_, newcomer.greeting, *text),
                               Connection::Side::Server);
      newcomer.has_sent_challenge = true;
    }
    return !connection.is_open();
  } catch (const Error&) {
    last_refusal_ = message("{} did not prove the job's key", connection.peer());
    connection.send_unsigned_refusal();
    return true;
  }
}

void Server::admit(Connection& connection, const Member& member) {
  std::string refusal;
  if (member.size != std::ssize(members_)) {
    refusal = message("the job there has {} ranks, not {}", members_.size(), member.size);
  } else if (member.command != members_[0].command) {
    refusal =
        "the job there has another command line (if that is meant, give all of its tasks the same "
        "LOCKSTEP_JOB_NAME)";
  } else if (member.rank == 0 || joined_.contains(member.rank)) {
    refusal = message("the job there has a rank {} already", member.rank);
  }
  connection.send(refusal);
  if (!refusal.empty()) {
    last_refusal_ = message("{} was told that {}", connection.peer(), refusal);
    return;
  }
  members_[member.rank] = member;
  joined_.emplace(member.rank, std::move(connection));
}

std::vector<int> Server::missing_ranks() const {
  std::vector<int> missing;
  for (int rank = 1; rank < std::ssize(members_); ++rank) {
    if (!joined_.contains(rank)) missing.push_back(rank);
  }
  return missing;
}

std::pair<Roster, Connections> Server::finish() {
  Roster roster{random_text(), members_};
  const std::string bytes = roster.encode();
  for (auto& [rank, connection] : joined_) connection.send(bytes);
  return {std::move(roster), std::move(joined_)};
}

}  // namespace lockstep::detail::rendezvous
