#pragma once

#include <cstdint>
#include <memory>
#include <source_location>
#include <string>

#include <lockstep/autograd/tensor.hpp>
#include <lockstep/core/error.hpp>

namespace lockstep {

namespace detail {
class GroupImpl;
struct GroupAccess;
struct WorkState;
}  // namespace detail

namespace dist {

/// Ranks disagreed on a collective, or one of them is gone or did not come in time.
class CollectiveError : public Error {
 public:
  using Error::Error;
};

enum class ReduceOp : std::uint8_t { Sum, Avg, Min, Max, Product };

/// A collective that is under way. Leave its tensor alone until `wait` has returned.
class Work {
 public:
  /// Returns the result, which for an in-place collective is its tensor, or throws its error.
  /// An error that nobody waits for fails the rank when its function returns.
  Tensor wait() const;
  /// On a GPU: whether it has been queued there.
  bool is_completed() const;

 private:
  friend class detail::GroupImpl;
  friend struct detail::GroupAccess;
  Work(std::shared_ptr<detail::GroupImpl> group, std::shared_ptr<detail::WorkState> task)
      : group_(std::move(group)), task_(std::move(task)) {}

  std::shared_ptr<detail::GroupImpl> group_;
  std::shared_ptr<detail::WorkState> task_;
};

/// One rank's handle on a group of ranks. Copies are the same group; use it from one thread.
///
/// Every rank must make the same collective calls in the same order. That is checked at each call,
/// before any tensor changes: if the ranks disagree, all of them get a CollectiveError that shows
/// each one's call and where it was made. Autograd does not record collectives.
class ProcessGroup {
 public:
  using CallSite = std::source_location;

  int rank() const;
  int size() const;
  /// This rank's number among the job's ranks on this host.
  int local_rank() const;
  /// Where this rank's model belongs.
  Device device() const;
  /// What carries the CPU's collectives: "shared memory" or "mpi", and any slow link around it.
  std::string backend() const;

  /// Combines all ranks' tensors elementwise, in place. Every rank gets the same bits.
  void all_reduce(const Tensor& tensor, ReduceOp op = ReduceOp::Sum,
                  CallSite site = CallSite::current()) const;
  /// Overwrites every rank's tensor with the root's.
  void broadcast(const Tensor& tensor, int root = 0, CallSite site = CallSite::current()) const;
  /// Joins all ranks' tensors along dimension 0, where their lengths may differ. A tensor without
  /// dimensions counts as one row.
  Tensor all_gather(const Tensor& tensor, CallSite site = CallSite::current()) const;
  /// Combines all ranks' tensors, and returns this rank's share of the rows. Where they do not
  /// divide, the first ranks get one more.
  Tensor reduce_scatter(const Tensor& tensor, ReduceOp op = ReduceOp::Sum,
                        CallSite site = CallSite::current()) const;
  void barrier(CallSite site = CallSite::current()) const;

  /// May block until the peer receives. Messages between two ranks keep their order.
  void send(const Tensor& tensor, int destination, CallSite site = CallSite::current()) const;
  /// Overwrites `tensor`, whose shape and dtype must be those that were sent.
  void recv(const Tensor& tensor, int source, CallSite site = CallSite::current()) const;

  // The same, started now and finished in the background.
  Work all_reduce_async(const Tensor& tensor, ReduceOp op = ReduceOp::Sum,
                        CallSite site = CallSite::current()) const;
  Work broadcast_async(const Tensor& tensor, int root = 0,
                       CallSite site = CallSite::current()) const;
  Work all_gather_async(const Tensor& tensor, CallSite site = CallSite::current()) const;
  Work reduce_scatter_async(const Tensor& tensor, ReduceOp op = ReduceOp::Sum,
                            CallSite site = CallSite::current()) const;
  Work barrier_async(CallSite site = CallSite::current()) const;
  Work send_async(const Tensor& tensor, int destination, CallSite site = CallSite::current()) const;
  Work recv_async(const Tensor& tensor, int source, CallSite site = CallSite::current()) const;

  // Collectives on host numbers.
  double sum(double value, CallSite site = CallSite::current()) const;
  bool any(bool value, CallSite site = CallSite::current()) const;

  /// Collective. Returns the group of the ranks that gave the same `color`, numbered by `key` and
  /// then by their rank here.
  ProcessGroup split(int color, int key = 0, CallSite site = CallSite::current()) const;

 private:
  friend struct detail::GroupAccess;
  explicit ProcessGroup(std::shared_ptr<detail::GroupImpl> group) : group_(std::move(group)) {}

  std::shared_ptr<detail::GroupImpl> group_;
};

}  // namespace dist
}  // namespace lockstep
