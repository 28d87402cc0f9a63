#pragma once

#include <nccl.h>

#include <lockstep/core/cuda/runtime.hpp>
#include <lockstep/distributed/collectives/control_channel.hpp>

namespace lockstep::detail::nccl {

/// An NCCL communicator, in blocking or non-blocking mode. Every wait for it or for its GPU work is
/// a polling loop, which also checks for a network error, a failed rank and the timeout.
///
/// The caller must hold the launch lock (see launch_lock.hpp), unless no other thread of the rank
/// can be using NCCL.
class Communicator : NonCopyable {
 public:
  /// A function that makes NCCL calls. It runs on another thread, so it must capture by value.
  using Enqueue = std::function<ncclResult_t(ncclComm_t, cudaStream_t)>;

  /// What a communicator needs. The objects that these refer to must outlive it.
  struct Context {
    cuda::Gpu& gpu;
    cuda::CudaStream& stream;
    const ControlChannel& control;
    std::string advice;  ///< Appended to NCCL's error messages.
  };

  /// Returns the id for a new communicator. One rank makes it, and sends it to the others.
  static ncclUniqueId new_id(const Context& context);

  /// Creates the communicator, and returns once all `size` ranks have joined it with this `id`.
  Communicator(const Context& context, const CollectiveDesc& desc, const ncclUniqueId& id, int rank,
               int size);
  /// Aborts the communicator unless `finish` has run. A clean shutdown would wait for the other
  /// ranks.
  ~Communicator();

  /// Runs `enqueue`, and returns once its NCCL operations are queued on the stream.
  void run(const CollectiveDesc& desc, Enqueue enqueue);
  /// Waits for the queued work, and shuts the communicator down. All its ranks must call it.
  void finish();

 private:
  struct State;

  void call_nccl(const CollectiveDesc& desc, std::function<ncclResult_t(ncclComm_t&)> function);

  std::shared_ptr<State> state_;
  std::shared_ptr<cuda::Gpu::Watchdog> watchdog_;
};

}  // namespace lockstep::detail::nccl
