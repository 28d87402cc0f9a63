#include <cstring>

#include <lockstep/distributed/launch/status_sync.hpp>

namespace lockstep::detail {
namespace {

struct StatusMessage {
  int rank;
  int stop_signal;
  JobStore::State state;
  bool is_done;
  std::array<char, 4000> failure;
};

Array blank_letter() { return Array::empty({sizeof(StatusMessage)}, DType::UInt8); }

}  // namespace

StatusSync::StatusSync(std::shared_ptr<net::Network> network, JobStore& job, int rank)
    : network_(std::move(network)), job_(job), rank_(rank), inbox_(blank_letter()) {
  for (int peer = 0; peer < job.size(); ++peer) {
    if (job.slot(peer).is_here) continue;
    job.mark_running(peer);
    ++awaited_;
  }
}

void StatusSync::tell_of(int rank) {
  const bool is_done = job_.slot(rank).is_done;  // Read first: the state is final by then.
  StatusMessage letter{rank, job_.stop_signal(), job_.state(rank), is_done, {}};
  if (letter.state == JobStore::State::Failed) {
    job_.failure(rank).copy(letter.failure.data(), letter.failure.size() - 1);
  }
  const Array bytes = blank_letter();
  std::memcpy(bytes.data(), &letter, sizeof(letter));
  sending_.push_back(network_->messages({bytes}));
  for (int peer = 0; peer < job_.size(); ++peer) {
    if (!job_.slot(peer).is_here) sending_.back()->send(peer, net::kStatusTag, bytes.host_bytes());
  }
}

void StatusSync::record(const Array& bytes) {
  StatusMessage letter{};
  std::memcpy(&letter, bytes.data(), sizeof(letter));
  if (letter.stop_signal != 0) job_.request_stop(letter.stop_signal);
  if (letter.state == JobStore::State::Finished) job_.mark_finished(letter.rank);
  if (letter.state == JobStore::State::Stopped) job_.mark_stopped(letter.rank);
  if (letter.state == JobStore::State::Failed) job_.mark_failed(letter.rank, letter.failure.data());
  if (!letter.is_done) return;
  job_.slot(letter.rank).is_done = true;
  --awaited_;
}

void StatusSync::exchange() {
  const std::tuple now{job_.state(rank_), job_.stop_signal(), job_.slot(rank_).is_done.load()};
  // After its last letter a rank writes no more, so that none is under way when MPI shuts down.
  if (now != told_ && !std::get<bool>(told_)) {
    told_ = now;
    tell_of(rank_);
  }
  std::erase_if(sending_, [](const auto& letters) { return letters->are_done(); });
  while (awaited_ > 0) {
    if (!receiving_) {
      receiving_ = network_->messages({inbox_});
      receiving_->receive(net::kAnyRank, net::kStatusTag, inbox_.host_bytes());
    }
    if (!receiving_->are_done()) return;
    receiving_.reset();
    record(inbox_);
  }
}

}  // namespace lockstep::detail
