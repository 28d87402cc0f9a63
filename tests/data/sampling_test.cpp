// The ranks use every sample once, or get an error. New threads get seeds of their own.

#include <future>
#include <thread>

#include <malloc.h>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

using data::DataLoader;
using data::DistributedSampler;
using dist::ProcessGroup;

data::TensorDataset<1> column(std::int64_t count, double first = 0) {
  return data::TensorDataset((arange(count, {.dtype = DType::Float32}) + first).unsqueeze(1));
}

struct Wrapped {
  explicit Wrapped(const ProcessGroup& group) : model(net, group) {}

  void step(const Tensor& x) { model.backward(model(x).mean(), x.size(0)); }
  /// Trains for an epoch, and returns the sum of this rank's samples.
  double train(const DataLoader<1>& loader) {
    double sum = 0;
    for (const auto& [x] : loader.epoch(0)) {
      step(x);
      sum += x.sum().item();
    }
    return sum;
  }

  nn::Linear net{1, 1};
  dist::DistributedDataParallel<nn::Linear> model;
};

void on_wrapped_ranks(int ranks, const std::function<void(Wrapped&, ProcessGroup&)>& body) {
  on_ranks(ranks, [&](ProcessGroup& world) {
    Wrapped wrapped(world);
    body(wrapped, world);
  });
}

struct Listed : data::Sampler {
  explicit Listed(std::vector<std::int64_t> indices, int replicas = 1, int rank = 0)
      : Sampler(replicas, rank), list(std::move(indices)) {}
  std::int64_t total_size() const override { return std::ssize(list); }
  std::vector<std::int64_t> order(std::int64_t /*epoch*/) const override { return list; }
  std::vector<std::int64_t> list;
};

double draw_on_new_thread() {
  return std::async(std::launch::async, [] { return rand({}).item(); }).get();
}

}  // namespace

TEST_CASE("the ranks' batches are compared while two loaders are open") {
  on_wrapped_ranks(2, [](Wrapped& wrapped, ProcessGroup& world) {
    const auto loader = [&](std::uint64_t seed) {
      return DataLoader(column(8), DistributedSampler(8, 2, world.rank(), {.seed = seed}));
    };
    const auto second = loader(5);
    const auto others = second.epoch(0).begin();
    *others;
    CHECK(world.sum(wrapped.train(loader(0))) == 28);
    CHECK_ERROR(wrapped.train(loader(world.rank())), "the ranks are not on the same batch");
    const data::BatchScope batch(second);
    CHECK_ERROR(wrapped.train(loader(world.rank())), "seed 1)");
  });
}

TEST_CASE("drop_last must leave a batch") {
  const DistributedSampler sampler(100, 4, 0);
  CHECK_ERROR(DataLoader(column(100), sampler, {.batch_size = 32, .drop_last = true}),
              "drop_last leaves no batch, because an epoch has 100 samples and a global batch 128");
  CHECK(DataLoader(column(100), sampler, {.batch_size = 25, .drop_last = true}).size() == 1);
}

TEST_CASE("wrapped ranks must not all read the whole of one dataset") {
  on_wrapped_ranks(2, [](Wrapped& wrapped, ProcessGroup& world) {
    const int rank = world.rank();
    const auto whole = [](double first, std::uint64_t seed = 0) {
      return DataLoader(column(8, first), data::RandomSampler(8, {seed}), {.batch_size = 2});
    };
    CHECK_ERROR(wrapped.train(whole(0)), "use a DistributedSampler");
    CHECK_ERROR(wrapped.train(whole(0, rank)), "use a DistributedSampler");

    // The ranks may have their own datasets or their own orders, or slice each batch themselves.
    CHECK(world.sum(wrapped.train(whole(8 * rank))) == 120);
    CHECK(world.sum(wrapped.train(DataLoader(column(4), Listed({rank, rank + 2})))) == 6);
    for (const auto& [x] : whole(0).epoch(0)) wrapped.step(x.chunk(2)[rank]);
    for (const auto& [x] : whole(0).epoch(0)) {
      const data::BatchScope batch(2, 2, rank);
      wrapped.model(batch.of(x)).mean().backward();
    }
  });
}

TEST_CASE("a sampler must have as many replicas as the wrapper has ranks") {
  on_wrapped_ranks(2, [](Wrapped& wrapped, ProcessGroup& world) {
    CHECK_ERROR(wrapped.train(DataLoader(column(8), DistributedSampler(8, 4, world.rank()))),
                "among 4 replicas, but the wrapper has 2 rank(s)");
  });
  on_wrapped_ranks(4, [](Wrapped& wrapped, ProcessGroup& world) {
    CHECK_ERROR(wrapped.train(DataLoader(column(8), DistributedSampler(8, 2, world.rank() % 2))),
                "their sampler has 2 replica(s) and the wrapper 4 ranks");
  });
  on_ranks(4, [](ProcessGroup& world) {
    const dist::DeviceMesh mesh(world, {.tensor = 2});
    const DataLoader loader(column(8), DistributedSampler(8, 2, mesh.data().rank()));
    CHECK(mesh.data().sum(Wrapped(mesh.data()).train(loader)) == 28);
  });
}

TEST_CASE("the library's samplers must have the dataset's size, and a user's need not") {
  CHECK_ERROR(DataLoader(column(8), DistributedSampler(6, 2, 0)),
              "the sampler was made for 6 samples, but the dataset has 8");
  CHECK(DataLoader(data::Subset(column(8), {1, 2}), DistributedSampler(2, 2, 0)).size() == 1);
  struct Short : DistributedSampler {
    Short() : DistributedSampler(2, 1, 0) {}
    std::vector<std::int64_t> order(std::int64_t /*epoch*/) const override { return {7, 6}; }
  };
  CHECK((*DataLoader(column(8), Short()).epoch(0).begin())[0].item() == 7);
  CHECK_ERROR(DataLoader(column(4), Listed({4})).epoch(0), "index 4, but the dataset has 4");
}

TEST_CASE("ranks that share a sampler must have one split and one order") {
  on_wrapped_ranks(2, [](Wrapped& wrapped, ProcessGroup& world) {
    const int rank = world.rank();
    const auto first_part = [&](std::uint64_t seed) {
      const data::Transformed part(data::random_split(column(10), {8, 2}, {.seed = seed})[0],
                                   std::identity());
      return DataLoader(part, DistributedSampler(8, 2, rank));
    };
    CHECK_ERROR(wrapped.train(first_part(rank)), "the datasets of ranks 0 and 1 differ");
    manual_seed(rank);
    CHECK_NOTHROW(wrapped.train(first_part(0)));
    CHECK_ERROR(wrapped.train(DataLoader(column(2), Listed({rank, 1 - rank}, 2, rank))),
                "give different orders");
    CHECK(world.sum(wrapped.train(DataLoader(column(3), Listed({2, 1}, 2, rank)))) == 3);
  });
}

TEST_CASE("the blocks of a BatchScope must cover each row once") {
  on_wrapped_ranks(2, [](Wrapped& wrapped, ProcessGroup& world) {
    const auto step = [&](int first_end, int second_start) {
      const bool is_first = world.rank() == 0;
      const data::BatchScope batch(
          4, 2, world.rank(),
          {.start = is_first ? 0 : second_start, .end = is_first ? first_end : 4});
      wrapped.step(batch.of(ones({4, 1})));
    };
    CHECK_NOTHROW(step(1, 1));
    CHECK_ERROR(step(3, 2), "2 ranks train on row 2");
    CHECK_ERROR(step(1, 2), "0 ranks train on row 1");
  });
}

TEST_CASE("an epoch's order takes no memory without shuffling, and 4 bytes a sample with it") {
  constexpr std::int64_t kSamples = 1 << 20;
  struct Vast : data::Dataset<1> {
    std::int64_t size() const override { return kSamples; }
    Sample get(std::int64_t index) const override { return {full({}, index)}; }
  };
  const auto heap_bytes = [] {
    return static_cast<std::int64_t>(mallinfo2().uordblks + mallinfo2().hblkhd);
  };
  for (const bool shuffle : {false, true}) {
    const DistributedSampler sampler(kSamples, 8, 3, {.shuffle = shuffle});
    const DataLoader loader(Vast(), sampler, {.batch_size = 4});
    const std::int64_t before = heap_bytes();
    const auto epoch = loader.epoch(2);
    CHECK(heap_bytes() - before <= (shuffle ? 4 * kSamples : 0) + 65536);
    std::vector<std::int64_t> expected = sampler.indices(2);
    expected.resize(4);
    CHECK((*epoch.begin())[0].to_vector<std::int64_t>() == expected);
  }
}

TEST_CASE("a new thread's numbers follow the seed, and differ from other threads'") {
  const auto numbers_after = [](std::uint64_t seed) {
    manual_seed(seed);
    return Numbers{draw_on_new_thread(), draw_on_new_thread(), rand({}).item()};
  };
  const Numbers first = numbers_after(1);
  CHECK(numbers_after(1) == first);
  CHECK(numbers_after(2)[0] != first[0]);
  CHECK(first[0] != first[1]);
  CHECK(first[0] != first[2]);
  std::jthread([&] {
    manual_seed(1);
    CHECK(rand({}).item() == first[2]);
  }).join();
}

TEST_CASE("threads whose numbers would depend on timing must seed themselves") {
  manual_seed(1);
  std::promise<void> later_has_drawn;
  const std::jthread earlier([done = later_has_drawn.get_future()] {
    done.wait();
    CHECK_ERROR(rand({}), "call manual_seed in each");
  });
  draw_on_new_thread();
  later_has_drawn.set_value();
}
