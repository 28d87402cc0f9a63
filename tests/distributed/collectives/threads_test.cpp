#include <atomic>
#include <thread>

#include <lockstep/autograd/graph.hpp>
#include <lockstep/distributed/collectives/group_impl.hpp>

#include "support/subprocess.hpp"

using namespace lockstep;
using namespace test;

namespace {

/// Starts an all-reduce in the way that the reducer starts one for a bucket.
dist::Work sum_in_background(const dist::ProcessGroup& group, const Tensor& data) {
  const detail::CollectiveDesc call(detail::CollectiveDesc::Kind::AllReduce,
                                    detail::array_of("test", data), "a test");
  return detail::GroupAccess::group(group).start_in_place(call, data, {.in_background = true});
}

}  // namespace

TEST_CASE("grad mode and the generator belong to their thread") {
  manual_seed(5);
  const Tensor expected = rand({3});
  manual_seed(5);
  const NoGradGuard no_grad;
  std::thread([] {
    CHECK(is_grad_enabled());
    manual_seed(6);
    rand({3});
  }).join();
  CHECK(equal(rand({3}), expected));
}

TEST_CASE("one model and one dataset serve several threads at once") {
  nn::Sequential model{nn::Linear(8, 16), nn::ReLU(), nn::Linear(16, 3)};
  const data::TensorDataset dataset(randn({32, 8}));
  const auto evaluate = [&] {
    const NoGradGuard no_grad;
    const data::DataLoader loader(dataset, data::SequentialSampler(32), {.batch_size = 4});
    std::vector<Tensor> outputs;
    for (const auto& [x] : loader.epoch(0)) outputs.push_back(model(x));
    return cat(outputs);
  };
  const Tensor expected = evaluate();
  dist::spawn(4, [&](dist::ProcessGroup& /*world*/) {
    for (int repeat = 0; repeat < 20; ++repeat) CHECK(gap(evaluate(), expected) <= 1e-6);
  });
}

TEST_CASE("several ranks saving to one path leave one whole file") {
  const TempFolder folder;
  dist::spawn(3, [&](dist::ProcessGroup& world) {
    for (int repeat = 0; repeat < 5; ++repeat) {
      data::save_safetensors(folder / "f", {{"w", full({50'000}, world.rank())}});
      const Tensor loaded = data::load_safetensors(folder / "f").at("w");
      CHECK((loaded == loaded[0]).sum().item() == 50'000);
    }
  });
}

TEST_CASE("thread ranks start with the seed that was set before them") {
  manual_seed(42);
  const Tensor expected = rand({3});
  manual_seed(42);
  dist::spawn(2, [&](dist::ProcessGroup& /*world*/) { CHECK(equal(rand({3}), expected)); });
}

TEST_CASE("barrier holds everyone until the last has come") {
  std::atomic<int> arrived = 0;
  dist::spawn(4, [&](dist::ProcessGroup& world) {
    for (int round = 1; round <= 50; ++round) {
      ++arrived;
      world.barrier();
      CHECK(arrived >= 4 * round);
    }
  });
}

TEST_CASE("an async call returns before the other ranks have come") {
  std::atomic<bool> returned = false;
  dist::spawn(2, [&](dist::ProcessGroup& world) {
    if (world.rank() == 1) REQUIRE(eventually([&] { return returned.load(); }));
    const dist::Work work = world.all_reduce_async(ones({1}));
    if (world.rank() == 0) CHECK_FALSE(work.is_completed());
    returned = true;
    CHECK(work.wait().item() == 2);
  });
}

TEST_CASE("with no core to spare, a bucket waits for its own rank, unless the link is slow") {
  dist::spawn({.ranks = 1, .threads = usable_cores(), .link = ""}, [](dist::ProcessGroup& world) {
    const dist::Work work = sum_in_background(world, ones({1}));
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    CHECK_FALSE(work.is_completed());
    CHECK(work.wait().item() == 1);
  });
  dist::spawn({.ranks = 2, .threads = usable_cores(), .link = "1Gbit"},
              [](dist::ProcessGroup& world) {
                const dist::Work work = sum_in_background(world, ones({1}));
                CHECK(eventually([&] { return work.is_completed(); }));
              });
}

TEST_CASE("a postponed bucket goes on once its rank blocks in anything else") {
  dist::spawn({.ranks = 2, .threads = usable_cores()}, [](dist::ProcessGroup& world) {
    const dist::ProcessGroup twin = world.split(0);
    const Tensor note = ones({1});
    const std::vector<std::function<void()>> others{
        [&] { world.rank() == 0 ? world.recv(note, 1) : world.send(note, 0); },
        [&] { twin.barrier(); }, [&] { twin.broadcast(note, 1); }};
    for (const auto& other : others) {
      const dist::Work work = sum_in_background(world, ones({1}));
      // Rank 1 reaches `other` only after rank 0 has taken part in `work`.
      if (world.rank() == 1) work.wait();
      other();
      CHECK(work.wait().item() == 2);
    }
  });
}
