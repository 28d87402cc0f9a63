#include <algorithm>
#include <map>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

using Order = std::vector<std::int64_t>;

/// Sample i is the number i.
struct Counting : data::Dataset<1> {
  explicit Counting(std::int64_t samples) : count(samples) {}
  std::int64_t size() const override { return count; }
  Sample get(std::int64_t index) const override { return {full({}, index)}; }
  std::int64_t count;
};

data::DataLoader<1> counting_loader(std::int64_t size, int ranks, int rank,
                                    bool low_memory = true) {
  return {Counting(size),
          data::DistributedSampler(size, ranks, rank, {.low_memory = low_memory}),
          {.global_batch_size = 6}};
}

Tensor first_batch(const data::DataLoader<1>& loader, std::optional<std::int64_t> start = {}) {
  return (*loader.epoch(0, start).begin())[0];
}

}  // namespace

TEST_CASE("the low-memory shuffle is a permutation, and another for each seed and epoch") {
  for (const int size : {0, 1, 2, 255, 256, 257, 1500}) {
    const Order order = data::RandomSampler(size, {.low_memory = true}).order(0);
    CHECK(std::ranges::is_permutation(order, data::SequentialSampler(size).order(0)));
  }
  const data::RandomSampler sampler(10, {.low_memory = true});
  CHECK(sampler.order(0) != sampler.order(1));
  CHECK(sampler.order(1) != data::RandomSampler(10, {.seed = 1, .low_memory = true}).order(0));
  // A checkpoint stores only a position in this order, so the order must never change.
  CHECK(values(tensor(sampler.order(0))) == Numbers{7, 8, 4, 2, 6, 5, 3, 1, 0, 9});
  CHECK(gap(first_batch(counting_loader(10, 1, 0)), tensor(sampler.order(0)).slice(0, 0, 6)) == 0);
}

TEST_CASE("the low-memory shuffle gives all orders equally often") {
  const data::RandomSampler sampler(4, {.low_memory = true});
  std::map<Order, int> counts;
  for (int epoch = 0; epoch < 1200; ++epoch) ++counts[sampler.order(epoch)];
  REQUIRE(counts.size() == 24);
  double chi_squared = 0;
  for (const auto& [order, count] : counts) chi_squared += (count - 50) * (count - 50) / 50.0;
  CHECK(chi_squared < 49.7);  // Chance exceeds this once in 1,000 times.
}

TEST_CASE("an epoch of ten billion samples starts anywhere, and resumes on other ranks") {
  constexpr std::int64_t kSize = 10'000'000'000, kStart = 1'500'000'000;
  const data::DataLoader<1> alone = counting_loader(kSize, 1, 0);
  const Tensor next = first_batch(alone, kStart + 1);
  CHECK(next.max().item() > UINT32_MAX);
  first_batch(alone, kStart);
  for (int rank = 0; rank < 4; ++rank) {
    data::DataLoader<1> resumed = counting_loader(kSize, 4, rank);
    resumed.load_state_dict(alone.state_dict());
    CHECK(gap(first_batch(resumed), next.slice(0, rank, 6, 4)) == 0);
  }
}

TEST_CASE("a loader cannot be resumed with the other kind of shuffle") {
  data::DataLoader<1> computed = counting_loader(9, 1, 0), stored = counting_loader(9, 1, 0, false);
  CHECK_FALSE(stored.state_dict().contains("low_memory"));
  CHECK_ERROR(computed.load_state_dict(stored.state_dict()), "low_memory is false in the state");
  CHECK_ERROR(stored.load_state_dict(computed.state_dict()), "low_memory is true in the state");
}

TEST_CASE("ranks that disagree about low_memory get an error") {
  const auto step = [](dist::ProcessGroup& world) {
    manual_seed(0);
    nn::Linear net(1, 1);
    dist::DistributedDataParallel<nn::Linear> model(net, world);
    const data::DataLoader<1> loader = counting_loader(6, 2, world.rank(), world.rank() == 1);
    for (const auto& [x] : loader.epoch(0))
      model.backward(model(x.to(DType::Float32).unsqueeze(1)).mean(), x.size(0));
  };
  CHECK_ERROR(on_ranks(2, step), "low_memory must be the same");
}

TEST_CASE("a part of a sampler's order equals that part of the whole") {
  for (const bool low_memory : {false, true}) {
    const data::DistributedSampler sampler(
        10, 4, 1, {.remainder = data::Remainder::Pad, .low_memory = low_memory});
    const std::vector<std::int64_t> all = sampler.order(3);
    CHECK(sampler.part_of_order(3, 8, 12) == std::vector{all[8], all[9], all[0], all[1]});
    CHECK_ERROR(sampler.part_of_order(3, 8, 13), "positions 8 to 13 do not lie in an order of 12");
  }
}
