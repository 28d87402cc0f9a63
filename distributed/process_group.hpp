#pragma once

/// \file
/// A group of ranks, and the collectives and point-to-point operations among them.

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

/// Thrown when the ranks disagree on a collective, or when a rank has failed, has exited, or has
/// not arrived before the timeout.
class CollectiveError : public Error {
 public:
  using Error::Error;
};

/// How a reduction combines the ranks' elements.
enum class ReduceOp : std::uint8_t {
  Sum,     ///< Adds them.
  Avg,     ///< Adds them and divides by the number of ranks. It needs a floating-point tensor.
  Min,     ///< Takes the smallest, or NaN if any is NaN.
  Max,     ///< Takes the largest, or NaN if any is NaN.
  Product  ///< Multiplies them.
};

/// A handle on an operation that runs in the background. The calling thread may go on using the
/// operation's tensor. If the operation writes to it, the first use waits as `wait` does. If it
/// only reads the tensor, it reads a copy.
class Work {
 public:
  /// Waits for the operation and returns its result, which for an in-place operation is its tensor.
  /// Throws the operation's error, if it had one. An error that nobody waits for fails the rank
  /// when the rank's function returns.
  Tensor wait() const;
  /// Returns true if the operation has finished or failed, and does not wait. On a GPU, true means
  /// only that the operation has been queued there.
  bool is_completed() const;

 private:
  friend class detail::GroupImpl;
  friend struct detail::GroupAccess;
  Work(std::shared_ptr<detail::GroupImpl> group, std::shared_ptr<detail::WorkState> state)
      : group_(std::move(group)), state_(std::move(state)) {}

  std::shared_ptr<detail::GroupImpl> group_;
  std::shared_ptr<detail::WorkState> state_;
};

/// One rank's handle on a group of ranks. Copies refer to the same group, which only one thread may
/// use.
///
/// Every rank must call the same collectives in the same order. Each collective checks that before
/// any tensor changes. If the ranks disagree, all of them throw a `CollectiveError` that shows each
/// rank's collective and its place in the source. The group can still be used afterwards.
///
/// Every operation also throws a `CollectiveError` if a rank has failed or the timeout passes, and
/// an `Error` if its tensor is on neither the CPU nor `device()`. Autograd records only
/// `all_gather`.
class ProcessGroup {
 public:
  /// The place of a call in the source, which error messages show. Leave it at its default.
  using CallSite = std::source_location;

  /// Returns this rank's number in the group, from 0 to `size() - 1`.
  int rank() const;
  /// Returns the number of ranks in the group.
  int size() const;
  /// Returns this rank's number among the job's ranks on this host.
  int local_rank() const;
  /// Returns the device on which this rank should keep its model.
  Device device() const;
  /// Returns the name of the backend for CPU tensors: "shared memory", "ucx" or "mpi", followed by
  /// the simulated slow link if there is one.
  std::string backend() const;

  /// Combines all ranks' tensors element by element with `op`, and overwrites each `tensor` with
  /// the result. Every rank gets the same bits. Throws if `op` is `Avg` and the tensor is not
  /// floating-point.
  void all_reduce(const Tensor& tensor, ReduceOp op = ReduceOp::Sum,
                  CallSite site = CallSite::current()) const;
  /// Overwrites every rank's `tensor` with that of rank `root`. Throws if there is no such rank.
  void broadcast(const Tensor& tensor, int root = 0, CallSite site = CallSite::current()) const;
  /// Returns all ranks' tensors, joined along dimension 0 in rank order. Their sizes may differ in
  /// that dimension only. A tensor without dimensions counts as one row.
  ///
  /// If `tensor` requires a gradient, so does the result. Its backward adds up the ranks'
  /// gradients, so if one rank's loss uses the result, every rank's must.
  Tensor all_gather(const Tensor& tensor, CallSite site = CallSite::current()) const;
  /// Combines all ranks' tensors as `all_reduce` does, and returns this rank's shard of the rows.
  /// If the rows do not divide evenly, the first ranks get one more. Throws if the tensor has no
  /// dimensions.
  Tensor reduce_scatter(const Tensor& tensor, ReduceOp op = ReduceOp::Sum,
                        CallSite site = CallSite::current()) const;
  /// Waits until every rank has called it.
  void barrier(CallSite site = CallSite::current()) const;

  /// Sends `tensor` to rank `destination`, and may block until that rank receives it. Messages
  /// between two ranks keep their order. Throws if `destination` is this rank or does not exist.
  void send(const Tensor& tensor, int destination, CallSite site = CallSite::current()) const;
  /// Overwrites `tensor` with the next message from rank `source`. Throws if `source` is this rank
  /// or does not exist, or if the tensor that was sent has another shape, dtype or device type.
  void recv(const Tensor& tensor, int source, CallSite site = CallSite::current()) const;

  /// Starts `all_reduce` in the background. `Work::wait` returns `tensor`.
  Work all_reduce_async(const Tensor& tensor, ReduceOp op = ReduceOp::Sum,
                        CallSite site = CallSite::current()) const;
  /// Starts `broadcast` in the background. `Work::wait` returns `tensor`.
  Work broadcast_async(const Tensor& tensor, int root = 0,
                       CallSite site = CallSite::current()) const;
  /// Starts `all_gather` in the background. `Work::wait` returns the joined tensor.
  Work all_gather_async(const Tensor& tensor, CallSite site = CallSite::current()) const;
  /// Starts `reduce_scatter` in the background. `Work::wait` returns this rank's shard.
  Work reduce_scatter_async(const Tensor& tensor, ReduceOp op = ReduceOp::Sum,
                            CallSite site = CallSite::current()) const;
  /// Starts `barrier` in the background. `Work::wait` returns an undefined tensor.
  Work barrier_async(CallSite site = CallSite::current()) const;
  /// Starts `send` in the background. `Work::wait` returns `tensor`.
  Work send_async(const Tensor& tensor, int destination, CallSite site = CallSite::current()) const;
  /// Starts `recv` in the background. `Work::wait` returns `tensor`.
  Work recv_async(const Tensor& tensor, int source, CallSite site = CallSite::current()) const;

  /// Returns the sum of all ranks' `value`. It is a collective.
  double sum(double value, CallSite site = CallSite::current()) const;
  /// Returns true if `value` is true on any rank. It is a collective.
  bool any(bool value, CallSite site = CallSite::current()) const;

  /// Returns the group of the ranks that passed the same `color`. They are numbered in the order of
  /// their `key`, and then of their rank in this group. It is a collective.
  ProcessGroup split(int color, int key = 0, CallSite site = CallSite::current()) const;

 private:
  friend struct detail::GroupAccess;
  explicit ProcessGroup(std::shared_ptr<detail::GroupImpl> group) : group_(std::move(group)) {}

  std::shared_ptr<detail::GroupImpl> group_;
};

}  // namespace dist
}  // namespace lockstep
