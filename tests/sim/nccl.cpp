// The simulated NCCL. It connects real processes, in blocking or non-blocking mode.
//
// In non-blocking mode, every call returns ncclInProgress, and reaches its stream only during a
// later poll. So a caller that records an event too early gets a race. In blocking mode, a call
// returns only when all ranks have made it, so it hangs if one of them has died.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>
#include <thread>
#include <utility>

#include <nccl.h>

#include "bfloat16.hpp"
#include "machine.hpp"
#include "mailbox.hpp"
#include "topology.hpp"

namespace sim {
namespace {

using Messages = std::vector<std::string>;

struct Collective {
  std::string name;
  /// The call's arguments as text. They must be the same on every rank.
  std::string arguments;
  cudaStream_t stream;
  const void* input;
  std::size_t input_bytes;
  void* output;
  std::size_t output_bytes;
  std::function<std::string(const Messages& inputs)> result;
  bool posted = false;
};

template <class Body>
auto with_type(ncclDataType_t type, const Body& body) {
  switch (type) {
    case ncclUint8: return body(std::uint8_t{});
    case ncclInt32: return body(std::int32_t{});
    case ncclInt64: return body(std::int64_t{});
    case ncclBfloat16: return body(BFloat16{});
    case ncclFloat32: return body(float{});
    case ncclFloat64: return body(double{});
    default: fault("that NCCL type is not simulated");
  }
}

std::size_t bytes_of(std::size_t count, ncclDataType_t type) {
  return count * with_type(type, [](auto zero) { return sizeof(zero); });
}

/// Reduces from the last rank to the first. Real NCCL chooses its own order, so no test may rely on
/// the CPU backend's. A minimum or a maximum ignores NaN.
std::string reduce(const Messages& inputs, ncclDataType_t type, ncclRedOp_t op) {
  return with_type(type, [&]<class T>(T /*zero*/) {
    const auto element = [&](std::size_t rank, std::size_t at) {
      T value{};
      std::memcpy(static_cast<void*>(&value), &inputs[rank][at], sizeof(T));
      return op == ncclAvg ? T(value * T(T{1} / T(inputs.size()))) : value;
    };
    std::string result = inputs[0];
    for (std::size_t at = 0; at < result.size(); at += sizeof(T)) {
      T total = element(inputs.size() - 1, at);
      for (std::size_t rank = inputs.size() - 1; rank-- > 0;) {
        const T value = element(rank, at);
        const bool is_extreme = op == ncclMin || op == ncclMax;
        total = is_extreme && std::isnan(static_cast<double>(total)) ? value
                : op == ncclProd                                     ? T(total * value)
                : op == ncclMin                                      ? std::min(total, value)
                : op == ncclMax                                      ? std::max(total, value)
                                                                     : T(total + value);
      }
      std::memcpy(&result[at], &total, sizeof(T));
    }
    return result;
  });
}

std::string listed(std::initializer_list<std::size_t> numbers) {
  std::string text;
  for (const std::size_t number : numbers) text += " " + std::to_string(number);
  return text;
}

thread_local int group_depth = 0;
/// The communicator that the calls since ncclGroupStart have used.
thread_local ncclComm_t grouped = nullptr;
thread_local std::string nccl_error_text = "simulated";

/// For each GPU, the thread that calls NCCL, and the communicator that it used last.
std::map<int, std::thread::id> calling_threads;
std::map<int, ncclComm_t> latest;

}  // namespace
}  // namespace sim

struct ncclComm {  // NOLINT(readability-identifier-naming): NCCL's header names it.
  sim::Mailbox mailbox;
  int rank;
  int size;
  int device;
  bool blocking;
  sim::Obstacle obstacle = {};
  std::deque<sim::Collective> queue = {};
  ncclResult_t error = ncclSuccess;
  bool finalized = false;
  std::shared_ptr<void> held_by_graphs = std::make_shared<char>();
};

namespace sim {
namespace {

bool advance(ncclComm& comm);

/// Completes as many queued calls as it can, and returns the communicator's status.
ncclResult_t make_progress(ncclComm& comm) {
  {
    const std::scoped_lock lock(machine().mutex);
    if (machine().network_broken) comm.error = ncclRemoteError;
    while (comm.error == ncclSuccess && !comm.queue.empty() && advance(comm))
      comm.queue.pop_front();
    if (comm.error != ncclSuccess || comm.queue.empty()) return comm.error;
  }
  comm.mailbox.await_round();  // Sleep, so that the other ranks can use the core.
  return ncclInProgress;
}

ncclResult_t complete(ncclComm& comm) {
  ncclResult_t status = ncclInProgress;
  while (status == ncclInProgress) status = make_progress(comm);
  return status;
}

ncclResult_t end_call(ncclComm& comm) { return comm.blocking ? complete(comm) : ncclInProgress; }

void require_one_thread(const ncclComm& comm) {
  const std::thread::id self = std::this_thread::get_id();
  if (calling_threads.try_emplace(comm.device, self).first->second != self)
    fault("two threads called NCCL on one GPU");
}

ncclResult_t submit(ncclComm_t comm, Collective collective) {
  {
    const std::scoped_lock lock(machine().mutex);
    require_one_thread(*comm);
    ncclComm_t before = std::exchange(latest[comm->device], comm);
    if (before != nullptr && before != grouped && !before->queue.empty())
      fault("NCCL was called while the call before was still in progress");
    comm->queue.push_back(std::move(collective));
  }
  if (group_depth == 0) return end_call(*comm);
  if (grouped != nullptr && grouped != comm) fault("a group is simulated only on one communicator");
  grouped = comm;
  return ncclSuccess;
}

/// Sets the communicator's error and returns true if its ranks cannot connect. NCCL connects GPUs
/// at the first transfer, so a hidden GPU fails only then.
bool is_refused(ncclComm& comm, bool moves_data) {
  using enum Obstacle::Kind;
  const Obstacle::Kind kind = comm.obstacle.kind;
  if (kind == None || (kind == HiddenGpu && !moves_data)) return false;
  comm.error = kind == DuplicateGpu ? ncclInvalidUsage
               : kind == NoNetwork  ? ncclSystemError
                                    : ncclUnhandledCudaError;
  nccl_error_text = comm.obstacle.text;
  return true;
}

/// Runs `body` as an operation on the collective's stream. It switches to the communicator's
/// device, as NCCL does on its own thread.
void on_stream(ncclComm& comm, const Collective& collective,
               const std::function<void(Operation&)>& body) {
  if (collective.stream == nullptr || collective.stream->device != comm.device) {
    fault(collective.name + " was given a stream of the wrong device");
  }
  const AsDevice as_device(comm.device);
  Operation operation(collective.name.c_str(), collective.stream);
  body(operation);
}

/// Advances the first queued call, and returns true once it is done.
bool advance(ncclComm& comm) {
  if (machine().nccl_stalled) return false;
  Collective& collective = comm.queue.front();
  const auto make_replay = [&comm, hold = comm.held_by_graphs](Collective kept) {
    return [&comm, hold, kept = std::move(kept)](cudaStream_t stream) {
      Collective replayed = kept;
      replayed.stream = stream;
      {
        const std::scoped_lock lock(machine().mutex);
        if (!comm.queue.empty()) fault("a graph was launched during a call of its communicator");
        comm.queue.push_back(std::move(replayed));
      }
      complete(comm);
    };
  };
  if (collective.stream != nullptr && collective.stream->capture)
    return captured(collective.stream, make_replay(collective));
  const std::string header = collective.name + collective.arguments + "\n";
  const bool moves_data = collective.name != "init" && collective.name != "finalize";
  if (is_refused(comm, moves_data)) return true;
  if (!std::exchange(collective.posted, true)) {
    std::string message = header;
    if (moves_data) {
      ++machine().counters.launches;
      on_stream(comm, collective, [&](Operation& operation) {
        operation.reads(collective.input, collective.input_bytes);
        message.append(static_cast<const char*>(collective.input), collective.input_bytes);
      });
    } else {
      message += describe_rank(comm.device);
    }
    comm.mailbox.post(message);
  }
  std::optional<Messages> inputs = comm.mailbox.collect();
  if (!inputs) return false;
  for (std::string& input : *inputs) {
    if (!input.starts_with(header)) {
      fault("the ranks' collectives do not match: " + header + "against " +
            input.substr(0, input.find('\n')));
    }
    input.erase(0, header.size());
  }
  if (!moves_data) {
    comm.obstacle = find_obstacle(*inputs);
    is_refused(comm, moves_data);
    return true;
  }
  on_stream(comm, collective, [&](Operation& operation) {
    operation.reads(collective.input, collective.input_bytes);
    operation.writes(collective.output, collective.output_bytes);
    collective.result(*inputs).copy(static_cast<char*>(collective.output), collective.output_bytes);
  });
  return true;
}

/// Returns a collective that moves no data, and only waits for all ranks.
Collective barrier_named(const char* name) {
  return {name, "", nullptr, nullptr, 0, nullptr, 0, nullptr};
}

/// Copies the root's `input` to `output` on every rank whose `output` is not null.
ncclResult_t transfer(const char* name, const void* input, void* output, std::size_t count,
                      ncclDataType_t type, int root, ncclComm_t comm, cudaStream_t stream) {
  const std::size_t bytes = bytes_of(count, type);
  return submit(comm, {name, listed({count, type, std::size_t(root)}), stream, input,
                       comm->rank == root ? bytes : 0, output, output != nullptr ? bytes : 0,
                       [root](const Messages& inputs) { return inputs[root]; }});
}

void require_pair(ncclComm_t comm, int peer) {
  if (comm->size != 2 || peer != 1 - comm->rank) fault("send and recv are simulated only in pairs");
}

}  // namespace
}  // namespace sim

using namespace sim;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

const char* ncclGetErrorString(ncclResult_t result) {
  switch (result) {
    case ncclRemoteError: return "network error";
    case ncclSystemError: return "system error";
    case ncclUnhandledCudaError: return "unhandled cuda error";
    default: return "invalid usage";
  }
}
const char* ncclGetLastError(ncclComm_t /*comm*/) { return nccl_error_text.c_str(); }

ncclResult_t ncclGetVersion(int* version) {
  const char* pretended = std::getenv("LOCKSTEP_SIM_NCCL_VERSION");
  *version = pretended != nullptr ? std::stoi(pretended) : NCCL_VERSION_CODE;
  return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  // The id starts with a zero byte, to catch code that treats it as a C string.
  *id = {};
  Mailbox::make_memory().copy(id->internal + 1, sizeof(id->internal) - 2);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  const char* overridden = std::getenv("NCCL_COMM_BLOCKING");
  const bool blocking = (overridden != nullptr ? std::stoi(overridden) : config->blocking) != 0;
  int version = 0;
  ncclGetVersion(&version);
  if (!blocking && version / 100 == 226) fault("NCCL 2.26 can hang in non-blocking mode");
  {
    const std::scoped_lock lock(machine().mutex);
    ++machine().counters.communicators;
    *comm =
        new ncclComm{Mailbox(id.internal + 1, rank, size), rank, size, current_device(), blocking};
  }
  return submit(*comm, barrier_named("init"));
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* status) {
  {
    const std::scoped_lock lock(machine().mutex);
    require_one_thread(*comm);
  }
  *status = make_progress(*comm);
  return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int* ranks) {
  *ranks = comm->size;
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  if (comm->held_by_graphs.use_count() > 1)
    fault("a communicator was finalized while a graph still used it");
  comm->finalized = true;
  return submit(comm, barrier_named("finalize"));
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  const std::scoped_lock lock(machine().mutex);
  require_one_thread(*comm);
  --machine().counters.communicators;
  if (latest[comm->device] == comm) latest[comm->device] = nullptr;
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (!comm->finalized || !comm->queue.empty())
    fault("a communicator was destroyed before it was finalized");
  return ncclCommAbort(comm);
}

ncclResult_t ncclGroupStart() {
  ++group_depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (--group_depth > 0 || grouped == nullptr) return ncclSuccess;
  return end_call(*std::exchange(grouped, nullptr));
}

ncclResult_t ncclAllReduce(const void* input, void* output, std::size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  const std::size_t bytes = bytes_of(count, type);
  return submit(comm, {"ncclAllReduce", listed({count, type, op}), stream, input, bytes, output,
                       bytes, [=](const Messages& inputs) { return reduce(inputs, type, op); }});
}

ncclResult_t ncclReduce(const void* input, void* output, std::size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
  const std::size_t bytes = bytes_of(count, type);
  return submit(comm, {"ncclReduce", listed({count, type, op, std::size_t(root)}), stream, input,
                       bytes, output, comm->rank == root ? bytes : 0,
                       [=](const Messages& inputs) { return reduce(inputs, type, op); }});
}

ncclResult_t ncclReduceScatter(const void* input, void* output, std::size_t count,
                               ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream) {
  const std::size_t bytes = bytes_of(count, type);
  return submit(comm, {"ncclReduceScatter", listed({count, type, op}), stream, input,
                       bytes * comm->size, output, bytes, [=](const Messages& inputs) {
                         return reduce(inputs, type, op).substr(comm->rank * bytes, bytes);
                       }});
}

ncclResult_t ncclAllGather(const void* input, void* output, std::size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  const std::size_t bytes = bytes_of(count, type);
  return submit(comm, {"ncclAllGather", listed({count, type}), stream, input, bytes, output,
                       bytes * comm->size, [](const Messages& inputs) {
                         std::string joined;
                         for (const std::string& part : inputs) joined += part;
                         return joined;
                       }});
}

ncclResult_t ncclBroadcast(const void* input, void* output, std::size_t count, ncclDataType_t type,
                           int root, ncclComm_t comm, cudaStream_t stream) {
  // A root that broadcasts in place only reads its buffer.
  const bool stays = comm->rank == root && input == output;
  return transfer("ncclBroadcast", input, stays ? nullptr : output, count, type, root, comm,
                  stream);
}

ncclResult_t ncclSend(const void* input, std::size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  require_pair(comm, peer);
  return transfer("ncclSend or ncclRecv", input, nullptr, count, type, comm->rank, comm, stream);
}

ncclResult_t ncclRecv(void* output, std::size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  require_pair(comm, peer);
  return transfer("ncclSend or ncclRecv", output, output, count, type, peer, comm, stream);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
