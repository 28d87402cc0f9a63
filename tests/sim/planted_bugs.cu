// Small CUDA programs that test the simulator: a few correct ones, and one with a bug for each of
// its checks. The first argument names the program. simulator_test.cpp runs them.

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include <cublas_v2.h>
#include <nccl.h>

#include "simulator.hpp"

namespace {

constexpr int kCount = 64;
constexpr std::size_t kBytes = kCount * sizeof(float);

struct alignas(16) Four {
  float values[4];
};
struct Wrapped {
  float* data;
};

__global__ void number(Wrapped out) { out.data[threadIdx.x] = static_cast<float>(threadIdx.x); }
__global__ void copy_four(const Four* in, Four* out) { *out = *in; }
__global__ void diverge() {
  if (threadIdx.x < 3) __syncthreads();
}
/// Each thread reads what the previous thread wrote, which is right only with the barrier.
__global__ void pass_on(float* out, bool with_barrier) {
  __shared__ float values[kCount];
  values[threadIdx.x] = 1;
  if (with_barrier) __syncthreads();
  out[threadIdx.x] = values[threadIdx.x == 0 ? 0 : threadIdx.x - 1];
}
/// Sums the numbers of each warp's threads. Only the threads before `active` take part.
__global__ void sum_warps(float* out, unsigned mask, unsigned active) {
  if (threadIdx.x >= active) return;
  auto total = static_cast<float>(threadIdx.x);
  for (unsigned distance = 16; distance > 0; distance /= 2)
    total += __shfl_sync(mask, total, static_cast<int>(threadIdx.x ^ distance));
  out[kCount - 1 - threadIdx.x] = total;
}
__global__ void shuffle_or_wait() {
  if (threadIdx.x % 2 == 0) __syncthreads();
  if (threadIdx.x % 2 == 1) __shfl_sync(~0U, 1, 0);
}
/// Each thread adds 1 to `each` elements. They are adjacent, or else the threads' elements are.
__global__ void increment(float* data, unsigned each, bool coalesced) {
  for (unsigned i = 0; i < each; ++i)
    data[coalesced ? i * (kCount / each) + threadIdx.x : threadIdx.x * each + i] += 1;
}

struct Gpu {
  explicit Gpu(int index) {
    cudaSetDevice(index);
    cudaStreamCreateWithPriority(&first, cudaStreamNonBlocking, 0);
    cudaStreamCreateWithPriority(&second, cudaStreamNonBlocking, 0);
    cudaEventCreateWithFlags(&event, 0);
    cudaMalloc(&data, kBytes);
    cudaHostAlloc(&pinned, kBytes, 0);
  }

  template <class Kernel, class... Arguments>
  void launch(unsigned blocks, unsigned threads, Kernel kernel, Arguments... arguments) const {
    cudaLaunchConfig_t config{};
    config.gridDim = blocks;
    config.blockDim = threads;
    config.stream = first;
    cudaLaunchKernelEx(&config, kernel, arguments...);
  }
  void fill() const { launch(1, kCount, number, Wrapped{data}); }
  void upload() const { cudaMemcpyAsync(data, pinned, kBytes, cudaMemcpyHostToDevice, first); }

  void print_element(cudaStream_t stream, bool wait) const {
    float value = 0;
    cudaMemcpyAsync(&value, data + 5, sizeof(value), cudaMemcpyDeviceToHost, stream);
    while (wait && cudaStreamQuery(stream) == cudaErrorNotReady) std::this_thread::yield();
    std::printf("%g\n", value);
  }

  cudaStream_t first = nullptr;
  cudaStream_t second = nullptr;
  cudaEvent_t event = nullptr;
  float* data = nullptr;
  float* pinned = nullptr;
};

/// Polls until the communicator's calls have finished.
ncclResult_t wait_for_nccl(ncclComm_t comm) {
  ncclResult_t status = ncclInProgress;
  while (status == ncclInProgress) ncclCommGetAsyncError(comm, &status);
  return status;
}

void on_two_gpus(const std::function<void(int rank, const Gpu&, ncclComm_t)>& body) {
  ncclUniqueId id;
  ncclGetUniqueId(&id);
  const auto run_rank = [&](int rank) {
    const Gpu gpu(rank);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclComm_t comm = nullptr;
    ncclCommInitRankConfig(&comm, 2, id, rank, &config);
    wait_for_nccl(comm);
    gpu.fill();
    body(rank, gpu, comm);
    wait_for_nccl(comm);
    if (rank == 0) gpu.print_element(gpu.first, true);
  };
  const std::jthread other(run_rank, 1);
  run_rank(0);
}

void all_reduce(const Gpu& gpu, ncclComm_t comm, std::size_t count, cudaStream_t stream) {
  ncclAllReduce(gpu.data, gpu.data, count, ncclFloat32, ncclSum, comm, stream);
}

void multiply(const Gpu& gpu, int ld, cudaDataType first_type = CUDA_R_32F) {
  cublasHandle_t handle = nullptr;
  cublasCreate(&handle);
  cublasSetStream(handle, gpu.first);
  const float one = 1;
  const float zero = 0;
  gpu.fill();
  // A is [8 10; 9 11] and B is [12 14; 13 15]. C starts at element 4, so element 5 is C(1, 0).
  cublasGemmEx_64(handle, CUBLAS_OP_N, CUBLAS_OP_N, 2, 2, 2, &one, gpu.data + 8, first_type, ld,
                  gpu.data + 12, CUDA_R_32F, 2, &zero, gpu.data + 4, CUDA_R_32F, 2,
                  CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  gpu.print_element(gpu.first, true);
}

void across_streams(const Gpu& gpu, bool with_event) {
  gpu.fill();
  cudaEventRecord(gpu.event, gpu.first);
  if (with_event) cudaStreamWaitEvent(gpu.second, gpu.event, 0);
  gpu.print_element(gpu.second, true);
}

void barrier(const Gpu& gpu, bool with_barrier) {
  gpu.launch(1, kCount, pass_on, gpu.data, with_barrier);
  gpu.print_element(gpu.first, true);
}

void shuffles(const Gpu& gpu, unsigned threads, unsigned mask, unsigned active) {
  gpu.launch(1, threads, sum_warps, gpu.data, mask, active);
  gpu.print_element(gpu.first, true);
}

void print_traffic(const Gpu& gpu, bool coalesced) {
  const auto work = [&] { gpu.launch(1, kCount / 8, increment, gpu.data, 8U, coalesced); };
  for (const auto& [name, traffic] : sim::traffic_of(work))
    std::printf("%s %ld %ld %ld\n", name.c_str(), traffic.launches, traffic.moved,
                traffic.requested);
}

/// One stream reads what a kernel on the other is updating in place.
void read_during_update(const Gpu& gpu) {
  gpu.launch(1, kCount, increment, gpu.data, 1U, true);
  gpu.print_element(gpu.second, true);
}

/// Captures `work`, launches the graph if asked to, and prints an element.
void as_graph(const Gpu& gpu, const std::function<void()>& work, bool launch = true) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t runnable = nullptr;
  cudaStreamBeginCapture(gpu.first, cudaStreamCaptureModeThreadLocal);
  work();
  cudaStreamEndCapture(gpu.first, &graph);
  cudaGraphInstantiateWithFlags(&runnable, graph, 0);
  if (launch) cudaGraphLaunch(runnable, gpu.first);
  gpu.print_element(gpu.first, true);
}

void order(const Gpu& gpu, cudaStream_t before, cudaStream_t after) {
  cudaEventRecord(gpu.event, before);
  cudaStreamWaitEvent(after, gpu.event, 0);
}

enum class Fork : std::uint8_t { Right, TooEarly, NotJoined };

void fill_then_clear_on_side_stream(const Gpu& gpu, Fork fork) {
  if (fork == Fork::TooEarly) order(gpu, gpu.first, gpu.second);
  gpu.fill();
  if (fork != Fork::TooEarly) order(gpu, gpu.first, gpu.second);
  cudaMemsetAsync(gpu.data, 0, kBytes, gpu.second);
  if (fork != Fork::NotJoined) order(gpu, gpu.second, gpu.first);
}

}  // namespace

int main(int /*argc*/, char** argv) {
  const Gpu gpu(0);
  std::vector<float> host(kCount);
  const std::map<std::string, std::function<void()>> programs{
      {"event", [&] { across_streams(gpu, true); }},
      {"barrier", [&] { barrier(gpu, true); }},
      {"shuffle", [&] { shuffles(gpu, kCount, ~0U, kCount); }},
      {"coalesced", [&] { print_traffic(gpu, true); }},
      {"uncoalesced", [&] { print_traffic(gpu, false); }},
      {"gemm", [&] { multiply(gpu, 2); }},
      {"all_reduce",
       [] {
         on_two_gpus([](int, const Gpu& g, ncclComm_t c) { all_reduce(g, c, kCount, g.first); });
       }},

      {"graph", [&] { as_graph(gpu, [&] { fill_then_clear_on_side_stream(gpu, Fork::Right); }); }},

      {"graph_not_launched", [&] { as_graph(gpu, [&] { gpu.fill(); }, false); }},
      {"graph_race",
       [&] { as_graph(gpu, [&] { fill_then_clear_on_side_stream(gpu, Fork::TooEarly); }); }},
      {"graph_unjoined",
       [&] { as_graph(gpu, [&] { fill_then_clear_on_side_stream(gpu, Fork::NotJoined); }); }},
      {"graph_malloc", [&] { as_graph(gpu, [] { Gpu(0).fill(); }); }},
      {"graph_wait", [&] { as_graph(gpu, [&] { cudaStreamQuery(gpu.first); }); }},
      {"graph_upload", [&] { as_graph(gpu, [&] { gpu.upload(); }); }},
      {"graph_old_event",
       [&] {
         cudaEventRecord(gpu.event, gpu.second);
         as_graph(gpu, [&] { cudaStreamWaitEvent(gpu.first, gpu.event, 0); });
       }},
      {"graph_event_query",
       [&] {
         as_graph(gpu, [&] { cudaEventRecord(gpu.event, gpu.first); });
         cudaEventQuery(gpu.event);
       }},
      {"graph_outlives_nccl",
       [] {
         on_two_gpus([](int, const Gpu& g, ncclComm_t c) {
           as_graph(g, [&] { all_reduce(g, c, kCount, g.first), wait_for_nccl(c); });
           ncclCommFinalize(c);
         });
       }},
      {"graph_priority",
       [] {
         Gpu urgent(0);
         cudaStreamCreateWithPriority(&urgent.second, cudaStreamNonBlocking, -1);
         as_graph(urgent, [&] { fill_then_clear_on_side_stream(urgent, Fork::Right); });
       }},
      {"two_threads",
       [] {
         on_two_gpus([](int, const Gpu& g, ncclComm_t c) {
           std::thread([&] { all_reduce(g, c, 4, g.first); }).join();
         });
       }},
      {"mixed_types", [&] { multiply(gpu, 2, CUDA_R_16BF); }},
      {"no_event", [&] { across_streams(gpu, false); }},
      {"no_barrier", [&] { barrier(gpu, false); }},
      {"no_wait", [&] { gpu.fill(), gpu.print_element(gpu.first, false); }},
      {"unrecorded", [&] { cudaStreamWaitEvent(gpu.first, gpu.event, 0); }},
      {"host_access", [&] { std::printf("%g", gpu.data[0]); }},
      {"host_pointer", [&] { gpu.launch(1, kCount, number, Wrapped{host.data()}); }},
      {"out_of_bounds", [&] { gpu.launch(1, kCount + 1, number, Wrapped{gpu.data}); }},
      {"after_free", [&] { cudaFree(gpu.data), gpu.fill(); }},
      {"misaligned",
       [&] {
         gpu.launch(1, 1, copy_four, reinterpret_cast<Four*>(gpu.data + 1),
                    reinterpret_cast<Four*>(gpu.data + 8));
       }},
      {"wrong_device", [&] { cudaSetDevice(1), gpu.fill(); }},
      {"other_memory", [&] { Gpu(1).launch(1, kCount, number, Wrapped{gpu.data}); }},
      {"default_stream", [&] { cudaMemsetAsync(gpu.data, 0, kBytes, nullptr); }},
      {"pinned_reuse", [&] { gpu.upload(), gpu.pinned[0] = 1; }},
      {"empty_grid", [&] { gpu.launch(0, kCount, number, Wrapped{gpu.data}); }},
      {"divergence", [&] { gpu.launch(1, kCount, diverge); }},
      {"shuffle_mask", [&] { shuffles(gpu, kCount, 0xffff, kCount); }},
      {"shuffle_after_exit", [&] { shuffles(gpu, kCount, ~0U, 40); }},
      {"shuffle_short_warp", [&] { shuffles(gpu, 40, ~0U, 40); }},
      {"shuffle_or_barrier", [&] { gpu.launch(1, kCount, shuffle_or_wait); }},
      {"update_race", [&] { read_during_update(gpu); }},
      {"leading_dimension", [&] { multiply(gpu, 1); }},
      {"count_mismatch",
       [] {
         on_two_gpus(
             [](int rank, const Gpu& g, ncclComm_t c) { all_reduce(g, c, 4 + rank, g.first); });
       }},
      {"unordered_collective",
       [] {
         on_two_gpus([](int, const Gpu& g, ncclComm_t c) { all_reduce(g, c, kCount, g.second); });
       }},
      {"in_progress",
       [] {
         on_two_gpus([](int, const Gpu& g, ncclComm_t c) {
           all_reduce(g, c, 4, g.first), all_reduce(g, c, 4, g.first);
         });
       }},
      {"misordered",
       [] {
         on_two_gpus([](int rank, const Gpu& g, ncclComm_t c) {
           if (rank == 0) return all_reduce(g, c, 4, g.first);
           ncclBroadcast(g.data, g.data, 4, ncclFloat32, 0, c, g.first);
         });
       }},
  };
  programs.at(argv[1])();
}
