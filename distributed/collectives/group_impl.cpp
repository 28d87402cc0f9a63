// How a collective runs: agree, then transfer.
//
// First the ranks exchange descriptions of the collective over the group's control channel, and
// check that they match. Only then does a transport move the data. So a program whose ranks make
// different calls gets an error that shows those calls, instead of a hang or a wrong sum.
//
// DistributedDataParallel enters at `start_in_place`, once for each gradient bucket.

#include <lockstep/autograd/in_place.hpp>
#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/distributed/collectives/collective_span.hpp>
#include <lockstep/distributed/collectives/group_impl.hpp>

namespace lockstep::detail {

using Kind = CollectiveDesc::Kind;

dist::Work GroupImpl::start_in_place(const CollectiveDesc& desc, const Tensor& tensor,
                                     const StartOptions& options) {
  const char* op = name_of(desc.kind);
  const bool read_only = only_reads(desc);
  const Array target = read_only ? array_of(op, tensor) : writable(op, tensor);
  // Transports take contiguous arrays. Any other tensor is copied, and the result is copied back.
  const Array contiguous =
      options.copies_input ? kernels::clone(target) : kernels::contiguous(target);
  const auto transfer = [=](Transport& transport, const CollectiveDesc& agreed,
                            std::span<const CollectiveDesc>) {
    transport.run(agreed, {contiguous, contiguous});
    if (!read_only && !contiguous.is_same_view(target)) {
      backend(agreed.device).compute_stream().wait(transport.stream(agreed).record());
      kernels::copy(contiguous, target);
    }
    return tensor;
  };
  return start(desc, transfer, options, contiguous);
}

dist::Work GroupImpl::start(const CollectiveDesc& desc, Transfer transfer,
                            const StartOptions& options, const Array& data) {
  if (closed_) fail("[{}] this group's job has ended", name_of(desc.kind));
  Transport& transport = transport_for(desc);
  transport.prepare(desc);

  // On a GPU, the transfer has its own stream, and two events order it with the compute stream.
  // The transfer waits for `inputs_ready`, and `Work::wait` makes later kernels wait for
  // `finished`. On the CPU, streams and events do nothing.
  auto work = std::make_shared<WorkState>();
  work->compute_stream = &backend(desc.device).compute_stream();
  auto earlier = options.after != nullptr ? options.after->state_ : nullptr;
  work->body = [this, desc, data, &transport, transfer = std::move(transfer),
                inputs_ready = work->compute_stream->record(), tracer = share_current_tracer(),
                earlier = std::move(earlier)](WorkState& self) {
    // Do not start if the collective that this one must follow has failed.
    if (earlier && earlier->error) std::rethrow_exception(earlier->error);

    // Stage 1: agree. The spans only put the two stages on a trace's timeline.
    std::span<const CollectiveDesc> descs;
    {
      const CollectiveSpan traced(tracer.get(), desc, "meet for ");
      descs = agree(desc, data);
    }

    // Stage 2: transfer. `communicate` marks the group as broken if the transfer throws.
    Stream& stream = transport.stream(desc);
    stream.wait(inputs_ready);
    const CollectiveSpan traced(tracer.get(), desc, "", &stream);
    self.result = communicate([&] { return transfer(transport, desc, descs); });
    self.finished = stream.record();
  };
  schedule(desc, work, options);
  return {shared_from_this(), std::move(work)};
}

/// Puts `work` into its work queue, and decides which thread runs it and when.
void GroupImpl::schedule(const CollectiveDesc& desc, const std::shared_ptr<WorkState>& work,
                         const StartOptions& options) {
  WorkQueue& queue = queue_for(desc);
  if (!desc.device.is_cpu() && !desc.is_point_to_point()) {
    // The calling thread launches a GPU collective itself, so that the collectives of all groups
    // reach the GPU in the program's order. The GPU still runs it in the background.
    const TraceScope traced("waiting");
    owner_->start_lazy_work(&queue);
    return queue.run_here(work);
  }
  queue.submit(work);
  if (!options.in_background) return;  // `Work::wait` will run it.
  if (options.at_once || desc.is_point_to_point() || owner_->can_overlap) {
    return queue.start_helper();
  }
  // This rank has no spare core, so a helper thread would only slow it down. The work stays queued
  // until the rank next waits. Only one queue may hold such lazy work, so any other starts now.
  owner_->start_lazy_work(&queue);
  owner_->lazy_queue = &queue;
}

/// Waits until every rank has started its next collective, and returns their descriptions. Throws
/// if those do not match.
std::span<const CollectiveDesc> GroupImpl::agree(const CollectiveDesc& desc, const Array& data) {
  if (desc.is_point_to_point()) {
    communicate([&] { agree_with_peer(desc); });
    return {};
  }
  CollectiveDesc numbered = desc;
  numbered.number = ++collectives_;
  // To save a wait, an all-reduce on the CPU offers its first data along with its description.
  const std::span<const CollectiveDesc> descs = communicate([&] {
    return desc.kind == Kind::AllReduce && data.defined() && desc.device.is_cpu()
               ? control_->exchange_for_all_reduce(numbered, data)
               : control_->exchange(numbered);
  });
  // A mismatch does not break the group: all ranks throw the same error, and no tensor has changed.
  require_agreement(descs);
  return descs;
}

Transport& GroupImpl::transport_for(const CollectiveDesc& desc) {
  if (desc.device.is_cpu()) return *cpu_transport_;
  if (desc.device != owner_->device) {
    fail("[{}] the tensor is on {}, but this rank's device is {}", name_of(desc.kind), desc.device,
         owner_->device);
  }
  if (!device_transport_) device_transport_ = owner_->connect_device(*this);
  return *device_transport_;
}

/// All collectives share one queue, which keeps them in order. Sends to a peer and receives from it
/// each have their own, so two ranks that both send before they receive do not block each other.
WorkQueue& GroupImpl::queue_for(const CollectiveDesc& desc) {
  // Sends have the positive keys, and receives the negative ones.
  if (desc.kind == Kind::Send) return queues_[1 + desc.peer];
  if (desc.kind == Kind::Recv) return queues_[-1 - desc.peer];
  return queues_[kCollectiveQueue];
}

bool GroupImpl::only_reads(const CollectiveDesc& desc) const {
  return desc.kind == Kind::Send || (desc.kind == Kind::Broadcast && desc.peer == rank());
}

}  // namespace lockstep::detail
