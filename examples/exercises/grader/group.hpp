#pragma once

// The process group that an answer gets. It passes each call on to a `dist::ProcessGroup`, and
// writes it into a log, from which the grader counts collectives and bytes.

#include <functional>
#include <memory>
#include <source_location>
#include <vector>

#include <lockstep/distributed/process_group.hpp>

namespace course {

using namespace lockstep;
using dist::ReduceOp;
using CallSite = std::source_location;
using Tensors = std::vector<Tensor>;

struct Log;

/// A handle on an operation that runs in the background. You must wait for each one.
class Work {
 public:
  /// Makes a handle without an operation, to which you can assign one later.
  Work() = default;
  /// Waits for the operation, and returns its result. A second call returns the same tensor.
  Tensor wait() const;

 private:
  friend class ProcessGroup;

  std::shared_ptr<std::function<Tensor()>> wait_;
};

/// Has the methods of `dist::ProcessGroup`, which distributed/process_group.hpp documents. Copies
/// refer to the same group. There are two differences:
///
/// - An `_async` call writes its result only when you wait for it.
/// - Autograd records none of the calls, not even `all_gather`.
class ProcessGroup {
 public:
  ProcessGroup(dist::ProcessGroup group, std::shared_ptr<Log> log);

  int rank() const;
  int size() const;

  void all_reduce(const Tensor& tensor, ReduceOp op = ReduceOp::Sum,
                  CallSite site = CallSite::current()) const;
  void broadcast(const Tensor& tensor, int root = 0, CallSite site = CallSite::current()) const;
  Tensor all_gather(const Tensor& tensor, CallSite site = CallSite::current()) const;
  Tensor reduce_scatter(const Tensor& tensor, ReduceOp op = ReduceOp::Sum,
                        CallSite site = CallSite::current()) const;
  void barrier(CallSite site = CallSite::current()) const;
  void send(const Tensor& tensor, int destination, CallSite site = CallSite::current()) const;
  void recv(const Tensor& tensor, int source, CallSite site = CallSite::current()) const;
  double sum(double value, CallSite site = CallSite::current()) const;
  bool any(bool value, CallSite site = CallSite::current()) const;

  Work all_reduce_async(const Tensor& tensor, ReduceOp op = ReduceOp::Sum,
                        CallSite site = CallSite::current()) const;
  Work broadcast_async(const Tensor& tensor, int root = 0,
                       CallSite site = CallSite::current()) const;
  Work all_gather_async(const Tensor& tensor, CallSite site = CallSite::current()) const;
  Work reduce_scatter_async(const Tensor& tensor, ReduceOp op = ReduceOp::Sum,
                            CallSite site = CallSite::current()) const;
  Work send_async(const Tensor& tensor, int destination, CallSite site = CallSite::current()) const;
  Work recv_async(const Tensor& tensor, int source, CallSite site = CallSite::current()) const;

 private:
  /// Writes a call into the log. The rank sends `share` times the tensor's bytes.
  void note(const char* name, const Tensor& tensor, double share, CallSite site,
            int peer = -1) const;
  /// Returns the handle on the call that was noted last. Its result is copied to `target`, if that
  /// is defined.
  Work in_background(const dist::Work& work, const Tensor& target = {}) const;
  /// Returns (N - 1) / N, the share of a tensor that each rank sends in half a round of a ring.
  double half_round() const;

  dist::ProcessGroup group_;
  std::shared_ptr<Log> log_;
};

}  // namespace course
