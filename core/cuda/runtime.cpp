#include <algorithm>
#include <thread>
#include <utility>

#include <lockstep/core/capture/graph_capture.hpp>
#include <lockstep/core/cuda/runtime.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep::detail::cuda {
namespace {

using namespace std::chrono_literals;

cudaEvent_t handle_of(const Event& event) { return static_cast<cudaEvent_t>(event.get()); }

bool is_ready(cudaError_t status) {
  if (status == cudaErrorNotReady) return false;
  check(status);
  return true;
}

}  // namespace

void check(cudaError_t status, const char* file, int line) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Clear the error, or the user's own CUDA code would find it later.
  const bool wrong_build =
      status == cudaErrorNoKernelImageForDevice || status == cudaErrorUnsupportedPtxVersion;
  fail("[cuda] {} ({}:{}){}", cudaGetErrorString(status), file, line,
       wrong_build ? "; build for this GPU with ./run build --cuda-arch" : "");
}

void Gpu::watch(const std::shared_ptr<Watchdog>& watchdog) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(watchdogs_, [](const auto& known) { return known.expired(); });
  watchdogs_.push_back(watchdog);
}

void Gpu::wait_until(const std::function<bool()>& done) const {
  poll_until(done, [this](std::chrono::milliseconds waited) {
    const std::scoped_lock lock(mutex_);
    for (const auto& known : watchdogs_) {
      if (const auto watchdog = known.lock()) (*watchdog)(waited);
    }
  });
}

void Gpu::poll_until(const std::function<bool()>& done, const Watchdog& on_long_wait) {
  constexpr auto kSpinTime = 2ms;
  constexpr auto kSleepTime = 100us;
  std::chrono::nanoseconds waited{0};
  for (auto last = std::chrono::steady_clock::now(); !done();) {
    // Count at most 500 ms for each poll. A longer gap means that the job was suspended, and that
    // should not cause a timeout.
    const auto now = std::chrono::steady_clock::now();
    waited += std::min<std::chrono::nanoseconds>(now - std::exchange(last, now), 500ms);
    if (waited < kSpinTime) {
      std::this_thread::yield();
      continue;
    }
    std::this_thread::sleep_for(kSleepTime);
    if (on_long_wait) on_long_wait(std::chrono::duration_cast<std::chrono::milliseconds>(waited));
  }
}

bool Gpu::is_complete(const Event& event) const {
  if (!event) return true;
  select();
  return is_ready(cudaEventQuery(handle_of(event)));
}

void Gpu::wait_for(const Event& event) const {
  wait_until([&] { return is_complete(event); });
}

Event Gpu::last_graph() const {
  const std::scoped_lock lock(streams_mutex_);
  return last_graph_;
}

void Gpu::set_last_graph(Event end) {
  const std::scoped_lock lock(streams_mutex_);
  last_graph_.swap(end);
}

void Gpu::wait_until_idle() const {
  refuse_capture("runs out of memory, or empties the cache");
  select();
  wait_until([this] {
    const std::scoped_lock lock(streams_mutex_);
    return std::ranges::all_of(
        streams_, [](cudaStream_t stream) { return is_ready(cudaStreamQuery(stream)); });
  });
}

CudaStream::CudaStream(Gpu& gpu, Priority priority) : gpu_(gpu) {
  gpu.select();
  check(cudaStreamCreateWithPriority(&stream_, cudaStreamNonBlocking,
                                     priority == Priority::High ? -1 : 0));
  const std::scoped_lock lock(gpu.streams_mutex_);
  gpu.streams_.push_back(stream_);
}

CudaStream::~CudaStream() {
  const std::scoped_lock lock(gpu_.streams_mutex_);
  std::erase(gpu_.streams_, stream_);
  cudaSetDevice(gpu_.index());
  cudaStreamDestroy(stream_);
}

double CudaStream::seconds_between(const Event& start, const Event& end) {
  float milliseconds = 0;
  gpu_.select();
  check(cudaEventElapsedTime(&milliseconds, handle_of(start), handle_of(end)));
  return milliseconds / 1e3;
}

Event CudaStream::record_with(unsigned flags) {
  cudaStream_t stream = use();
  cudaEvent_t handle = nullptr;
  check(cudaEventCreateWithFlags(&handle, flags));
  Event event(handle, [index = gpu_.index()](cudaEvent_t done_with) {
    cudaSetDevice(index);
    cudaEventDestroy(done_with);
  });
  check(cudaEventRecord(handle, stream));
  return event;
}

void CudaStream::wait(const Event& event) {
  if (event) check(cudaStreamWaitEvent(use(), handle_of(event), 0));
}

void CudaStream::synchronize() {
  refuse_capture("waits for the GPU");
  gpu_.wait_until([stream = use()] { return is_ready(cudaStreamQuery(stream)); });
}

}  // namespace lockstep::detail::cuda
