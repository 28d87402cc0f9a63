#include <atomic>

#include "support/subprocess.hpp"

using namespace lockstep;
using namespace test;

namespace {

data::TensorDataset<1> numbers(std::int64_t count) {
  return data::TensorDataset(arange(count, {.dtype = DType::Float64}));
}

Numbers all_of(const auto& epoch) {
  Numbers seen;
  for (const auto& [x] : epoch) std::ranges::copy(values(x), std::back_inserter(seen));
  return seen;
}

}  // namespace

TEST_CASE("a transform's random numbers depend on the sample, not on workers or ranks") {
  const data::Transformed noisy(numbers(30), [](std::array<Tensor, 1> sample) {
    sample[0] += (rand({}) + dropout(ones({8})).mean() / 2) / 2.1;
    return sample;
  });
  const auto epoch_of = [&](int epoch, int workers, int ranks) {
    Numbers seen;
    for (int rank = 0; rank < ranks; ++rank) {
      const data::DataLoader loader(noisy, data::DistributedSampler(30, ranks, rank),
                                    {.batch_size = 4, .device = device(), .num_workers = workers});
      std::ranges::copy(all_of(loader.epoch(epoch)), std::back_inserter(seen));
    }
    return seen;
  };
  const auto sorted = [](Numbers seen) {
    std::ranges::sort(seen);
    return seen;
  };
  manual_seed(1);
  const Tensor state = get_rng_state();
  const Numbers plain = epoch_of(0, 0, 1);
  CHECK(epoch_of(0, 3, 1) == plain);
  CHECK(sorted(epoch_of(0, 2, 4)) == sorted(plain));
  CHECK(sorted(epoch_of(1, 0, 1)) != sorted(plain));
  CHECK((tensor(sorted(plain)) - arange(30)).std().item() > 0.1);
  const Tensor next = rand({3});
  set_rng_state(state);
  CHECK(equal(rand({3}), next));
}

TEST_CASE("a worker's exception comes out at its batch, and workers run ahead only so far") {
  std::atomic<int> fetched = 0;
  const data::Transformed fragile(numbers(1000), [&](std::array<Tensor, 1> sample) {
    ++fetched;
    if (sample[0].item() == 5) throw std::out_of_range("sample 5");
    return sample;
  });
  const data::DataLoader loader(fragile, data::SequentialSampler(1000),
                                {.device = device(), .num_workers = 2});
  Numbers seen;
  const auto read = [&] {
    for (const auto& [x] : loader.epoch(0)) {
      seen.push_back(x.item());
      CHECK(eventually([&] { return fetched >= std::ssize(seen) + 4; }));
    }
  };
  CHECK(error_of<std::out_of_range>(read) == "sample 5");
  CHECK(seen == Numbers{0, 1, 2, 3, 4});
  CHECK(fetched <= 11);
}

TEST_CASE("skipping a batch that was prefetched gives the one after it") {
  for (const int workers : {0, 2}) {
    const data::DataLoader loader(numbers(6), data::SequentialSampler(6),
                                  {.device = device(), .num_workers = workers});
    auto batches = loader.epoch(0).begin();
    for (const int expected : {0, 2, 4}) {
      CHECK((*batches)[0].item() == expected);
      std::ranges::advance(batches, 2);
    }
  }
}

TEST_CASE("a restored loader hands out the remaining samples, with any batch size") {
  const auto make = [](std::int64_t batch, std::uint64_t seed = 2) {
    return data::DataLoader(numbers(12), data::RandomSampler(12, {.seed = seed}),
                            {.batch_size = batch, .device = device(), .num_workers = 1});
  };
  const auto first = make(4);
  const Numbers order = all_of(first.epoch(3));
  CHECK(first.position() == data::LoaderPosition{4, 0});
  *first.epoch(3).begin();
  CHECK(first.position() == data::LoaderPosition{3, 4});

  auto second = make(5);
  second.load_state_dict(first.state_dict());
  CHECK_ERROR(second.epoch(0), "start the loop at loader.position().epoch");
  CHECK(all_of(second.epoch(3)) == Numbers(order.begin() + 4, order.end()));
  CHECK(all_of(second.epoch(4)).size() == 12);
  CHECK_ERROR(make(4, 9).load_state_dict(first.state_dict()), "seed is 2 in the state, but 9 here");
}

TEST_CASE("random_split is PyTorch's, and a subset shows its samples") {
  const auto parts = data::random_split(numbers(11), {0.5, 0.3, 0.2}, {.seed = 6});
  for (std::size_t i = 0; i < 3; ++i) {
    const data::DataLoader loader(parts[i], data::SequentialSampler(parts[i].size()),
                                  {.batch_size = 4});
    CHECK(all_of(loader.epoch(0)) == values(reference("layers").at("split/" + std::to_string(i))));
  }
  CHECK(data::random_split(numbers(11), {10, 1})[1].size() == 1);
  CHECK_ERROR(data::random_split(numbers(11), {8, 2}), "counts that add up to 11");
  CHECK_ERROR(data::Subset(numbers(3), {3}), "index 3 is out of range for 3 samples");
  CHECK_ERROR(parts[2].get(2), "out of range");
}
