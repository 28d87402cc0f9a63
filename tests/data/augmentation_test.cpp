// What a dataset draws for a sample is the same on any ranks and workers.

#include <atomic>
#include <set>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

using OneTensor = std::array<Tensor, 1>;

/// The rows of one epoch in the order of the sampler, as `ranks` loaders fetch them.
template <class D, class MakeSampler>
Tensor fetched_rows(const D& dataset, const MakeSampler& sampler, int ranks, int workers = 0) {
  std::vector<Tensor> rows(sampler(1, 0).total_size());
  for (int rank = 0; rank < ranks; ++rank) {
    manual_seed(0);
    const data::DataLoader loader(
        dataset, sampler(ranks, rank),
        {.global_batch_size = 12, .device = device(), .num_workers = workers});
    std::size_t position = rank;
    for (const auto& [x] : loader.epoch(0)) {
      for (std::int64_t i = 0; i < x.size(0); ++i, position += ranks) rows.at(position) = x[i];
    }
  }
  return stack(rows);
}

auto all_in_order(std::int64_t samples) {
  return [samples](int ranks, int rank) {
    return data::DistributedSampler(samples, ranks, rank, {.shuffle = false});
  };
}

std::size_t distinct_values(const Tensor& tensor) {
  const Numbers all = values(tensor);
  return std::set(all.begin(), all.end()).size();
}

struct Augmented : data::Dataset<1> {
  std::int64_t size() const override { return 2; }
  Sample get(std::int64_t /*index*/) const override { return {rand({1})}; }
};

struct Twice : data::Sampler {
  using Sampler::Sampler;
  std::int64_t total_size() const override { return 4; }
  std::vector<std::int64_t> order(std::int64_t /*epoch*/) const override { return {0, 1, 0, 1}; }
};

/// Has 8 samples that are random, and leaves the work of `get_batch` to a function.
struct Batched : data::Dataset<1> {
  using Fetch = std::function<Tensor(const Batched&, std::span<const std::int64_t>)>;
  explicit Batched(Fetch function) : fetch(std::move(function)) {}
  std::int64_t size() const override { return 8; }
  Sample get(std::int64_t /*index*/) const override { return {rand({1})}; }
  Sample get_batch(std::span<const std::int64_t> indices) const override {
    return {fetch(*this, indices)};
  }
  Fetch fetch;
};

}  // namespace

TEST_CASE("augmentation: a sample that comes twice gets two draws, on any ranks and workers") {
  const auto twice = [](int ranks, int rank) { return Twice(ranks, rank); };
  const Tensor once = fetched_rows(Augmented(), all_in_order(2), 1);
  const Tensor alone = fetched_rows(Augmented(), twice, 1);
  CHECK(distinct_values(alone) == 4);
  CHECK(equal(alone.slice(0, 0, 2), once));
  CHECK(equal(fetched_rows(Augmented(), twice, 3, 2), alone));

  const data::Subset repeating(Augmented(), {0, 1, 0, 1});
  const Tensor of_subset = fetched_rows(repeating, all_in_order(4), 1);
  CHECK(distinct_values(of_subset) == 4);
  CHECK(equal(of_subset.slice(0, 0, 2), once));
  CHECK(equal(fetched_rows(repeating, all_in_order(4), 3), of_subset));

  const auto padded = [](int rank) {
    const data::DistributedSampler sampler(2, 3, rank, {false, 0, data::Remainder::Pad});
    return (*data::DataLoader(Augmented(), sampler).epoch(0).begin())[0].item();
  };
  CHECK(padded(0) != padded(2));
}

TEST_CASE("augmentation: what get_batch draws does not depend on the ranks") {
  const Batched noise([](const Batched&, auto rows) { return rand({std::ssize(rows), 2}); });
  for (const int ranks : {1, 2, 3}) {
    CHECK(fetched_rows(noise, all_in_order(8), ranks).sum().item() == doctest::Approx(7.50611));
  }
  const Batched after_base([](const Batched& self, auto rows) {
    const Tensor x = self.Dataset::get_batch(rows)[0];
    const Tensor scale = rand({}, {.per_sample = false});
    return dropout(x + randn({x.size(0), 6})) * scale;
  });
  CHECK(equal(fetched_rows(after_base, all_in_order(8), 3, 2),
              fetched_rows(after_base, all_in_order(8), 1)));

  const Batched one_by_one([](const Batched& self, auto rows) {
    std::vector<Tensor> samples;
    for (const std::int64_t index : rows) samples.push_back(self.get(index)[0]);
    return stack(samples);
  });
  CHECK(distinct_values(fetched_rows(one_by_one, all_in_order(8), 1)) == 8);
  CHECK_ERROR(fetched_rows(one_by_one, all_in_order(8), 2), "a dataset's get_batch draws");
}

TEST_CASE("augmentation: a transform fetches its source's batch with one call") {
  std::atomic<int> calls = 0;
  const Batched source([&](const Batched& self, auto rows) {
    ++calls;
    return self.Dataset::get_batch(rows)[0];
  });
  const auto append = [](OneTensor sample) { return OneTensor{cat({sample[0], rand({1})})}; };
  const data::Transformed nested(
      data::Subset(data::Transformed(source, append), {0, 1, 2, 3, 4, 5, 6, 7}), append);
  const Tensor alone = fetched_rows(nested, all_in_order(8), 1);
  CHECK(calls == 1);
  CHECK(distinct_values(alone) == 24);
  CHECK(equal(fetched_rows(nested, all_in_order(8), 2), alone));
}

TEST_CASE("augmentation: a transform may give samples of any shapes a common one") {
  struct Ragged : data::Dataset<1> {
    std::int64_t size() const override { return 3; }
    Sample get(std::int64_t index) const override { return {ones({index + 1})}; }
  };
  const data::Transformed summed(Ragged(), [](OneTensor x) { return OneTensor{x[0].sum()}; });
  CHECK(values(fetched_rows(summed, all_in_order(3), 1)) == Numbers{1, 2, 3});
}
