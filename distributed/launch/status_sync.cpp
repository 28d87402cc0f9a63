#include <lockstep/core/message.hpp>
#include <lockstep/core/os/tcp.hpp>
#include <lockstep/distributed/job/exit_report.hpp>
#include <lockstep/distributed/job/fields.hpp>
#include <lockstep/distributed/launch/status_sync.hpp>

namespace lockstep::detail {

using State = JobStore::State;

StatusSync::StatusSync(std::unique_ptr<StatusLink> link, std::vector<int> hosts, JobStore& job,
                       int rank)
    : link_(std::move(link)), hosts_(std::move(hosts)), job_(job), rank_(rank) {
  for (int other = 0; other < job.size(); ++other) {
    if (hosts_[other] == rank) continue;
    job.mark_running(other);
    if (source_of(other) == other) peers_.push_back(other);
    if (rank == 0) last_sent_[other] = encode_status(other);
  }
}

int StatusSync::source_of(int rank) const {
  return rank_ == 0 || hosts_[rank] == rank_ ? hosts_[rank] : 0;
}

std::string StatusSync::encode_status(int rank) const {
  const JobStore::RankSlot& slot = job_.slot(rank);
  // Read this before the state. If it is set, the state that we read next is final.
  const bool is_done = slot.is_done;
  const State state = job_.state(rank);
  return FieldWriter()
      .add(rank)
      .add(static_cast<int>(state))
      .add(state == State::Failed     ? job_.failure(rank)
           : state == State::Finished ? job_.final_checksums(rank)
                                      : "")
      .add(slot.failed_step)
      .add(slot.awaited_plus_one)
      .add(rank == rank_ ? job_.stop_signal() : 0)
      .add(slot.is_lost ? 1 : 0)
      .add(is_done ? 1 : 0)
      .bytes();
}

void StatusSync::record(const std::string& status) {
  FieldReader fields(status);
  const int rank = fields.number(0, job_.size() - 1);
  const auto state = static_cast<State>(fields.number(0, static_cast<int>(State::Stopped)));
  const std::string text = fields.text();
  JobStore::RankSlot& slot = job_.slot(rank);
  slot.failed_step = fields.number<std::int64_t>(0, INT64_MAX);
  slot.awaited_plus_one = fields.number(0, job_.size());
  if (const int signal = fields.number(0, 64)) job_.request_stop(signal);
  slot.is_lost = fields.number(0, 1) == 1;
  if (state == State::Finished) job_.mark_finished(rank, text);
  if (state == State::Stopped) job_.mark_stopped(rank);
  if (state == State::Failed) job_.mark_failed(rank, text);
  if (fields.number(0, 1) == 1) slot.is_done = true;
}

/// A peer that leaves before the job has ended has failed, even if its own part was done. If the
/// job had failed before, it has only stopped.
void StatusSync::record_loss(const StatusLink::Event& loss) {
  if (job_.all_are_done()) return;
  const bool is_cause = !job_.first_failed();
  for (int rank = 0; rank < job_.size() && is_cause; ++rank) {
    if (hosts_[rank] != loss.rank) continue;
    job_.slot(rank).is_lost = true;
    if (loss.kind == StatusLink::Event::Kind::Silent) {
      job_.mark_failed(rank, message("went silent: {} has not answered for {} s", loss.text,
                                     os::TcpStream::kSilenceLimit.count()));
    } else if (rank == loss.rank) {
      job_.mark_failed(rank, kKilled);
    }
  }
  for (int rank = 0; rank < job_.size(); ++rank) {
    if (source_of(rank) != loss.rank) continue;
    job_.mark_stopped(rank);
    job_.slot(rank).is_done = true;
  }
}

void StatusSync::send_if_changed(int rank) {
  if (rank_ != 0 && hosts_[rank] != rank_) return;
  std::string status = encode_status(rank);
  if (status == last_sent_[rank]) return;
  for (const int peer : peers_) {
    if (peer != hosts_[rank]) link_->send(peer, status);
  }
  last_sent_[rank] = std::move(status);
}

void StatusSync::exchange() {
  for (const StatusLink::Event& event : link_->receive()) {
    if (event.kind == StatusLink::Event::Kind::Message) {
      record(event.text);
    } else {
      record_loss(event);
    }
  }
  // The first failure goes first, so that every host takes it for the cause.
  if (const std::optional<int> first = job_.first_failed()) send_if_changed(*first);
  for (int rank = 0; rank < job_.size(); ++rank) send_if_changed(rank);
}

bool StatusSync::finish() {
  exchange();  // A rank may have ended since the last exchange.
  return link_->finish();
}

}  // namespace lockstep::detail
