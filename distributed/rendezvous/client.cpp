#include <functional>
#include <sstream>

#include <lockstep/core/message.hpp>
#include <lockstep/distributed/rendezvous/client.hpp>
#include <lockstep/distributed/rendezvous/crypto.hpp>
#include <lockstep/distributed/rendezvous/job_key.hpp>

namespace lockstep::detail::rendezvous {
namespace {

/// Whatever listens on a port and has not answered by then is not rank 0.
constexpr std::chrono::seconds kServerAnswersWithin{5};

class Client {
 public:
  Client(const LaunchInfo& launch, const MeetingPoint& point, const std::string& job_key,
         const Member& own, StartupWait& wait)
      : launch_(launch), point_(point), job_key_(job_key), own_(own), wait_(wait) {}

  std::pair<Roster, Connections> join() {
    for (;; wait_.pause(whom_)) {
      const std::optional<std::string> address = point_.find_address();
      if (!address) continue;
      for (const Candidate& candidate : candidates(*address)) {
        Connection server(os::TcpStream::connect(*address, candidate.port));
        if (!is_admitted(server, candidate)) continue;
        whom_ = "the other ranks to join; rank 0 names them";
        if (const std::optional<std::string> roster = next_from(server, Clock::time_point::max())) {
          Connections connections;
          connections.emplace(0, std::move(server));
          return {Roster::decode(*roster, own_.size), std::move(connections)};
        }
        whom_ = rank_0() + ", which has left";
      }
    }
  }

 private:
  /// A port on which rank 0 may be listening.
  struct Candidate {
    int port = 0;
    std::string server_id;  ///< It is empty unless it comes from the agent's store.
  };

  std::string rank_0() const {
    return message("rank 0 at port {} of {}", point_.ports[0], quote(point_.host));
  }

  /// The store's value may be left from an earlier attempt, so it is read again for every try.
  std::vector<Candidate> candidates(const std::string& address) const {
    std::vector<Candidate> found;
    if (!point_.has_agent_store) {
      for (const int port : point_.ports) found.push_back({port, ""});
      return found;
    }
    std::istringstream value(
        AgentStore{address, point_.ports[0]}.get(point_.store_key()).value_or(""));
    if (Candidate one; value >> one.port >> one.server_id) found.push_back(one);
    return found;
  }

  /// Returns the server's next message, or nothing if the connection ends or `deadline` passes.
  /// `on_garbage` is called in place of that if the message is not acceptable.
  std::optional<std::string> next_from(
      Connection& server, Clock::time_point deadline,
      const std::function<void()>& on_garbage = [] {}) {
    while (true) {
      try {
        if (std::optional<std::string> text = server.receive()) return text;
      } catch (const Error&) {
        on_garbage();
        return std::nullopt;
      }
      if (!server.is_open() || Clock::now() > deadline) return std::nullopt;
      wait_.pause(whom_);
    }
  }

  /// Returns the server's greeting if it is that of this job's rank 0.
  std::optional<Greeting> greeting_from(Connection& server, const Candidate& candidate) {
    const std::optional<std::string> text = next_from(server, Clock::now() + kServerAnswersWithin);
    if (!text) return std::nullopt;
    try {
      Greeting greeting = Greeting::decode(*text);
      if (greeting.job_name == point_.job_name &&
          (candidate.server_id.empty() || candidate.server_id == greeting.server_id))
        return greeting;
      whom_ = rank_0() + ", where another job answers";
    } catch (const Error&) {
      whom_ = rank_0() + ", where another program or release answers";
    }
    return std::nullopt;
  }

  bool is_admitted(Connection& server, const Candidate& candidate) {
    const std::optional<Greeting> greeting = greeting_from(server, candidate);
    if (!greeting) return false;
    const std::string challenge = random_text();
    server.send(challenge);
    server.start_signing(session_key(job_key_, *greeting, challenge), Connection::Side::Client);
    server.send(own_.encode());
    const auto refusal = next_from(server, Clock::now() + kServerAnswersWithin, [&] {
      fail("[{}] {} has another key than rank {}, or belongs to another job; {}", launch_.op,
           rank_0(), own_.rank, kHowToGiveKey);
    });
    if (!refusal || refusal->empty()) return refusal.has_value();
    if (!launch_.may_be_restarted) {
      fail(
          "[{}] {} refuses this task: {}; give each job its own MASTER_PORT and each task its own "
          "rank; the variables are {}",
          launch_.op, rank_0(), *refusal, launch_.variables);
    }
    whom_ = message("{}, which says that {}", rank_0(), *refusal);
    return false;
  }

  const LaunchInfo& launch_;
  const MeetingPoint& point_;
  const std::string& job_key_;
  const Member& own_;
  StartupWait& wait_;
  std::string whom_ = rank_0();
};

}  // namespace

std::pair<Roster, Connections> join(const LaunchInfo& launch, const MeetingPoint& point,
                                    const std::string& job_key, const Member& own,
                                    StartupWait& wait) {
  return Client(launch, point, job_key, own, wait).join();
}

}  // namespace lockstep::detail::rendezvous
