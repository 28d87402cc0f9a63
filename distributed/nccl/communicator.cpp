#include <utility>

#include <lockstep/core/message.hpp>
#include <lockstep/distributed/nccl/communicator.hpp>

namespace lockstep::detail::nccl {
namespace {

/// NCCL forbids parallel calls on the communicators of one GPU, and a process has one GPU.
std::mutex nccl_mutex;

/// False while the call goes on in the background.
bool has_succeeded(ncclResult_t status, ncclComm_t handle, const std::string& what) {
  if (status == ncclSuccess || status == ncclInProgress) return status == ncclSuccess;
  throw dist::CollectiveError(message("[NCCL] {} in {}: {}; NCCL_DEBUG=WARN tells more",
                                      ncclGetErrorString(status), what, ncclGetLastError(handle)));
}

}  // namespace

/// What the watchdog shares, from whichever thread is waiting. `nccl_mutex` guards it.
struct Communicator::State {
  bool check(ncclResult_t status) const {
    return status == ncclSuccess || has_succeeded(status, handle, to_string(call));
  }

  bool is_settled() const {
    ncclResult_t status = ncclSuccess;
    check(ncclCommGetAsyncError(handle, &status));
    return check(status);
  }

  bool is_idle() const {
    return is_settled() && !cuda::is_capturing() && gpu.has_passed(queued) &&
           gpu.has_passed(gpu.last_graph());
  }

  cuda::Gpu& gpu;
  ncclComm_t handle = nullptr;
  Call call = {};     ///< The latest.
  Event queued = {};  ///< The end of the work on the stream.
};

ncclUniqueId Communicator::new_id() {
  const std::scoped_lock lock(nccl_mutex);
  ncclUniqueId id;
  has_succeeded(ncclGetUniqueId(&id), nullptr, "start-up");
  return id;
}

Communicator::Communicator(cuda::Gpu& gpu, cuda::CudaStream& stream, const HostTransport& host,
                           const Call& call, const ncclUniqueId& id, int rank, int size)
    : stream_(stream), state_(std::make_shared<State>(State{.gpu = gpu, .call = call})) {
  watchdog_ = std::make_shared<cuda::Gpu::Watchdog>([state = state_, &host](auto waited) {
    const std::scoped_lock lock(nccl_mutex);
    if (state->handle == nullptr || state->is_idle()) return;
    host.require_hope(state->call, waited);
  });
  gpu.watch(watchdog_);

  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  gpu.select();
  std::unique_lock lock(nccl_mutex);
  const ncclResult_t status = ncclCommInitRankConfig(&state_->handle, size, id, rank, &config);
  lock.unlock();
  // If this throws, the half-made communicator is left to the end of the process: aborting it can
  // hang, and the job does not know yet that this rank has failed.
  settle(status);
}

Communicator::~Communicator() {
  const std::scoped_lock lock(nccl_mutex);
  if (state_->handle != nullptr) ncclCommAbort(std::exchange(state_->handle, nullptr));
}

void Communicator::settle(ncclResult_t status) {
  state_->gpu.wait_until([&] {
    const std::scoped_lock lock(nccl_mutex);
    return state_->check(status) || state_->is_settled();
  });
  // Older NCCL tidies up after a non-blocking call only in the communicator's next one, and must
  // do so before this thread turns to another communicator.
  const std::scoped_lock lock(nccl_mutex);
  int ranks = 0;
  state_->check(ncclCommCount(state_->handle, &ranks));
}

void Communicator::run(const Call& call,
                       const std::function<ncclResult_t(ncclComm_t, cudaStream_t)>& enqueue) {
  std::unique_lock lock(nccl_mutex);
  state_->call = call;
  const ncclResult_t status = enqueue(state_->handle, stream_.use());
  lock.unlock();
  settle(status);  // Until then the kernel may not be on the stream, and an event would miss it.
  lock.lock();
  if (!cuda::is_capturing()) state_->queued = stream_.record();
}

void Communicator::finish() {
  stream_.synchronize();
  state_->gpu.wait_for(state_->gpu.last_graph());
  run(state_->call, [](ncclComm_t handle, cudaStream_t) { return ncclCommFinalize(handle); });
  const std::scoped_lock lock(nccl_mutex);
  has_succeeded(ncclCommDestroy(std::exchange(state_->handle, nullptr)), nullptr, "shutdown");
}

}  // namespace lockstep::detail::nccl
