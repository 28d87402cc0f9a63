#pragma once

#include <nccl.h>

#include <lockstep/core/cuda/runtime.hpp>
#include <lockstep/distributed/transport.hpp>

namespace lockstep::detail::nccl {

/// An NCCL communicator in non-blocking mode. Every wait for it, or for the GPU behind
/// it, is a poll that also watches for a network error, a failed rank and the timeout.
class Communicator {
 public:
  static ncclUniqueId new_id();

  /// Returns once all `size` ranks have come with this `id`.
  Communicator(cuda::Gpu& gpu, cuda::CudaStream& stream, const HostTransport& host,
               const Call& call, const ncclUniqueId& id, int rank, int size);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  /// Aborts it unless `finish` has run, since a clean shutdown would wait for the other ranks.
  ~Communicator();

  /// Returns once what `enqueue` asks of NCCL is on the stream.
  void run(const Call& call, const std::function<ncclResult_t(ncclComm_t, cudaStream_t)>& enqueue);
  /// Waits for its work, and shuts down with the other ranks.
  void finish();

 private:
  struct State;

  void settle(ncclResult_t status);

  cuda::CudaStream& stream_;
  std::shared_ptr<State> state_;
  std::shared_ptr<cuda::Gpu::Watchdog> watchdog_;
};

}  // namespace lockstep::detail::nccl
