// Variations on the "agree, then transfer" of group_impl.cpp: a fast path for blocking operations,
// the agreement between a sender and a receiver, and collectives that have only one of the stages.

#include <lockstep/autograd/graph.hpp>
#include <lockstep/autograd/in_place.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/trace.hpp>
#include <lockstep/distributed/collectives/group_impl.hpp>

namespace lockstep::detail {

/// Making and queueing a WorkState costs more than a small transfer does. So a blocking operation
/// skips that, unless it needs something that `start` provides.
bool GroupImpl::can_run_at_once(const CollectiveDesc& desc) {
  return !closed_ && desc.device.is_cpu() && current_tracer() == nullptr &&
         queue_for(desc).is_idle();
}

void GroupImpl::run_in_place(const CollectiveDesc& desc, const Tensor& tensor) {
  const char* op = name_of(desc.kind);
  const Array& data = array_of(op, tensor);
  if (!data.is_contiguous() || !can_run_at_once(desc)) {
    start_in_place(desc, tensor).wait();
    return;
  }
  if (!only_reads(desc)) writable(op, tensor);
  owner_->start_lazy_work();
  agree(desc, data);
  communicate([&] { cpu_transport_->run(desc, {data, data}); });
}

dist::Work GroupImpl::start_async(const CollectiveDesc& desc, const Tensor& tensor,
                                  StartOptions options) {
  options.copies_input = only_reads(desc);
  dist::Work work = start_in_place(desc, tensor, options);
  if (only_reads(desc)) return work;
  // The state is held weakly, because it owns this function. While it lives, so does the group.
  work.state_->background_write = begin_background_write(
      array_of(name_of(desc.kind), tensor), [this, weak = std::weak_ptr(work.state_)] {
        if (auto state = weak.lock()) dist::Work(shared_from_this(), std::move(state)).wait();
      });
  return work;
}

/// The sender sends its description ahead of its data, and the receiver checks it. The sender does
/// not wait for the answer, so after a mismatch the receiver's group is broken.
void GroupImpl::agree_with_peer(const CollectiveDesc& desc) {
  if (desc.kind == CollectiveDesc::Kind::Send) return control_->send_value(desc, desc);
  const auto sent = control_->recv_value<CollectiveDesc>(desc);
  if (sent.shape != desc.shape || sent.dtype != desc.dtype ||
      sent.device.type() != desc.device.type()) {
    throw dist::CollectiveError(message(
        "[recv] the tensor is not like the one that was sent:\n  rank {}: {}\n  rank {}: {}",
        desc.peer, sent, rank(), desc));
  }
}

dist::Work GroupImpl::start_in_parts(const CollectiveDesc& desc, const Array& in, const Array& out,
                                     const std::vector<std::int64_t>& starts,
                                     const StartOptions& options) {
  const auto transfer = [=](Transport& transport, const CollectiveDesc& agreed, auto /*descs*/) {
    transport.run(agreed, {in, out, starts});
    return wrap(out);
  };
  return start(desc, transfer, options);
}

dist::Work GroupImpl::start_barrier(const CollectiveDesc& desc, const StartOptions& options) {
  const auto transfer = [](Transport& transport, const CollectiveDesc& agreed, auto /*descs*/) {
    transport.barrier(agreed);
    return Tensor();
  };
  return start(desc, transfer, options);
}

std::vector<std::uint32_t> GroupImpl::exchange_payloads(const CollectiveDesc& desc) {
  std::vector<std::uint32_t> payloads;
  payloads.reserve(size());
  const auto collect = [&](Transport&, const CollectiveDesc&,
                           std::span<const CollectiveDesc> descs) {
    for (const CollectiveDesc& theirs : descs) payloads.push_back(theirs.payload);
    return Tensor();
  };
  if (can_run_at_once(desc)) {
    owner_->start_lazy_work();
    collect(*cpu_transport_, desc, agree(desc, {}));
  } else {
    start(desc, collect).wait();
  }
  return payloads;
}

void GroupImpl::run_agreed_transfer(const std::function<void()>& transfer) {
  owner_->start_lazy_work();
  // The transfer may use the control channel, so the queued collectives must be done with it.
  queues_[kCollectiveQueue].drain();
  communicate(transfer);
}

}  // namespace lockstep::detail
