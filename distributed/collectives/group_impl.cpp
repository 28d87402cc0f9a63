#include <lockstep/autograd/in_place.hpp>
#include <lockstep/core/capture/captured_graph.hpp>
#include <lockstep/core/capture/graph_capture.hpp>
#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/tracing/tracer.hpp>
#include <lockstep/distributed/backends/nccl/nccl_transport.hpp>
#include <lockstep/distributed/collectives/deferring_transport.hpp>
#include <lockstep/distributed/collectives/group_impl.hpp>
#include <lockstep/distributed/collectives/solo_transport.hpp>

namespace lockstep {
namespace detail {

using Kind = CollectiveDesc::Kind;

namespace {

/// Shows one stage of a call in the trace of the rank that made it, whichever thread runs it.
class TracedCall {
 public:
  TracedCall(const std::shared_ptr<Tracer>& tracer, const CollectiveDesc& call, const char* prefix,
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

void move_in_place(Transport& transport, const CollectiveDesc& call, const Array& data) {
  switch (call.kind) {
    case Kind::AllReduce: return transport.all_reduce(call, data);
    case Kind::Broadcast: return transport.broadcast(call, data);
    case Kind::Send: return transport.send(call, data);
    default: return transport.recv(call, data);
  }
}

}  // namespace

void RankContext::resume_postponed(const WorkQueue* except) {
  if (postponed == nullptr || postponed == except) return;
  if (WorkQueue* queue = postponed.exchange(nullptr)) queue->start_helper();
}

bool RankContext::has_messages_under_way() const {
  return std::ranges::any_of(groups, [](const std::shared_ptr<GroupImpl>& group) {
    return std::ranges::any_of(group->queues_, [](const auto& queue) {
      return queue.first != 0 && !queue.second.is_idle();
    });
  });
}

std::exception_ptr RankContext::close_groups() {
  resume_postponed();
  thread_role() = {};
  for (const auto& known : graphs) {
    if (const auto graph = known.lock()) graph->reset();
  }
  std::exception_ptr first;
  for (const auto& group : groups) {
    group->closed_ = true;
    for (auto& [key, queue] : group->queues_) {
      if (const std::exception_ptr error = queue.drain(); !first) first = error;
    }
  }
  return first;
}

void RankContext::finish_transports() {
  for (const auto& group : groups) {
    if (group->device_) group->device_->finish();
  }
}

GroupImpl::GroupImpl(std::shared_ptr<RankContext> owner, std::unique_ptr<HostTransport> host,
                     int rank, std::vector<int> members, std::uint64_t id)
    : owner_(std::move(owner)),
      host_(std::move(host)),
      rank_(rank),
      members_(std::move(members)),
      id_(id) {}

Transport& GroupImpl::transport_for(const CollectiveDesc& call) {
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
  return size() > 1 && GraphCapture::list_for(call.device) != nullptr ? *deferring_ : *device_;
}

WorkQueue& GroupImpl::queue_for(const CollectiveDesc& call) {
  if (call.kind == Kind::Send) return queues_[1 + call.peer];
  if (call.kind == Kind::Recv) return queues_[-1 - call.peer];
  return queues_[0];
}

template <class Step>
auto GroupImpl::communicate(const Step& step) {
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

std::span<const CollectiveDesc> GroupImpl::agree_on(const CollectiveDesc& call, const Array& data) {
  if (call.kind == Kind::Send) {
    communicate([&] { host_->send_call(call); });
    return {};
  }
  if (call.kind == Kind::Recv) {
    communicate([&] {
      const CollectiveDesc sent = host_->recv_call(call);
      if (sent.shape == call.shape && sent.dtype == call.dtype &&
          sent.device.type() == call.device.type())
        return;
      throw dist::CollectiveError(message(
          "[recv] the tensor is not like the one that was sent:\n  rank {}: {}\n  rank {}: {}",
          call.peer, sent, rank_, call));
    });
    return {};
  }
  CollectiveDesc numbered = call;
  numbered.number = ++collectives_;
  const std::span<const CollectiveDesc> calls = communicate([&] {
    return call.kind == Kind::AllReduce && data.defined() && call.device.is_cpu()
               ? host_->exchange_for_all_reduce(numbered, data)
               : host_->exchange(numbered);
  });
  // All ranks reach the same verdict and have changed nothing, so the group survives a mismatch.
  require_agreement(calls);
  return calls;
}

dist::Work GroupImpl::start(const CollectiveDesc& call, Transfer transfer,
                            const StartOptions& options) {
  return submit(call, {}, std::move(transfer), options);
}

dist::Work GroupImpl::submit(const CollectiveDesc& call, const Array& data, Transfer transfer,
                             const StartOptions& options) {
  if (closed_) fail("[{}] this group's job has ended", name_of(call.kind));
  if (call.is_message() && !call.device.is_cpu() && GraphCapture::current() != nullptr)
    GraphCapture::current()->give_up("sends or receives");
  Transport& transport = transport_for(call);
  // Two edges tie the transfer to the device's other work: it waits for what was queued before
  // this call, and `Work::wait` makes what is queued afterwards wait for it.
  auto task = std::make_shared<WorkState>();
  task->compute_stream = &backend(call.device).compute_stream();
  Event ready = task->compute_stream->record();
  task->body =
      [this, call, data, &transport, transfer = std::move(transfer), ready = std::move(ready),
       tracer = current_tracer() != nullptr ? current_tracer()->shared_from_this() : nullptr,
       earlier = options.after != nullptr ? options.after->task_ : nullptr](WorkState& self) {
        if (earlier && earlier->error) std::rethrow_exception(earlier->error);
        std::optional<TracedCall> traced(std::in_place, tracer, call, "meet for ", nullptr);
        const std::span<const CollectiveDesc> calls = agree_on(call, data);
        transport.stream(call).wait(ready);
        traced.emplace(tracer, call, "", &transport.stream(call));
        self.result = communicate([&] { return transfer(transport, call, calls); });
        self.finished = transport.stream(call).record();
      };
  WorkQueue& queue = queue_for(call);
  if (!call.device.is_cpu() && !call.is_message()) {
    // Putting a collective on a GPU's stream takes no time, and doing it here keeps the order of
    // all groups' collectives the program's. The GPU still carries it out in the background.
    const TraceScope traced("waiting");
    owner_->resume_postponed(&queue);
    queue.run_here(task);
    return {shared_from_this(), std::move(task)};
  }
  queue.submit(task);
  if (options.in_background) {
    if (options.at_once || call.is_message() || owner_->overlap_pays) {
      queue.start_helper();
    } else {
      owner_->resume_postponed(&queue);
      owner_->postponed = &queue;
    }
  }
  return {shared_from_this(), std::move(task)};
}

bool GroupImpl::only_reads(const CollectiveDesc& call) const {
  return call.kind == Kind::Send || (call.kind == Kind::Broadcast && call.peer == rank_);
}

dist::Work GroupImpl::start_in_place(const CollectiveDesc& call, const Tensor& tensor,
                                     const StartOptions& options) {
  const char* op = name_of(call.kind);
  const bool only_read = only_reads(call);
  const Array target = only_read ? array_of(op, tensor) : writable(op, tensor);
  const Array dense = kernels::contiguous(target);
  const auto transfer = [=](Transport& transport, const CollectiveDesc& agreed,
                            std::span<const CollectiveDesc>) {
    move_in_place(transport, agreed, dense);
    if (!only_read && !dense.is_same_view(target)) {
      backend(agreed.device).compute_stream().wait(transport.stream(agreed).record());
      kernels::copy(dense, target);
    }
    return tensor;
  };
  return submit(call, dense, transfer, options);
}

void GroupImpl::run_in_place(const CollectiveDesc& call, const Tensor& tensor) {
  const char* op = name_of(call.kind);
  const Array& data = array_of(op, tensor);
  // A task costs more than a small transfer does, and most calls need nothing of what it offers.
  if (closed_ || !call.device.is_cpu() || !data.is_contiguous() || current_tracer() != nullptr ||
      !queue_for(call).is_idle()) {
    start_in_place(call, tensor).wait();
    return;
  }
  if (!only_reads(call)) writable(op, tensor);
  owner_->resume_postponed();
  agree_on(call, data);
  communicate([&] { move_in_place(*host_, call, data); });
}

std::vector<std::uint32_t> GroupImpl::share_notes(const CollectiveDesc& call) {
  std::vector<std::uint32_t> notes;
  start(call, [&](Transport&, const CollectiveDesc&, std::span<const CollectiveDesc> calls) {
    for (const CollectiveDesc& theirs : calls) notes.push_back(theirs.note);
    return Tensor();
  }).wait();
  return notes;
}

void GroupImpl::run_deferred(const std::function<void()>& transfer) {
  owner_->resume_postponed();
  queues_[0].drain();  // The transfer talks to the other hosts, as a collective in there may.
  communicate(transfer);
}

}  // namespace detail

Tensor dist::Work::wait() const {
  const TraceScope traced("waiting");
  group_->owner().resume_postponed(task_->queue);
  task_->queue->wait(*task_);
  task_->outcome_claimed = true;
  if (task_->error) std::rethrow_exception(task_->error);
  task_->rejoin();
  return task_->result;
}

bool dist::Work::is_completed() const { return task_->queue->is_done(*task_); }

}  // namespace lockstep
