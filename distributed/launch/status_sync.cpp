#include <cstring>

#include <lockstep/distributed/launch/status_sync.hpp>

namespace lockstep::detail {
namespace {

struct StatusMessage {
  int rank;
  int stop_signal;
  JobStore::State state;
  bool is_done;
  std::array<char, JobStore::kMaxFailureBytes> failure;
};

Array new_status_buffer() { return Array::empty({sizeof(StatusMessage)}, DType::UInt8); }

}  // namespace

StatusSync::StatusSync(std::shared_ptr<net::Network> network, JobStore& job, int rank)
    : network_(std::move(network)), job_(job), rank_(rank), inbox_(new_status_buffer()) {
  for (int peer = 0; peer < job.size(); ++peer) {
    if (job.slot(peer).is_local) continue;
    job.mark_running(peer);
    ++unfinished_remote_ranks_;
  }
}

void StatusSync::send_status(int rank) {
  // Read this before the state. If it is set, the state that we read next is final.
  const bool is_done = job_.slot(rank).is_done;
  StatusMessage status{rank, job_.stop_signal(), job_.state(rank), is_done, {}};
  if (status.state == JobStore::State::Failed) {
    job_.failure(rank).copy(status.failure.data(), status.failure.size() - 1);
  }
  // A finished rank has no failure, so that field carries its checksums.
  if (status.state == JobStore::State::Finished)
    job_.final_checksums(rank).copy(status.failure.data(), status.failure.size() - 1);
  const Array bytes = new_status_buffer();
  std::memcpy(bytes.data(), &status, sizeof(status));
  sending_.push_back(network_->messages({bytes}));
  for (int peer = 0; peer < job_.size(); ++peer) {
    if (!job_.slot(peer).is_local) sending_.back()->send(peer, net::kStatusTag, bytes.host_bytes());
  }
}

void StatusSync::record(const Array& bytes) {
  StatusMessage status{};
  std::memcpy(&status, bytes.data(), sizeof(status));
  if (status.stop_signal != 0) job_.request_stop(status.stop_signal);
  if (status.state == JobStore::State::Finished)
    job_.mark_finished(status.rank, status.failure.data());
  if (status.state == JobStore::State::Stopped) job_.mark_stopped(status.rank);
  if (status.state == JobStore::State::Failed) job_.mark_failed(status.rank, status.failure.data());
  if (!status.is_done) return;
  job_.slot(status.rank).is_done = true;
  --unfinished_remote_ranks_;
}

void StatusSync::exchange() {
  const std::tuple now{job_.state(rank_), job_.stop_signal(), job_.slot(rank_).is_done.load()};
  // A rank sends nothing after its final status, so that no message is in flight when MPI shuts
  // down.
  if (now != last_sent_ && !std::get<bool>(last_sent_)) {
    last_sent_ = now;
    send_status(rank_);
  }
  std::erase_if(sending_, [](const auto& messages) { return messages->are_done(); });
  while (unfinished_remote_ranks_ > 0) {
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
