#include "grader/group.hpp"

#include <optional>

#include <lockstep/autograd/factories.hpp>

#include "grader/check.hpp"
#include "grader/log.hpp"

namespace course {
namespace {

std::int64_t bytes_in(const Tensor& tensor) {
  switch (tensor.dtype()) {
    case DType::Bool:
    case DType::UInt8: return tensor.numel();
    case DType::BFloat16: return 2 * tensor.numel();
    case DType::Float32: return 4 * tensor.numel();
    default: return 8 * tensor.numel();
  }
}

}  // namespace

Tensor Work::wait() const {
  if (!wait_) throw Error("[Work::wait] no operation has been assigned to this Work");
  return (*wait_)();
}

ProcessGroup::ProcessGroup(dist::ProcessGroup group, std::shared_ptr<Log> log)
    : group_(std::move(group)), log_(std::move(log)) {}

int ProcessGroup::rank() const { return group_.rank(); }
int ProcessGroup::size() const { return group_.size(); }
double ProcessGroup::half_round() const { return (size() - 1.0) / size(); }

void ProcessGroup::note(const char* name, const Tensor& tensor, double share, CallSite site,
                        int peer) const {
  if (!tensor.defined()) {
    throw Error(std::string("[") + name + "] the tensor at line " + std::to_string(site.line()) +
                " is undefined");
  }
  log_->add({.kind = Event::Kind::Call,
             .name = name,
             .tensor_bytes = bytes_in(tensor),
             .bytes_sent = share * static_cast<double>(bytes_in(tensor)),
             .peer = peer,
             .line = site.line()});
}

void ProcessGroup::all_reduce(const Tensor& tensor, ReduceOp op, CallSite site) const {
  note("all_reduce", tensor, 2 * half_round(), site);
  group_.all_reduce(tensor, op, site);
}
void ProcessGroup::broadcast(const Tensor& tensor, int root, CallSite site) const {
  note("broadcast", tensor, half_round(), site);
  group_.broadcast(tensor, root, site);
}
Tensor ProcessGroup::all_gather(const Tensor& tensor, CallSite site) const {
  note("all_gather", tensor, size() - 1, site);
  return group_.all_gather(tensor.detach(), site);
}
Tensor ProcessGroup::reduce_scatter(const Tensor& tensor, ReduceOp op, CallSite site) const {
  note("reduce_scatter", tensor, half_round(), site);
  return group_.reduce_scatter(tensor, op, site);
}
void ProcessGroup::barrier(CallSite site) const {
  note("barrier", zeros({0}), 0, site);
  group_.barrier(site);
}
void ProcessGroup::send(const Tensor& tensor, int destination, CallSite site) const {
  note("send", tensor, 1, site, destination);
  group_.send(tensor, destination, site);
}
void ProcessGroup::recv(const Tensor& tensor, int source, CallSite site) const {
  note("recv", tensor, 0, site, source);
  group_.recv(tensor, source, site);
}
double ProcessGroup::sum(double value, CallSite site) const {
  note("sum", tensor({value}), 2 * half_round(), site);
  return group_.sum(value, site);
}
bool ProcessGroup::any(bool value, CallSite site) const {
  note("any", tensor({value}), 2 * half_round(), site);
  return group_.any(value, site);
}

// The library makes the first use of a tensor wait for the operation that writes it. The log would
// miss such a wait. So these operations write to a copy, which `Work::wait` copies back.

Work ProcessGroup::all_reduce_async(const Tensor& tensor, ReduceOp op, CallSite site) const {
  note("all_reduce", tensor, 2 * half_round(), site);
  return in_background(group_.all_reduce_async(tensor.detach().clone(), op, site), tensor);
}
Work ProcessGroup::broadcast_async(const Tensor& tensor, int root, CallSite site) const {
  note("broadcast", tensor, half_round(), site);
  return in_background(group_.broadcast_async(tensor.detach().clone(), root, site), tensor);
}
Work ProcessGroup::recv_async(const Tensor& tensor, int source, CallSite site) const {
  note("recv", tensor, 0, site, source);
  return in_background(group_.recv_async(empty_like(tensor), source, site), tensor);
}

Work ProcessGroup::all_gather_async(const Tensor& tensor, CallSite site) const {
  note("all_gather", tensor, size() - 1, site);
  return in_background(group_.all_gather_async(tensor.detach(), site));
}
Work ProcessGroup::reduce_scatter_async(const Tensor& tensor, ReduceOp op, CallSite site) const {
  note("reduce_scatter", tensor, half_round(), site);
  return in_background(group_.reduce_scatter_async(tensor, op, site));
}
Work ProcessGroup::send_async(const Tensor& tensor, int destination, CallSite site) const {
  note("send", tensor, 1, site, destination);
  return in_background(group_.send_async(tensor, destination, site));
}

Work ProcessGroup::in_background(const dist::Work& work, const Tensor& target) const {
  log_->events.back().is_async = true;
  Event waiting = log_->events.back();
  waiting.kind = Event::Kind::Wait;
  Work handle;
  handle.wait_ = std::make_shared<std::function<Tensor()>>(
      [pending = std::optional(work), result = target, waiting, log = log_]() mutable {
        if (!pending) return result;
        log->add(waiting);
        const Tensor arrived = pending->wait();
        pending.reset();
        if (result.defined()) {
          result.detach().copy_(arrived);
        } else {
          result = arrived;
        }
        return result;
      });
  return handle;
}

}  // namespace course
