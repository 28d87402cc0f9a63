#include <lockstep/autograd/in_place.hpp>
#include <lockstep/core/backend.hpp>
#include <lockstep/core/captured_graph.hpp>
#include <lockstep/core/kernels.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/recording.hpp>
#include <lockstep/core/tracer.hpp>
#include <lockstep/distributed/deferring_transport.hpp>
#include <lockstep/distributed/group.hpp>
#include <lockstep/distributed/nccl/nccl_transport.hpp>
#include <lockstep/distributed/solo_transport.hpp>

namespace lockstep {
namespace detail {

using Kind = Call::Kind;

namespace {

/// Shows one stage of a call in the trace of the rank that made it, whichever thread runs it.
class TracedCall {
 public:
  TracedCall(const std::shared_ptr<Tracer>& tracer, const Call& call, const char* prefix,
             Stream* stream) {
    if (!tracer) return;
    const std::string_view purpose = call.line == 0 ? call.place.data() : "";
    const std::string_view name = purpose.starts_with("gradient bucket")
                                      ? purpose.substr(0, purpose.find(" of "))
                                      : name_of(call.kind);
    const Span::Track track = call.kind == Kind::Send   ? Span::Track::Sends
                              : call.kind == Kind::Recv ? Span::Track::Receives
                                                        : Span::Track::Collectives;
    span_.emplace(*tracer, message("{}{}", prefix, name), track,
                  call.device.is_cpu() || tracer->timed_stream() == nullptr ? nullptr : stream);
  }
  TracedCall(const TracedCall&) = delete;
  TracedCall& operator=(const TracedCall&) = delete;
  ~TracedCall() {
    if (span_) span_->close();
  }

 private:
  std::optional<OpenSpan> span_;
};

void move_in_place(Transport& transport, const Call& call, const Array& data) {
  switch (call.kind) {
    case Kind::AllReduce: return transport.all_reduce(call, data);
    case Kind::Broadcast: return transport.broadcast(call, data);
    case Kind::Send: return transport.send(call, data);
    default: return transport.recv(call, data);
  }
}

}  // namespace

void Rank::resume_postponed(const Lane* except) {
  if (postponed == nullptr || postponed == except) return;
  if (Lane* lane = postponed.exchange(nullptr)) lane->start_helper();
}

bool Rank::has_messages_under_way() const {
  return std::ranges::any_of(groups, [](const std::shared_ptr<Group>& group) {
    return std::ranges::any_of(
        group->lanes_, [](const auto& lane) { return lane.first != 0 && !lane.second.is_idle(); });
  });
}

std::exception_ptr Rank::close_groups() {
  resume_postponed();
  thread_role() = {};
  for (const auto& known : graphs) {
    if (const auto graph = known.lock()) graph->reset();
  }
  std::exception_ptr first;
  for (const auto& group : groups) {
    group->closed_ = true;
    for (auto& [key, lane] : group->lanes_) {
      if (const std::exception_ptr error = lane.drain(); !first) first = error;
    }
  }
  return first;
}

void Rank::finish_transports() {
  for (const auto& group : groups) {
    if (group->device_) group->device_->finish();
  }
}

Group::Group(std::shared_ptr<Rank> owner, std::unique_ptr<HostTransport> host, int rank,
             std::vector<int> members, std::uint64_t id)
    : owner_(std::move(owner)),
      host_(std::move(host)),
      rank_(rank),
      members_(std::move(members)),
      id_(id) {}

Transport& Group::transport_for(const Call& call) {
  if (call.device.is_cpu()) return *host_;
  if (call.device != owner_->device) {
    fail("[{}] the tensor is on {}, but this rank's device is {}", name_of(call.kind), call.device,
         owner_->device);
  }
  if (!device_) {
    device_ = size() == 1 ? std::make_unique<SoloTransport>(call.device)
                          : nccl::connect(*host_, call.device, rank_, size(), owner_->nccl_advice);
    deferring_ = std::make_unique<DeferringTransport>(*this, *device_, call.device);
  }
  // A group of one only copies, and its copies are deferred like any kernel.
  return size() > 1 && Recording::list_for(call.device) != nullptr ? *deferring_ : *device_;
}

Lane& Group::lane_for(const Call& call) {
  if (call.kind == Kind::Send) return lanes_[1 + call.peer];
  if (call.kind == Kind::Recv) return lanes_[-1 - call.peer];
  return lanes_[0];
}

template <class Step>
auto Group::communicate(const Step& step) {
  if (broken_) {
    throw dist::CollectiveError(
        "[ProcessGroup] an earlier call failed half-way, so this group cannot be used again");
  }
  try {
    return step();
  } catch (...) {
    broken_ = true;
    throw;
  }
}

std::span<const Call> Group::agree_on(const Call& call, const Array& data) {
  if (call.kind == Kind::Send) {
    communicate([&] { host_->send_call(call); });
    return {};
  }
  if (call.kind == Kind::Recv) {
    communicate([&] {
      const Call sent = host_->recv_call(call);
      if (sent.shape == call.shape && sent.dtype == call.dtype &&
          sent.device.type() == call.device.type())
        return;
      throw dist::CollectiveError(message(
          "[recv] the tensor is not like the one that was sent:\n  rank {}: {}\n  rank {}: {}",
          call.peer, sent, rank_, call));
    });
    return {};
  }
  Call numbered = call;
  numbered.number = ++collectives_;
  const std::span<const Call> calls = communicate([&] {
    return call.kind == Kind::AllReduce && data.defined() && call.device.is_cpu()
               ? host_->exchange_for_all_reduce(numbered, data)
               : host_->exchange(numbered);
  });
  // All ranks reach the same verdict and have changed nothing, so the group survives a mismatch.
  require_agreement(calls);
  return calls;
}

dist::Work Group::start(const Call& call, Transfer transfer, const StartOptions& options) {
  return submit(call, {}, std::move(transfer), options);
}

dist::Work Group::submit(const Call& call, const Array& data, Transfer transfer,
                         const StartOptions& options) {
  if (closed_) fail("[{}] this group's job has ended", name_of(call.kind));
  if (call.is_message() && !call.device.is_cpu() && Recording::current() != nullptr)
    Recording::current()->give_up("sends or receives");
  Transport& transport = transport_for(call);
  // Two edges tie the transfer to the device's other work: it waits for what was queued before
  // this call, and `Work::wait` makes what is queued afterwards wait for it.
  auto task = std::make_shared<Task>();
  task->compute_stream = &backend(call.device).compute_stream();
  Event ready = task->compute_stream->record();
  task->body =
      [this, call, data, &transport, transfer = std::move(transfer), ready = std::move(ready),
       tracer = current_tracer() != nullptr ? current_tracer()->shared_from_this() : nullptr,
       earlier = options.after != nullptr ? options.after->task_ : nullptr](Task& self) {
        if (earlier && earlier->error) std::rethrow_exception(earlier->error);
        std::optional<TracedCall> traced(std::in_place, tracer, call, "meet for ", nullptr);
        const std::span<const Call> calls = agree_on(call, data);
        transport.stream(call).wait(ready);
        traced.emplace(tracer, call, "", &transport.stream(call));
        self.result = communicate([&] { return transfer(transport, call, calls); });
        self.finished = transport.stream(call).record();
      };
  Lane& lane = lane_for(call);
  if (!call.device.is_cpu() && !call.is_message()) {
    // Putting a collective on a GPU's stream takes no time, and doing it here keeps the order of
    // all groups' collectives the program's. The GPU still carries it out in the background.
    const TraceScope traced("waiting");
    owner_->resume_postponed(&lane);
    lane.run_here(task);
    return {shared_from_this(), std::move(task)};
  }
  lane.submit(task);
  if (options.in_background) {
    if (options.at_once || call.is_message() || owner_->overlap_pays) {
      lane.start_helper();
    } else {
      owner_->resume_postponed(&lane);
      owner_->postponed = &lane;
    }
  }
  return {shared_from_this(), std::move(task)};
}

bool Group::only_reads(const Call& call) const {
  return call.kind == Kind::Send || (call.kind == Kind::Broadcast && call.peer == rank_);
}

dist::Work Group::start_in_place(const Call& call, const Tensor& tensor,
                                 const StartOptions& options) {
  const char* op = name_of(call.kind);
  const bool only_read = only_reads(call);
  const Array target = only_read ? array_of(op, tensor) : writable(op, tensor);
  const Array dense = kernels::contiguous(target);
  const auto transfer = [=](Transport& transport, const Call& agreed, std::span<const Call>) {
    move_in_place(transport, agreed, dense);
    if (!only_read && !dense.is_same_view(target)) {
      backend(agreed.device).compute_stream().wait(transport.stream(agreed).record());
      kernels::copy(dense, target);
    }
    return tensor;
  };
  return submit(call, dense, transfer, options);
}

void Group::run_in_place(const Call& call, const Tensor& tensor) {
  const char* op = name_of(call.kind);
  const Array& data = array_of(op, tensor);
  // A task costs more than a small transfer does, and most calls need nothing of what it offers.
  if (closed_ || !call.device.is_cpu() || !data.is_contiguous() || current_tracer() != nullptr ||
      !lane_for(call).is_idle()) {
    start_in_place(call, tensor).wait();
    return;
  }
  if (!only_reads(call)) writable(op, tensor);
  owner_->resume_postponed();
  agree_on(call, data);
  communicate([&] { move_in_place(*host_, call, data); });
}

std::vector<std::uint32_t> Group::share_notes(const Call& call) {
  std::vector<std::uint32_t> notes;
  start(call, [&](Transport&, const Call&, std::span<const Call> calls) {
    for (const Call& theirs : calls) notes.push_back(theirs.note);
    return Tensor();
  }).wait();
  return notes;
}

void Group::run_deferred(const std::function<void()>& transfer) {
  owner_->resume_postponed();
  lanes_[0].drain();  // The transfer talks to the other hosts, as a collective in there may.
  communicate(transfer);
}

}  // namespace detail

Tensor dist::Work::wait() const {
  const TraceScope traced("waiting");
  group_->owner().resume_postponed(task_->lane);
  task_->lane->wait(*task_);
  task_->outcome_claimed = true;
  if (task_->error) std::rethrow_exception(task_->error);
  task_->rejoin();
  return task_->result;
}

bool dist::Work::is_completed() const { return task_->lane->is_done(*task_); }

}  // namespace lockstep
