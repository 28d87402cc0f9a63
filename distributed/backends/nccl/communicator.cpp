#include <thread>
#include <utility>

#include <lockstep/core/message.hpp>
#include <lockstep/distributed/backends/nccl/communicator.hpp>
#include <lockstep/distributed/backends/nccl/nccl_thread.hpp>

namespace lockstep::detail::nccl {
namespace {

using namespace std::chrono_literals;

bool is_ready_within(std::chrono::milliseconds time, const std::future<void>& result) {
  return result.wait_for(time) == std::future_status::ready;
}

[[noreturn]] void throw_nccl_error(ncclResult_t status, ncclComm_t handle, const std::string& what,
                                   const std::string& advice) {
  throw dist::CollectiveError(message("[NCCL] {} in {}: {}; NCCL_DEBUG=WARN tells more{}",
                                      ncclGetErrorString(status), what, ncclGetLastError(handle),
                                      advice.empty() ? "" : ". " + advice));
}

/// Returns true if communicators should use NCCL's blocking mode. Non-blocking mode is the default,
/// because it can be aborted in the middle of a call, but NCCL 2.26 can hang in it.
/// NCCL_COMM_BLOCKING overrides this choice.
bool prefers_blocking() {
  int version = 0;
  ncclGetVersion(&version);
  return version >= NCCL_VERSION(2, 26, 0) && version < NCCL_VERSION(2, 27, 0);
}

}  // namespace

/// The state that the communicator shares with its watchdog and with the NCCL thread.
struct Communicator::State : std::enable_shared_from_this<State> {
  explicit State(Context given) : context(std::move(given)) {}

  // These two run on the NCCL thread.

  ncclResult_t async_status() const {
    ncclResult_t status = ncclSuccess;
    const ncclResult_t asked = ncclCommGetAsyncError(handle, &status);
    return asked == ncclSuccess ? status : asked;
  }

  /// Polls until the NCCL call that returned `status` has completed, and throws if it failed.
  void poll_to_completion(ncclResult_t status, const CollectiveDesc& desc) const {
    if (status == ncclInProgress) {
      context.gpu.poll_until(
          [&] { return abandoned || (status = async_status()) != ncclInProgress; });
      // Older versions of NCCL clean up after a non-blocking call only during the communicator's
      // next call. That must happen before this thread uses another communicator, so make a
      // harmless call now.
      if (int ranks = 0; status == ncclSuccess) status = ncclCommCount(handle, &ranks);
    }
    if (status != ncclSuccess) throw_nccl_error(status, handle, to_string(desc), context.advice);
  }

  // These two run on a thread that is waiting for NCCL or for the GPU.

  /// Rethrows any error from the NCCL thread. NCCL may notice a dead peer before the JobStore does.
  /// The JobStore's error is clearer, since it names the rank, so wait up to a second for that one.
  void take_result(std::future<void> result, const CollectiveDesc& desc) const {
    try {
      result.get();
    } catch (const dist::CollectiveError&) {
      for (auto waited = 0ms; waited < 1s; waited += 10ms) {
        context.control.check_alive(desc, 0ms);
        std::this_thread::sleep_for(10ms);
      }
      throw;
    }
  }

  /// The watchdog, which every wait for the GPU calls regularly. While this communicator has
  /// unfinished work, it throws if NCCL reports an error, a rank has failed or the timeout has
  /// passed.
  void watch(std::chrono::milliseconds waited) {
    const std::scoped_lock lock(mutex);
    cuda::Gpu& gpu = context.gpu;
    if (!in_call) {
      // The GPU cannot be queried during a graph capture. The only waits then are for an NCCL call
      // in progress.
      if (is_finished || cuda::is_capturing()) return;
      if (gpu.is_complete(queued) && gpu.is_complete(gpu.last_graph())) return;
      if (error_check.valid() && is_ready_within(0ms, error_check))
        take_result(std::move(error_check), latest);
      if (!error_check.valid()) {
        error_check = on_nccl_thread([self = shared_from_this(), desc = latest] {
          if (self->handle != nullptr) self->poll_to_completion(self->async_status(), desc);
        });
      }
    }
    context.control.check_alive(latest, waited);
  }

  const Context context;
  ncclComm_t handle = nullptr;  ///< Only the NCCL thread uses it.
  std::atomic<bool> abandoned = false;

  std::mutex mutex;       ///< Guards the members below.
  CollectiveDesc latest;  ///< The most recent operation, for error messages.
  bool in_call = false;
  bool is_finished = false;
  Event queued;                   ///< Marks the end of that operation on the stream.
  std::future<void> error_check;  ///< A pending query for errors in NCCL's background work.
};

ncclUniqueId Communicator::new_id(const Context& context) {
  ncclUniqueId id;
  // A plain wait is safe here: the caller holds the launch lock, and this call waits for no peer.
  on_nccl_thread([&] {
    context.gpu.select();
    if (const ncclResult_t status = ncclGetUniqueId(&id); status != ncclSuccess)
      throw_nccl_error(status, nullptr, "start-up", context.advice);
  }).get();
  return id;
}

Communicator::Communicator(const Context& context, const CollectiveDesc& desc,
                           const ncclUniqueId& id, int rank, int size)
    : state_(std::make_shared<State>(context)),
      watchdog_(std::make_shared<cuda::Gpu::Watchdog>(
          [state = state_](auto waited) { state->watch(waited); })) {
  context.gpu.watch(watchdog_);
  // If this throws, the half-made communicator is leaked. Aborting it could hang, and the job does
  // not yet know that this rank has failed.
  call_nccl(desc, [=](ncclComm_t& handle) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = prefers_blocking() ? 1 : 0;
    return ncclCommInitRankConfig(&handle, size, id, rank, &config);
  });
}

Communicator::~Communicator() {
  if (state_->is_finished) return;
  state_->abandoned = true;
  // Wait only briefly, because the NCCL thread may be stuck in a blocking call, and aborting can
  // hang too.
  on_nccl_thread([state = state_] {
    if (state->handle != nullptr) ncclCommAbort(std::exchange(state->handle, nullptr));
  }).wait_for(500ms);
}

void Communicator::call_nccl(const CollectiveDesc& desc,
                             std::function<ncclResult_t(ncclComm_t&)> function) {
  const auto set_in_call = [&](bool in_call) {
    const std::scoped_lock lock(state_->mutex);
    state_->latest = desc;
    state_->in_call = in_call;
  };
  set_in_call(true);
  std::future<void> result = on_nccl_thread([state = state_, desc, function = std::move(function)] {
    if (state->abandoned) fail("[NCCL] an earlier call failed, so {} was not made", desc);
    state->context.gpu.select();
    state->poll_to_completion(function(state->handle), desc);
  });
  try {
    state_->context.gpu.wait_until([&] { return is_ready_within(1ms, result); });
    state_->take_result(std::move(result), desc);
  } catch (...) {
    state_->abandoned = true;
    set_in_call(false);
    throw;
  }
  set_in_call(false);
}

void Communicator::run(const CollectiveDesc& desc, Enqueue enqueue) {
  cuda::CudaStream& stream = state_->context.stream;
  call_nccl(desc, [&stream, enqueue = std::move(enqueue)](ncclComm_t& handle) {
    return enqueue(handle, stream.use());
  });
  // Record the event only now, when NCCL's kernel is sure to be on the stream.
  const std::scoped_lock lock(state_->mutex);
  if (!cuda::is_capturing()) state_->queued = stream.record();
}

void Communicator::finish() {
  const Context& context = state_->context;
  context.stream.synchronize();
  context.gpu.wait_for(context.gpu.last_graph());
  const CollectiveDesc shutdown(CollectiveDesc::Kind::Barrier, {},
                                "the shutdown of a communicator");
  call_nccl(shutdown, [](ncclComm_t& handle) { return ncclCommFinalize(handle); });
  call_nccl(shutdown, [](ncclComm_t& handle) {
    // The handle is gone, so there is nothing to poll even if the call is still in progress.
    const ncclResult_t status = ncclCommDestroy(std::exchange(handle, nullptr));
    return status == ncclInProgress ? ncclSuccess : status;
  });
  const std::scoped_lock lock(state_->mutex);
  state_->is_finished = true;
}

}  // namespace lockstep::detail::nccl
