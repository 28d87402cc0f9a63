// Runs CUDA kernels on the CPU, one block at a time and one warp at a time. The lanes of a warp
// take turns, and each runs until it ends or has to wait for the others.

#include <algorithm>
#include <array>
#include <cstdlib>
#include <optional>

#include <boost/context/fiber.hpp>
#include <link.h>
#include <pthread.h>

#include "access_hooks.hpp"
#include "device_code.hpp"
#include "machine.hpp"
#include "traffic.hpp"

// NOLINTBEGIN(readability-identifier-naming)
uint3 threadIdx;
uint3 blockIdx;
dim3 gridDim;
// NOLINTEND(readability-identifier-naming)

namespace sim {
namespace {

namespace context = boost::context;

constexpr unsigned kMaxBlockThreads = 1024;
constexpr unsigned kLanes = 32;
constexpr std::size_t kStackBytes = 32 << 10;
alignas(64) std::array<std::array<std::byte, kStackBytes>, kMaxBlockThreads> stacks;

struct Range {
  std::uintptr_t begin;
  std::uintptr_t end;
  bool holds(std::uintptr_t address) const { return address >= begin && address < end; }
};

/// Returns the address ranges of all static variables and constants. A kernel may access them,
/// because they include its __shared__ arrays, threadIdx and the like, and `stacks`.
std::vector<Range> static_memory() {
  std::vector<Range> ranges;
  dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t /*size*/, void* found) {
        for (int i = 0; i < object->dlpi_phnum; ++i) {
          const auto& segment = object->dlpi_phdr[i];
          const std::uintptr_t begin = object->dlpi_addr + segment.p_vaddr;
          if (segment.p_type != PT_LOAD) continue;
          static_cast<std::vector<Range>*>(found)->push_back({begin, begin + segment.p_memsz});
        }
        return 0;
      },
      &ranges);
  return ranges;
}

Range own_stack() {
  pthread_attr_t attributes;
  void* start = nullptr;
  std::size_t bytes = 0;
  pthread_getattr_np(pthread_self(), &attributes);
  pthread_attr_getstack(&attributes, &start, &bytes);
  pthread_attr_destroy(&attributes);
  return {reinterpret_cast<std::uintptr_t>(start), reinterpret_cast<std::uintptr_t>(start) + bytes};
}

/// A Boost.Context stack allocator that gives a fiber one of `stacks`.
struct PooledStack {
  context::stack_context allocate() const {
    context::stack_context stack;
    stack.size = kStackBytes;
    stack.sp = stacks[index].data() + kStackBytes;
    return stack;
  }
  void deallocate(context::stack_context& /*stack*/) const {}

  unsigned index;
};

/// Why a thread has stopped running.
enum class Stop : std::uint8_t { Ended, AtBarrier, AtShuffle };

/// One kernel launch, while it runs. Its threads take turns on the calling thread.
class Launch {
 public:
  Launch(const cudaLaunchConfig_t& config, void (*thread)(const void*), const void* closure)
      : operation_("a kernel", config.stream),
        threads_(config.blockDim.x),
        thread_(thread),
        closure_(closure),
        fibers_(threads_) {
    if (is_counting_traffic()) sectors_.emplace();
  }

  void run_block() {
    const unsigned warps = (threads_ + kLanes - 1) / kLanes;
    for (bool is_new = true;; is_new = false) {
      unsigned waiting = 0;
      for (unsigned turn = 0; turn < warps; ++turn)
        waiting += run_warp(in_order(turn, warps), is_new) == Stop::AtBarrier ? 1 : 0;
      if (waiting == 0) return;
      if (waiting != warps) refuse_divergence(Stop::AtBarrier);
    }
  }

  void report_traffic(const void* kernel) const {
    if (sectors_) sectors_->report(kernel);
  }

  /// Pauses the running thread.
  void wait(Stop reason) {
    if (scheduler_ == nullptr) refuse_divergence(reason);
    stop_ = reason;
    context::fiber* own = scheduler_;
    *own = std::move(*own).resume();
    scheduler_ = own;
  }

  std::uint64_t shuffle(unsigned mask, std::uint64_t value, unsigned source) {
    if (mask != ~0U) fault("only shuffles with a full mask are simulated");
    if (threadIdx.x / kLanes == threads_ / kLanes) fault("a shuffle names lanes that do not exist");
    // A lane may offer its next value before the others have read this one, so rounds alternate.
    auto& offers = offers_[rounds_ % 2];
    offers[threadIdx.x % kLanes] = value;
    wait(Stop::AtShuffle);
    return offers[source % kLanes];
  }

  void access(const MemoryAccess& access) {
    const auto address = reinterpret_cast<std::uintptr_t>(access.address);
    if (stack_.holds(address) || recent_[0].holds(address) || recent_[1].holds(address)) return;
    access_elsewhere(access, address);
  }

 private:
  [[gnu::noinline]] void access_elsewhere(const MemoryAccess& access, std::uintptr_t address) {
    if (is_device_address(access.address)) {
      if (access.must_be_aligned && (address & (access.bytes - 1)) != 0)
        fault("a kernel made a misaligned access");
      if (sectors_) sectors_->access(access.instruction, address, access.bytes, access.write);
      return operation_.uses(access.address, access.bytes, access.write);
    }
    static const std::vector<Range> kStatic = static_memory();
    for (const Range& range : kStatic) {
      if (!range.holds(address)) continue;
      recent_ = {range, recent_[0]};
      return;
    }
    fault("a kernel was given host memory");
  }

  [[noreturn]] static void refuse_divergence(Stop place) {
    fault(place == Stop::AtShuffle ? "only some lanes of a warp reached a shuffle"
                                   : "only some threads of a block reached __syncthreads");
  }

  /// A missing barrier may give a wrong result in only one order of threads, so tests run both
  /// orders.
  static unsigned in_order(unsigned turn, unsigned count) {
    static const bool kReversed = std::getenv("LOCKSTEP_SIM_REVERSE") != nullptr;
    return kReversed ? count - 1 - turn : turn;
  }

  /// Runs a warp until it ends or reaches a barrier.
  Stop run_warp(unsigned warp, bool is_new) {
    Stop stop = run_round(warp, is_new);
    while (stop == Stop::AtShuffle) stop = run_round(warp, false);
    return stop;
  }

  /// Gives each lane one turn. They must all stop for the same reason.
  Stop run_round(unsigned warp, bool is_new) {
    const unsigned lanes = std::min(kLanes, threads_ - warp * kLanes);
    Stop first = Stop::Ended;
    ++rounds_;
    for (unsigned turn = 0; turn < lanes; ++turn) {
      const unsigned thread = threadIdx.x = warp * kLanes + in_order(turn, lanes);
      if (sectors_) sectors_->next_lane();
      // A thread needs a fiber in order to pause. If the first did not, the others are plain calls.
      if (is_new && turn > 0 && first == Stop::Ended) {
        thread_(closure_);
        continue;
      }
      if (is_new) fibers_[thread] = start(thread);
      fibers_[thread] = std::move(fibers_[thread]).resume();
      scheduler_ = nullptr;
      const Stop stop = fibers_[thread] ? stop_ : Stop::Ended;
      if (turn == 0) first = stop;
      if (stop != first) refuse_divergence(std::max(stop, first));
    }
    if (sectors_) sectors_->end_round();
    return first;
  }

  context::fiber start(unsigned thread) {
    return {std::allocator_arg, PooledStack{thread}, [this](context::fiber&& scheduler) {
              scheduler_ = &scheduler;
              thread_(closure_);
              return std::move(scheduler);
            }};
  }

  static Range cached_stack() {
    thread_local const Range kStack = own_stack();
    return kStack;
  }

  Operation operation_;
  unsigned threads_;
  void (*thread_)(const void*);
  const void* closure_;
  Range stack_ = cached_stack();
  std::array<Range, 2> recent_{};  ///< The ranges of static memory that were found last.
  std::vector<context::fiber> fibers_;
  context::fiber* scheduler_ = nullptr;
  Stop stop_ = Stop::Ended;
  unsigned rounds_ = 0;
  std::array<std::array<std::uint64_t, kLanes>, 2> offers_{};
  std::optional<SectorCounter> sectors_;
};

// The launch that this thread is running, if any. The hooks ignore all other accesses, which come
// from the host code in .cu files, possibly on another thread.
[[gnu::tls_model("initial-exec")]] thread_local Launch* running = nullptr;

}  // namespace

inline void on_access(const MemoryAccess& access) {
  if (running != nullptr) running->access(access);
}

std::uint64_t shuffle(unsigned mask, std::uint64_t value, unsigned source) {
  return running->shuffle(mask, value, source);
}

cudaError_t run_kernel(const cudaLaunchConfig_t& config, const void* kernel,
                       std::size_t argument_bytes, void (*thread)(const void*), const void* closure,
                       std::size_t closure_bytes) {
  const std::scoped_lock lock(machine().mutex);
  const dim3 grid = config.gridDim;
  const dim3 block = config.blockDim;
  if (grid.x == 0 || grid.x > INT32_MAX || block.x == 0 || block.x > kMaxBlockThreads ||
      argument_bytes > 4096) {
    fault("a launch has an illegal shape, or over 4 KiB of arguments");
  }
  if (grid.y * grid.z * block.y * block.z != 1 || config.dynamicSmemBytes != 0) {
    fault("only one-dimensional launches with static shared memory are simulated");
  }
  const auto replay = [=, bytes = std::string(static_cast<const char*>(closure), closure_bytes)](
                          cudaStream_t stream) {
    alignas(16) std::array<char, 8192> on_stack{};  // A kernel may not read the heap.
    bytes.copy(on_stack.data(), bytes.size());
    cudaLaunchConfig_t replayed = config;
    replayed.stream = stream;
    run_kernel(replayed, kernel, argument_bytes, thread, on_stack.data(), closure_bytes);
  };
  if (captured(config.stream, replay)) return cudaSuccess;
  ++machine().counters.launches;
  Launch launch(config, thread, closure);
  gridDim = grid;
  running = &launch;
  for (blockIdx.x = 0; blockIdx.x < grid.x; ++blockIdx.x) launch.run_block();
  running = nullptr;
  launch.report_traffic(kernel);
  return cudaSuccess;
}

}  // namespace sim

// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
void __syncthreads() { sim::running->wait(sim::Stop::AtBarrier); }
