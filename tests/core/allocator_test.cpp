#include <random>
#include <span>
#include <thread>

#include <lockstep/core/allocator.hpp>
#include <lockstep/core/page_heap.hpp>
#include <lockstep/core/slab_allocator.hpp>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

TEST_CASE("freed memory is counted, cached and reused") {
  empty_cache();
  reset_peak_memory_stats();
  const MemoryStats before = memory_stats();
  {
    const Tensor held = zeros({1024});
    CHECK(memory_stats().allocated_bytes == before.allocated_bytes + 4096);
  }
  CHECK(memory_stats().allocated_bytes == before.allocated_bytes);
  CHECK(memory_stats().peak_allocated_bytes == before.allocated_bytes + 4096);
  CHECK(memory_stats().cached_bytes == 4096);

  zeros({1020});  // This rounds up to the same block size, so it comes from the cache.
  CHECK(memory_stats().system_allocations == before.system_allocations + 1);
  empty_cache();
  CHECK(memory_stats().cached_bytes == 0);
}

TEST_CASE("memory that was freed at one large size is used again at others") {
  constexpr std::int64_t kFloatsInMiB = 1 << 18;
  empty_cache();
  zeros({12 * kFloatsInMiB});
  const MemoryStats before = memory_stats();
  {
    const std::array parts{zeros({kFloatsInMiB}), zeros({6 * kFloatsInMiB}),
                           zeros({5 * kFloatsInMiB})};
    CHECK(memory_stats().cached_bytes == before.cached_bytes - (12 << 20));
  }
  zeros({12 * kFloatsInMiB});
  CHECK(memory_stats().system_allocations == before.system_allocations);

  // Sizes that keep growing, as a cache of keys and values does, need no more than the last one.
  for (std::int64_t size = 13; size <= 20; ++size) zeros({size * kFloatsInMiB});
  CHECK(memory_stats().cached_bytes <= 21 << 20);
  empty_cache();
  CHECK(memory_stats().cached_bytes == 0);
}

TEST_CASE("the heap's blocks never overlap, and outlive its shrinking") {
  using detail::PageHeap;
  PageHeap heap;
  std::mt19937 random(1);
  std::array<std::span<char>, 16> held;
  const auto give_back = [&](std::size_t slot) {
    if (held[slot].empty()) return;
    for (std::size_t at = 0; at < held[slot].size(); at += PageHeap::kUnit)
      REQUIRE(held[slot][at] == static_cast<char>(slot + 1));
    heap.give_back(held[slot].data(), std::ssize(held[slot]));
  };
  for (int turn = 0; turn < 300; ++turn) {
    const std::size_t slot = random() % held.size();
    give_back(slot);
    if (turn % 50 == 49) heap.shrink();
    const auto bytes = static_cast<std::int64_t>(1 + random() % 40) * PageHeap::kUnit;
    void* block = heap.take(bytes);
    if (block == nullptr && heap.grow(bytes)) block = heap.take(bytes);
    REQUIRE(block != nullptr);
    held[slot] = {static_cast<char*>(block), static_cast<std::size_t>(bytes)};
    for (std::int64_t at = 0; at < bytes; at += PageHeap::kUnit)
      held[slot][at] = static_cast<char>(slot + 1);
  }
  for (std::size_t slot = 0; slot < held.size(); ++slot) give_back(slot);
}

TEST_CASE("a tensor that no machine can hold is refused, and later ones are not") {
  CHECK_ERROR(zeros({std::int64_t{1} << 46}), "is out of memory");
  CHECK(ones({1 << 20}).sum().item() == 1 << 20);
}

TEST_CASE("a steady-state training step gets no tensor memory from the system") {
  dist::spawn(1, [](dist::ProcessGroup& world) {
    nn::Sequential net{nn::Linear(30, 20), nn::ReLU(), nn::Linear(20, 5)};
    dist::DistributedDataParallel model(net, world);
    optim::SGD optimizer(net.parameters(), {.lr = 0.1, .momentum = 0.9});
    const data::DataLoader loader(data::TensorDataset(randn({80, 30}), randn({80, 5}).argmax(1)),
                                  data::RandomSampler(80), {.batch_size = 8});
    const auto train = [&](int epoch) {
      for (const auto& [x, y] : loader.epoch(epoch)) {
        optimizer.zero_grad();
        model.backward(cross_entropy(model(x), y), x.size(0));
        optimizer.step();
      }
      return memory_stats();
    };
    const MemoryStats warm = train(0);
    const MemoryStats later = train(1);
    CHECK(later.system_allocations == warm.system_allocations);
    CHECK(later.allocated_bytes == warm.allocated_bytes);
  });
}

namespace {

/// The allocator of a device that has room for only one block.
class TinyAllocator final : public detail::CachingAllocator {
 public:
  TinyAllocator() : CachingAllocator(Device::cpu()) {}
  ~TinyAllocator() override { release_cached(); }

 private:
  void* system_allocate(std::int64_t bytes) override {
    return std::exchange(full_, true) ? nullptr : ::operator new(bytes);
  }
  void system_release(void* block) override {
    full_ = false;
    ::operator delete(block);
  }
  bool full_ = false;
};

}  // namespace

TEST_CASE("running out of memory empties the cache first, and then says how much was asked") {
  TinyAllocator allocator;
  allocator.release(allocator.allocate(64), 64);
  void* block = allocator.allocate(256);
  CHECK_ERROR(allocator.allocate(100), "100 bytes were asked for, and tensors hold 256");
  allocator.release(block, 256);
}

namespace {

/// Memory from a slab, filled with a mark that it must still have when it is freed.
class MarkedObject : detail::NonCopyable {
 public:
  MarkedObject(std::size_t bytes, char mark)
      : memory_(static_cast<char*>(detail::slab_allocate(bytes)), bytes), mark_(mark) {
    std::ranges::fill(memory_, mark);
  }
  ~MarkedObject() {
    if (std::ranges::count(memory_, mark_) != std::ssize(memory_)) ++damaged;
    detail::slab_release(memory_.data(), memory_.size());
  }

  static inline std::atomic<int> damaged = 0;

 private:
  std::span<char> memory_;
  char mark_;
};

}  // namespace

TEST_CASE("objects from slabs never overlap, whichever threads make and free them") {
  std::vector<std::unique_ptr<MarkedObject>> held(500);
  std::mutex mutex;
  const auto churn = [&](int seed) {
    std::mt19937 random(seed);
    for (int turn = 0; turn < 3000; ++turn) {
      auto object = std::make_unique<MarkedObject>(random() % 1100, static_cast<char>(random()));
      if (turn % 500 == 0) detail::release_empty_slabs();
      const std::scoped_lock lock(mutex);
      held[random() % held.size()].swap(object);
    }
  };
  {
    const std::array threads{std::jthread(churn, 1), std::jthread(churn, 2)};
    churn(3);
  }
  held.clear();
  CHECK(MarkedObject::damaged == 0);
}

// AddressSanitizer turns the slabs off.
#ifndef __SANITIZE_ADDRESS__
TEST_CASE("slabs are reused, are given back by a thread that ends, and are freed by empty_cache") {
  static constexpr std::size_t kBytes = 1000;
  constexpr std::size_t kSlab = 64 << 10;  // It has room for 63 such objects.
  const auto fill_two_slabs = [] {
    // This outlives the allocator's own thread-local state, since it is made first.
    thread_local struct AtExit {
      ~AtExit() { const MarkedObject late(kBytes, 1); }
      std::vector<std::unique_ptr<MarkedObject>> objects;
    } at_exit;
    for (int i = 0; i < 100; ++i)
      at_exit.objects.push_back(std::make_unique<MarkedObject>(kBytes, 2));
  };
  empty_cache();
  for (int i = 0; i < 3; ++i) std::thread(fill_two_slabs).join();
  CHECK(detail::release_empty_slabs() == 2 * kSlab);
  std::thread(fill_two_slabs).join();
  empty_cache();
  CHECK(detail::release_empty_slabs() == 0);
}
#endif
