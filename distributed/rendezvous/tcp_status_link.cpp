#include <algorithm>

#include <lockstep/distributed/rendezvous/tcp_status_link.hpp>

namespace lockstep::detail::rendezvous {
namespace {

class TcpStatusLink final : public StatusLink {
 public:
  TcpStatusLink(Connections connections, const Roster& roster) : open_(std::move(connections)) {
    for (const auto& [rank, connection] : open_) host_names_[rank] = roster.members[rank].host_name;
  }

  void send(int rank, const std::string& text) override {
    if (open_.contains(rank)) open_.at(rank).send(text);
  }

  std::vector<Event> receive() override {
    std::vector<Event> events;
    for (auto entry = open_.begin(); entry != open_.end();) {
      auto& [rank, connection] = *entry;
      while (std::optional<std::string> text = connection.receive())
        events.push_back({Event::Kind::Message, rank, std::move(*text)});
      if (connection.is_open()) {
        ++entry;
        continue;
      }
      const bool is_silent = connection.state() == os::TcpStream::State::Silent;
      events.push_back({is_silent ? Event::Kind::Silent : Event::Kind::Closed, rank,
                        "the host " + host_names_[rank]});
      entry = open_.erase(entry);
    }
    return events;
  }

  bool finish() override {
    return std::ranges::all_of(open_, [](auto& entry) { return entry.second.flush(); });
  }

 private:
  Connections open_;
  std::map<int, std::string> host_names_;
};

}  // namespace

std::unique_ptr<StatusLink> make_tcp_status_link(Connections connections, const Roster& roster) {
  return std::make_unique<TcpStatusLink>(std::move(connections), roster);
}

}  // namespace lockstep::detail::rendezvous
