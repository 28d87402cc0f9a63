#include <cstring>
#include <map>
#include <utility>

#include <lockstep/core/message.hpp>
#include <lockstep/core/os/tcp.hpp>
#include <lockstep/distributed/backends/net/heartbeat_link.hpp>
#include <lockstep/distributed/job/fields.hpp>
#include <lockstep/distributed/job/job_store.hpp>

namespace lockstep::detail::net {
namespace {

constexpr std::chrono::seconds kBeatEvery{2};
constexpr std::int64_t kMaxStatusBytes = std::int64_t{2} * JobStore::kMaxFailureBytes;

class HeartbeatLink final : public StatusLink {
 public:
  HeartbeatLink(std::shared_ptr<Network> network, int rank)
      : network_(std::move(network)), rank_(rank) {
    for (const int host : network_->hosts()) {
      if (host != rank && (host == 0 || rank == 0)) missed_beats_[host] = 0;
    }
    for (const auto& [peer, missed] : missed_beats_) peers_.push_back(peer);
  }

  void send(int rank, const std::string& text) override {
    if (!has_finished_) post(rank, kText, text);
  }

  std::vector<Event> receive() override {
    std::vector<Event> events;
    std::erase_if(sending_, [](const auto& messages) { return messages->are_done(); });
    while (!missed_beats_.empty() && has_arrived()) {
      FieldReader fields({reinterpret_cast<const char*>(inbox_.data()), kMaxStatusBytes});
      const int peer = fields.number(0, JobStore::kMaxRanks);
      const int kind = fields.number<int>(kText, kGoodbye);
      if (kind == kText) events.push_back({Event::Kind::Message, peer, fields.text()});
      if (missed_beats_.contains(peer)) missed_beats_[peer] = 0;
      if (kind == kGoodbye) missed_beats_.erase(peer);
    }
    if (Clock::now() - last_beat_ >= kBeatEvery) beat(events);
    return events;
  }

  // No message may be in flight when MPI shuts down, so each end waits for the other's goodbye.
  bool finish() override {
    if (!std::exchange(has_finished_, true)) {
      for (const int peer : peers_) post(peer, kGoodbye);
    }
    return missed_beats_.empty() && sending_.empty();
  }

 private:
  enum Kind : std::uint8_t { kText, kBeat, kGoodbye };

  void post(int rank, Kind kind, const std::string& text = "") {
    const std::string fields = FieldWriter().add(rank_).add(kind).add(text).bytes();
    const Array bytes = new_bytes(std::ssize(fields));
    std::memcpy(bytes.data(), fields.data(), fields.size());
    sending_.push_back(network_->messages({bytes}));
    sending_.back()->send(rank, kStatusTag, bytes.host_bytes());
  }

  bool has_arrived() {
    if (!receiving_) {
      receiving_ = network_->messages({inbox_});
      receiving_->receive(kAnyRank, kStatusTag, inbox_.host_bytes());
    }
    if (!receiving_->are_done()) return false;
    receiving_.reset();
    return true;
  }

  /// Silence is counted in this rank's own beats, so a job that was suspended as a whole lives on.
  void beat(std::vector<Event>& events) {
    last_beat_ = Clock::now();
    for (const int peer : peers_) {
      if (!has_finished_) post(peer, kBeat);
      if (!missed_beats_.contains(peer)) continue;
      if (++missed_beats_[peer] * kBeatEvery <= os::TcpStream::kSilenceLimit) continue;
      missed_beats_.erase(peer);
      events.push_back({Event::Kind::Silent, peer, message("the host of rank {}", peer)});
    }
  }

  std::shared_ptr<Network> network_;
  int rank_;
  std::vector<int> peers_;
  std::map<int, int> missed_beats_;  ///< It has the peers that may still send.
  Clock::time_point last_beat_ = Clock::now();
  bool has_finished_ = false;
  Array inbox_ = new_bytes(kMaxStatusBytes);
  std::vector<std::unique_ptr<Messages>> sending_;
  std::unique_ptr<Messages> receiving_;
};

}  // namespace

std::unique_ptr<StatusLink> make_heartbeat_link(std::shared_ptr<Network> network, int rank) {
  return std::make_unique<HeartbeatLink>(std::move(network), rank);
}

}  // namespace lockstep::detail::net
