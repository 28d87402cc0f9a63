#include <lockstep/core/allocator.hpp>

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
