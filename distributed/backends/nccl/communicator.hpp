#pragma once

#include <nccl.h>

#include <lockstep/core/cuda/runtime.hpp>
#include <lockstep/distributed/collectives/control_channel.hpp>

namespace lockstep::detail::nccl {

/// An NCCL communicator, in either of NCCL's blocking modes. Every wait for it, or for the GPU
/// behind it, is a poll that also watches for a network error, a failed rank and the timeout.
///
/// The caller must hold the turn (see turn.hpp), unless no other thread of the rank can be calling.
class Communicator {
 public:
  /// Makes NCCL calls. It runs on another thread, so it must capture by value.
  using Enqueue = std::function<ncclResult_t(ncclComm_t, cudaStream_t)>;

  /// What a communicator works with. All but `advice` must outlive it.
  struct Context {
    cuda::Gpu& gpu;
    cuda::CudaStream& stream;
    const ControlChannel& control;
    std::string advice;  ///< Added to NCCL's errors.
  };

  static ncclUniqueId new_id(const Context& context);

  /// Returns once all `size` ranks have come with this `id`.
  Communicator(const Context& context, const CollectiveDesc& desc, const ncclUniqueId& id, int rank,
               int size);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  /// Aborts it unless `finish` has run, since a clean shutdown would wait for the other ranks.
  ~Communicator();

  /// Returns once what `enqueue` asks of NCCL is on the stream.
  void run(const CollectiveDesc& desc, Enqueue enqueue);
  /// Waits for its work, and shuts down with the other ranks.
  void finish();

 private:
  struct State;

  void call_nccl(const CollectiveDesc& desc, std::function<ncclResult_t(ncclComm_t&)> function);

  std::shared_ptr<State> state_;
  std::shared_ptr<cuda::Gpu::Watchdog> watchdog_;
};

}  // namespace lockstep::detail::nccl
