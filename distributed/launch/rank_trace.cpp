#include <utility>

#include <lockstep/autograd/factories.hpp>
#include <lockstep/core/exception_text.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/tracing/trace_file.hpp>
#include <lockstep/distributed/collectives/object_collectives.hpp>
#include <lockstep/distributed/job/exit_report.hpp>
#include <lockstep/distributed/job/rank_signals.hpp>
#include <lockstep/distributed/launch/rank_trace.hpp>
#include <lockstep/distributed/profiler.hpp>

namespace lockstep::detail {
namespace {

constexpr std::chrono::milliseconds kCheckSignalsEvery{20};

/// Starts the trace file, and returns the time that all ranks use as zero.
std::int64_t agree_on_origin(const dist::ProcessGroup& world) {
  const dist::Profiler discarded(world);  // This keeps the collectives below out of the trace.
  all_or_none(world, start_trace_file);
  const Tensor origin = tensor({trace_origin()});
  world.all_reduce(origin, dist::ReduceOp::Min);
  return origin.to_vector<std::int64_t>()[0];
}

}  // namespace

void RankTrace::start(const dist::ProcessGroup& world, std::shared_ptr<JobStore> job,
                      std::shared_ptr<net::Network> network) {
  if (!has_trace_file()) return;
  job_ = std::move(job);
  network_ = std::move(network);
  rank_ = world.rank();
  title_ = message("rank {} ({})", rank_,
                   world.device().is_cpu() ? world.backend() : to_string(world.device()));
  origin_ = agree_on_origin(world);
  const std::scoped_lock lock(mutex_);
  tracer_ = std::make_shared<Tracer>(world.device());
  exchange_tracer(tracer_.get());
}

void RankTrace::wait_for_gpu() const {
  if (tracer_) tracer_->wait_for_gpu();
}

void RankTrace::finish() {
  if (!tracer_) return;
  exchange_tracer(nullptr);
  write_once();
}

/// The lock makes a second caller wait, so that it cannot end the process in the middle of a write.
void RankTrace::write_once() {
  const std::scoped_lock lock(mutex_);
  if (!tracer_ || std::exchange(written_, true)) return;
  const std::string events = trace_events(*tracer_, rank_, title_, origin_);
  if (host_of(rank_) != 0) {
    if (!send_to_rank_0(events))
      add_to_trace_file(events, origin_, message("-rank{}", host_of(rank_)));
    return;
  }
  add_to_trace_file(rank_ == 0 ? events + receive_from_other_hosts() : events, origin_);
}

/// Sends `bytes` to rank 0, or on rank 0 receives them from `peer`. Returns false if the job fails.
/// It has no timeout, because a rank that has finished may wait for the others for any time.
bool RankTrace::transfer(int peer, const Array& bytes) const {
  if (job_->first_failed()) return false;
  const std::unique_ptr<net::Messages> messages = network_->messages({bytes});
  if (rank_ == 0) {
    messages->receive(peer, net::kTraceTag, bytes.host_bytes());
  } else {
    messages->send(peer, net::kTraceTag, bytes.host_bytes());
  }
  for (; !messages->are_done(); std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
    if (job_->first_failed()) return false;
  }
  return true;
}

bool RankTrace::send_to_rank_0(const std::string& events) const {
  const std::int64_t size = std::ssize(events);
  return transfer(0, kernels::from_host(&size, {1}, DType::Int64)) &&
         transfer(0, kernels::from_host(events.data(), {size}, DType::UInt8));
}

std::string RankTrace::receive_from_other_hosts() const {
  std::string events;
  for (int rank = 0; rank < job_->size(); ++rank) {
    if (host_of(rank) == 0) continue;
    const Array size = Array::empty({1}, DType::Int64);
    if (!transfer(rank, size)) break;
    const Array text = net::new_bytes(*size.data<std::int64_t>());
    if (!transfer(rank, text)) break;
    events.append(",\n").append(reinterpret_cast<const char*>(text.data()), text.bytes());
  }
  return events;
}

void RankTrace::write_early() {
  try {
    write_once();
  } catch (...) {
    report(text_of(std::current_exception()));
  }
}

std::jthread RankTrace::write_on_signal() {
  return std::jthread([this](const std::stop_token& stop) {
    while (!stop.stop_requested() && RankSignals::fatal() == 0)
      std::this_thread::sleep_for(kCheckSignalsEvery);
    if (RankSignals::fatal() == 0) return;
    write_early();
    os::die_of(RankSignals::fatal());
  });
}

}  // namespace lockstep::detail
