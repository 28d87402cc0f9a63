#include <algorithm>
#include <set>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

using Indices = std::vector<std::int64_t>;
using data::DistributedSampler;

/// Sample i is ([i, i], i * i).
struct Squares : data::Dataset<> {
  std::int64_t size() const override { return 5; }
  Sample get(std::int64_t i) const override { return {full({2}, i), full({}, i * i)}; }
};

std::vector<Indices> batches_of(const data::DataLoader<1>::Epoch& epoch) {
  std::vector<Indices> batches;
  for (const auto& [x] : epoch) batches.push_back(x.to_vector<std::int64_t>());
  return batches;
}

data::DataLoader<1> counting_loader(std::int64_t size, const DistributedSampler& sampler,
                                    const data::DataLoaderOptions& options) {
  return data::DataLoader(data::TensorDataset(arange(size)), sampler, options);
}

}  // namespace

TEST_CASE("Pad and Drop give PyTorch's indices") {
  const StateDict expected = section(reference("random"), "sampler/");
  for (int rank = 0; rank < 3; ++rank) {
    for (const auto& [name, remainder] :
         {std::pair{"pad", data::Remainder::Pad}, std::pair{"drop", data::Remainder::Drop}}) {
      const DistributedSampler sampler(11, 3, rank, {.seed = 5, .remainder = remainder});
      CHECK(sampler.indices(2) ==
            expected.at(name + std::to_string(rank)).to_vector<std::int64_t>());
      CHECK(sampler.size() == std::ssize(sampler.indices(2)));
    }
  }
  CHECK(DistributedSampler(2, 5, 4, {.shuffle = false, .remainder = data::Remainder::Pad})
            .indices(0) == Indices{0});
}

TEST_CASE("each epoch has its own repeatable order, and the shards cover it exactly once") {
  const data::RandomSampler sampler(20, {.seed = 1});
  CHECK(std::set{sampler.indices(0), sampler.indices(1), sampler.indices(2)}.size() == 3);
  CHECK(sampler.indices(1) == data::RandomSampler(20, {.seed = 1}).indices(1));
  for (const int ranks : {1, 3, 8, 25}) {
    Indices seen;
    for (int rank = 0; rank < ranks; ++rank) {
      std::ranges::copy(DistributedSampler(20, ranks, rank).indices(4), std::back_inserter(seen));
    }
    std::ranges::sort(seen);
    CHECK(seen == data::SequentialSampler(20).indices(4));
  }
}

TEST_CASE("global batches do not depend on the number of ranks") {
  const auto whole =
      batches_of(counting_loader(23, data::RandomSampler(23), {.global_batch_size = 7}).epoch(1));
  REQUIRE(whole.size() == 4);
  for (const int ranks : {2, 3, 8}) {
    for (int rank = 0; rank < ranks; ++rank) {
      const auto share = batches_of(
          counting_loader(23, DistributedSampler(23, ranks, rank), {.global_batch_size = 7})
              .epoch(1));
      REQUIRE(share.size() == whole.size());
      for (std::size_t b = 0; b < whole.size(); ++b) {
        Indices dealt;
        for (std::size_t i = rank; i < whole[b].size(); i += ranks) dealt.push_back(whole[b][i]);
        CHECK(share[b] == dealt);
      }
    }
  }
}

TEST_CASE("batch_size is per rank, and every rank gets as many batches") {
  const auto loader = [](int rank, bool drop_last) {
    return counting_loader(9, DistributedSampler(9, 2, rank, {.shuffle = false}),
                           {.batch_size = 2, .drop_last = drop_last});
  };
  CHECK(batches_of(loader(0, false).epoch(0)) == std::vector<Indices>{{0, 2}, {4, 6}, {8}});
  CHECK(batches_of(loader(1, false).epoch(0)) == std::vector<Indices>{{1, 3}, {5, 7}, {}});
  CHECK(batches_of(loader(0, true).epoch(0)) == std::vector<Indices>{{0, 2}, {4, 6}});
  CHECK(batches_of(loader(1, false).epoch(0, 1)) == std::vector<Indices>{{5, 7}, {}});
  CHECK(batches_of(loader(1, false).epoch(0, 3)).empty());
  CHECK(counting_loader(0, data::SequentialSampler(0), {}).size() == 0);
}

TEST_CASE("a user's dataset needs only size and get, by value or shared") {
  const data::DataLoader loader(Squares(), data::SequentialSampler(5), {.batch_size = 3});
  const auto& [x, y] = *loader.epoch(0, 1).begin();  // The batch outlives its iterator.
  CHECK(equal(x, tensor({3, 3, 4, 4}, {2, 2})));
  CHECK(equal(y, tensor({9, 16})));

  const data::DataLoader shared(std::make_shared<Squares>(),
                                std::make_shared<DistributedSampler>(5, 8, 7));
  CHECK((*shared.epoch(0).begin())[0].shape() == Shape{0, 2});
}

TEST_CASE("a TensorDataset gathers from strided tensors") {
  const data::TensorDataset dataset(arange(6).view({2, 3}).transpose(0, 1),
                                    arange(6).slice(0, 0, 6, 2), full({3}, true));
  const auto [columns, evens, flags] = dataset.get_batch(Indices{2, 0});
  CHECK(values(columns) == Numbers{2, 5, 0, 3});
  CHECK(values(evens) == Numbers{4, 0});
  CHECK(flags.dtype() == DType::Bool);
  CHECK(values(dataset.get(1)[0]) == Numbers{1, 4});
  CHECK_ERROR(dataset.get_batch(Indices{3}), "index 3 is out of range for 3 samples");
}

TEST_CASE("bad datasets, samplers and options are refused") {
  struct Ragged : data::Dataset<1> {
    std::int64_t size() const override { return 3; }
    Sample get(std::int64_t i) const override { return {zeros({i})}; }
  };
  CHECK_ERROR(Ragged().get_batch(Indices{2, 1}), "sample 1 is float32 [1], but sample 2");
  CHECK_ERROR(data::TensorDataset(zeros({3, 2}), zeros({4})), "tensor 1 has 4 rows");
  CHECK_ERROR(DistributedSampler(10, 0, 2), "the number of replicas comes first");
  const data::SequentialSampler sampler(5);
  CHECK_ERROR(counting_loader(5, sampler, {.batch_size = 0}), "the batch size is 0");
  CHECK_ERROR(counting_loader(5, sampler, {.batch_size = 1, .global_batch_size = 1}), "not both");
  CHECK_ERROR(counting_loader(4, sampler, {}), "made for 5 samples, but the dataset has 4");
  CHECK_ERROR(counting_loader(5, sampler, {}).epoch(0, 6), "cannot start at batch 6");
}
