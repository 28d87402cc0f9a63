// Runs CUDA kernels on the CPU.
//
// The .cu files are compiled with -fsanitize=kernel-address, which makes GCC call a hook before
// every load and store. This file defines those hooks itself, in place of a sanitizer. So the
// simulator sees every address that a kernel touches, even through a pointer inside a struct.

#include <algorithm>
#include <array>
#include <cstdlib>

#include <boost/context/fiber.hpp>
#include <link.h>
#include <pthread.h>

#include "device_code.hpp"
#include "machine.hpp"

// NOLINTBEGIN(readability-identifier-naming)
uint3 threadIdx;
uint3 blockIdx;
dim3 gridDim;
// NOLINTEND(readability-identifier-naming)

namespace sim {
namespace {

namespace context = boost::context;

constexpr unsigned kMaxBlockThreads = 1024;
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

/// One kernel launch, while it runs. Its threads take turns on the calling thread.
class Launch {
 public:
  Launch(const cudaLaunchConfig_t& config, void (*thread)(const void*), const void* closure)
      : operation_("a kernel", config.stream),
        threads_(config.blockDim.x),
        thread_(thread),
        closure_(closure) {}

  void run_block() {
    // Run the first thread as a fiber. If it ends without reaching a barrier, the others can be
    // plain calls. Otherwise each needs a fiber, so that it can pause at the barrier.
    std::vector<context::fiber> fibers;
    fibers.push_back(resume(0, start(0)));
    if (!fibers[0]) {
      for (unsigned turn = 1; turn < threads_; ++turn) {
        threadIdx.x = thread_at(turn);
        thread_(closure_);
      }
      return;
    }
    for (unsigned turn = 1; turn < threads_; ++turn) fibers.push_back(resume(turn, start(turn)));
    while (true) {
      const auto waiting = std::ranges::count_if(fibers, [](auto& fiber) { return bool(fiber); });
      if (waiting == 0) return;
      if (waiting != threads_) refuse_divergence();
      for (unsigned turn = 0; turn < threads_; ++turn) {
        fibers[turn] = resume(turn, std::move(fibers[turn]));
      }
    }
  }

  void barrier() {
    if (scheduler_ == nullptr) refuse_divergence();
    context::fiber* own = scheduler_;
    *own = std::move(*own).resume();
    scheduler_ = own;
  }

  void access(std::uintptr_t address, std::size_t bytes, bool write, bool must_be_aligned) {
    if (stack_.holds(address)) return;
    const auto* pointer =
        reinterpret_cast<const void*>(address);  // NOLINT(performance-no-int-to-ptr)
    if (is_device_address(pointer)) {
      if (must_be_aligned && address % bytes != 0) fault("a kernel made a misaligned access");
      return operation_.uses(pointer, bytes, write);
    }
    static const std::vector<Range> kStatic = static_memory();
    for (const Range& range : kStatic) {
      if (range.holds(address)) return;
    }
    fault("a kernel was given host memory");
  }

 private:
  [[noreturn]] static void refuse_divergence() {
    fault("only some threads of a block reached __syncthreads");
  }

  /// A missing barrier may give a wrong result in only one order of threads, so tests run both
  /// orders.
  unsigned thread_at(unsigned turn) const {
    static const bool kReversed = std::getenv("LOCKSTEP_SIM_REVERSE") != nullptr;
    return kReversed ? threads_ - 1 - turn : turn;
  }

  context::fiber start(unsigned turn) {
    return {std::allocator_arg, PooledStack{turn}, [this](context::fiber&& scheduler) {
              scheduler_ = &scheduler;
              thread_(closure_);
              return std::move(scheduler);
            }};
  }

  /// Runs a thread up to its next barrier. Returns an empty fiber if the thread has ended instead.
  context::fiber resume(unsigned turn, context::fiber fiber) {
    threadIdx.x = thread_at(turn);
    fiber = std::move(fiber).resume();
    scheduler_ = nullptr;
    return fiber;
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
  context::fiber* scheduler_ = nullptr;
};

// The launch that this thread is running, if any. The hooks ignore all other accesses, which come
// from the host code in .cu files, possibly on another thread.
[[gnu::tls_model("initial-exec")]] thread_local Launch* running = nullptr;

void on_access(std::uintptr_t address, std::size_t bytes, bool write, bool must_be_aligned) {
  if (running != nullptr) running->access(address, bytes, write, must_be_aligned);
}

}  // namespace

cudaError_t run_kernel(const cudaLaunchConfig_t& config, std::size_t argument_bytes,
                       void (*thread)(const void*), const void* closure,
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
    run_kernel(replayed, argument_bytes, thread, on_stack.data(), closure_bytes);
  };
  if (captured(config.stream, replay)) return cudaSuccess;
  ++machine().counters.launches;
  Launch launch(config, thread, closure);
  gridDim = grid;
  running = &launch;
  for (blockIdx.x = 0; blockIdx.x < grid.x; ++blockIdx.x) launch.run_block();
  running = nullptr;
  return cudaSuccess;
}

}  // namespace sim

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)

void __syncthreads() { sim::running->barrier(); }

#define SIM_HOOKS(bytes)                                                  \
  extern "C" void __asan_load##bytes##_noabort(std::uintptr_t address) {  \
    sim::on_access(address, bytes, false, true);                          \
  }                                                                       \
  extern "C" void __asan_store##bytes##_noabort(std::uintptr_t address) { \
    sim::on_access(address, bytes, true, true);                           \
  }
SIM_HOOKS(1)
SIM_HOOKS(2)
SIM_HOOKS(4)
SIM_HOOKS(8)
SIM_HOOKS(16)

extern "C" void __asan_loadN_noabort(std::uintptr_t address, std::size_t bytes) {
  sim::on_access(address, bytes, false, false);
}
extern "C" void __asan_storeN_noabort(std::uintptr_t address, std::size_t bytes) {
  sim::on_access(address, bytes, true, false);
}
extern "C" void __asan_handle_no_return() {}
extern "C" void __asan_before_dynamic_init(const char* /*module*/) {}
extern "C" void __asan_after_dynamic_init() {}

// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
