#include <cmath>
#include <cstdlib>

#include "support/subprocess.hpp"
#include "support/support.hpp"

using namespace lockstep;
using namespace test;

using dist::ProcessGroup;
using dist::ReduceOp;

namespace {

/// Runs `body` on groups of several sizes. These include odd sizes, and more ranks than most test
/// machines have cores.
void on_many_sizes(const dist::RankFunction& body) {
  for (const int ranks : {1, 2, 3, 5, 8}) on_ranks(ranks, body);
}

/// Returns small whole numbers that differ by rank and position, so that results are exact.
Tensor pattern(int rank, std::int64_t count, DType dtype = DType::Float32) {
  return here((arange(count) * 7 + rank).to(DType::UInt8).to(dtype) * (rank % 2 == 0 ? 1 : 2));
}

Tensor sum_of_patterns(int ranks, std::int64_t count, DType dtype = DType::Float32) {
  const Tensor total = zeros({count}, {dtype, device()});
  for (int rank = 0; rank < ranks; ++rank) total += pattern(rank, count, dtype);
  return total;
}

/// A length that is several times what the backends' buffers hold, and that no group size divides.
constexpr std::int64_t kLong = 100'003;

}  // namespace

TEST_CASE("all_reduce sums tensors of any length and dtype") {
  on_many_sizes([](ProcessGroup& world) {
    for (const DType dtype : {DType::Float32, DType::Float64, DType::Int64, DType::UInt8}) {
      for (const std::int64_t count : {0L, 1L, 12L, 13L, 49L, 1025L, 32'769L, kLong}) {
        const Tensor data = pattern(world.rank(), count, dtype);
        world.all_reduce(data);
        CHECK(equal(data, sum_of_patterns(world.size(), count, dtype)));
      }
    }
  });
}

TEST_CASE("every reduction") {
  on_ranks(3, [](ProcessGroup& world) {
    const auto reduced = [&](const Tensor& input, ReduceOp op) {
      Tensor data = here(input);
      world.all_reduce(data, op);
      return data;
    };
    const auto own = [&] { return tensor({3.0 * (world.rank() + 1)}); };
    CHECK(reduced(own(), ReduceOp::Sum).item() == 18);
    CHECK(reduced(own(), ReduceOp::Avg).item() == 6);
    CHECK(reduced(own(), ReduceOp::Min).item() == 3);
    CHECK(reduced(own(), ReduceOp::Max).item() == 9);
    CHECK(reduced(own(), ReduceOp::Product).item() == 162);
    for (const ReduceOp op :
         {ReduceOp::Sum, ReduceOp::Avg, ReduceOp::Min, ReduceOp::Max, ReduceOp::Product}) {
      const Tensor spoiled = here(tensor<double>({world.rank() == 1 ? NAN : 0}));
      world.all_reduce(spoiled, op);
      CHECK(std::isnan(spoiled.item()));
    }
    CHECK(values(reduced(tensor({world.rank() > 0, true}), ReduceOp::Min)) == Numbers{0, 1});
    CHECK(values(reduced(tensor({world.rank() > 0, false}), ReduceOp::Sum)) == Numbers{1, 0});
    CHECK(world.sum(world.rank() + 0.5) == 4.5);
    CHECK(world.any(world.rank() == 2));
    CHECK_FALSE(world.any(false));
  });
}

TEST_CASE("Min and Max keep a NaN from any rank, and only where it is") {
  on_ranks(2, [](ProcessGroup& world) {
    for (const DType dtype : {DType::Float32, DType::Float64, DType::BFloat16}) {
      for (const ReduceOp op : {ReduceOp::Min, ReduceOp::Max}) {
        const Numbers own =
            world.rank() == 0 ? Numbers{NAN, 1, 2, INFINITY, 4} : Numbers{0, NAN, 3, 0, NAN};
        const Numbers expected{NAN, NAN, op == ReduceOp::Min ? 2.0 : 3.0,
                               op == ReduceOp::Min ? 0 : INFINITY, NAN};
        const Tensor data = here(tensor(own)).to(dtype);
        CHECK(gap(world.all_gather(world.reduce_scatter(data, op)), expected,
                  {.non_finite = true}) == 0);
        CHECK(gap(world.all_reduce_async(data, op).wait(), expected, {.non_finite = true}) == 0);
      }
    }
  });
}

TEST_CASE(
    "all_reduce gives every rank the same bits, in shared memory those of a sum in rank order") {
  on_many_sizes([](ProcessGroup& world) {
    manual_seed(world.rank());
    const Tensor data = here(randn({40'000}));
    const Tensor inputs = world.all_gather(data.unsqueeze(0));
    for (int rank = 1; rank < world.size(); ++rank) inputs[0] += inputs[rank];
    world.all_reduce(data);
    // NCCL and the ring between hosts add in orders of their own.
    const bool is_in_order = device().is_cpu() && world.backend() == "shared memory";
    CHECK(gap(data, inputs[0]) <= (is_in_order ? 0 : 1e-5));
    CHECK(equal(world.all_gather(data.unsqueeze(0))[0], data));
  });
}

TEST_CASE("in-place collectives write through a strided view, and nowhere else") {
  on_ranks(2, [](ProcessGroup& world) {
    const Tensor grid = here(full({2, 3}, world.rank() + 1.0));
    world.all_reduce(grid.select(1, 0));
    world.broadcast(grid.select(1, 2), 1);
    const double own = world.rank() + 1;
    CHECK(values(grid) == Numbers{3, own, 2, 3, own, 2});
  });
}

TEST_CASE("broadcast from every root") {
  on_many_sizes([](ProcessGroup& world) {
    for (int root = 0; root < world.size(); ++root) {
      const Tensor data = pattern(world.rank(), kLong);
      world.broadcast(data, root);
      CHECK(equal(data, pattern(root, kLong)));
    }
  });
}

TEST_CASE("all_gather joins parts of different lengths, empty ones too") {
  on_many_sizes([](ProcessGroup& world) {
    const auto part = [](int rank) {
      const std::int64_t rows = rank % 3 == 1 ? 0 : 9001L * (rank + 1);
      return pattern(rank, rows * 2).view({rows, 2});
    };
    std::vector<Tensor> parts(world.size());
    for (int rank = 0; rank < world.size(); ++rank) parts[rank] = part(rank);
    CHECK(equal(world.all_gather(part(world.rank())), cat(parts)));
    CHECK(equal(world.all_gather(here(full({}, world.rank()))), here(arange(world.size()))));
  });
}

TEST_CASE("reduce_scatter shares out rows that need not divide") {
  on_many_sizes([](ProcessGroup& world) {
    for (const std::int64_t rows : {0L, 2L, kLong}) {
      const Tensor share = world.reduce_scatter(pattern(world.rank(), rows * 2).view({rows, 2}));
      CHECK(share.size(0) == (rows + world.size() - 1 - world.rank()) / world.size());
      CHECK(equal(world.all_gather(share).flatten(), sum_of_patterns(world.size(), rows * 2)));
    }
  });
}

TEST_CASE("collectives of all kinds in a row never see each other's bytes") {
  for (const int ranks : {2, 3}) {
    on_ranks(ranks, [](ProcessGroup& world) {
      const int size = world.size();
      const int rank_sum = size * (size - 1) / 2;
      for (int round = 0; round < (device().is_cpu() ? 60 : 3); ++round) {
        const std::int64_t rows = std::array{1, 700, 40'000}[round % 3] * std::int64_t{size};
        const auto filled = [&](int value) { return here(full({rows}, 1.0 * value)); };
        const Tensor summed = filled(round + world.rank());
        const Tensor copied = filled(-round - world.rank());
        const Tensor shared = filled(2 * round + world.rank());
        world.all_reduce(summed);
        world.broadcast(copied, round % size);
        if (round % 4 < 2) world.barrier();  // This makes each collective use both outboxes.
        const Tensor gathered = world.all_gather(world.reduce_scatter(shared));
        CHECK(equal(summed, filled(size * round + rank_sum)));
        CHECK(equal(copied, filled(-round - round % size)));
        CHECK(equal(gathered, filled(2 * size * round + rank_sum)));
      }
    });
  }
}

TEST_CASE("a blocking call keeps its place behind async ones") {
  on_ranks(2, [](ProcessGroup& world) {
    const Tensor data = here(full({kLong}, world.rank() + 1.0));
    const dist::Work summed = world.all_reduce_async(data);
    world.all_reduce(data, ReduceOp::Product);
    CHECK(equal(summed.wait(), here(full({kLong}, 9.0))));
  });
}

TEST_CASE("messages keep their order, and a ring of long ones does not deadlock") {
  for (const int ranks : {2, 3, 5}) {
    on_ranks(ranks, [](ProcessGroup& world) {
      const int next = (world.rank() + 1) % world.size();
      const int previous = (world.rank() + world.size() - 1) % world.size();
      const dist::Work first = world.send_async(pattern(world.rank(), kLong), next);
      const dist::Work second = world.send_async(here(tensor({world.rank()})), next);
      world.barrier();  // A collective does not wait for sends and receives that are pending.
      const Tensor received = here(zeros({kLong}));
      const dist::Work arriving = world.recv_async(received, previous);
      const Tensor number = here(tensor({-1}));
      world.recv(number, previous);
      CHECK(equal(arriving.wait(), pattern(previous, kLong)));
      CHECK(number.item() == previous);
      first.wait();
      second.wait();
    });
  }
}

TEST_CASE("a ring goes round although nobody waits for its sends") {
  // On real GPUs, a send waits for its receiver only if the message exceeds NCCL's own buffers.
  const std::int64_t count = std::getenv("LOCKSTEP_TEST_LARGE") != nullptr ? 1 << 24 : kLong;
  on_ranks(2, [&](ProcessGroup& world) {
    const int peer = 1 - world.rank();
    for (int round = 0; round < 3; ++round) {
      world.send_async(here(full({count}, world.rank() + 2.0 * round)), peer);
      const Tensor received = sqrt(here(zeros({count})));
      world.recv(received, peer);
      CHECK(received.mean().item() == peer + 2 * round);
    }
    world.barrier();
  });
}

TEST_CASE("messages between all pairs go on in the background of collectives") {
  for (const int ranks : {2, 4}) {
    on_ranks(ranks, [](ProcessGroup& world) {
      for (int round = 0; round < 3; ++round) {
        const Tensor inbox = here(zeros({world.size(), 100}));
        std::vector<dist::Work> messages;
        for (int peer = 0; peer < world.size(); ++peer) {
          if (peer == world.rank()) continue;
          messages.push_back(world.send_async(here(full({100}, world.rank() + 1.0)), peer));
          messages.push_back(world.recv_async(inbox[peer], peer));
        }
        const Tensor total = here(full({100}, world.rank() + 1.0));
        world.all_reduce(total);
        for (const dist::Work& message : messages) message.wait();
        CHECK(equal(inbox.sum(0) + (world.rank() + 1), total));
      }
    });
  }
}

TEST_CASE("async collectives finish in the background and in order") {
  on_ranks(3, [](ProcessGroup& world) {
    const Tensor data = here(full({kLong}, world.rank() + 1.0));
    const dist::Work summed = world.all_reduce_async(data);
    const dist::Work gathered = world.all_gather_async(here(tensor({world.rank()})));
    const dist::Work scattered = world.reduce_scatter_async(here(arange(3)), ReduceOp::Sum);
    const dist::Work copied = world.broadcast_async(here(tensor({world.rank()})), 2);
    const dist::Work met = world.barrier_async();
    REQUIRE(eventually([&] { return met.is_completed(); }));
    CHECK(summed.is_completed());
    CHECK(copied.wait().item() == 2);
    CHECK(scattered.wait().item() == 3 * world.rank());
    CHECK(values(gathered.wait()) == Numbers{0, 1, 2});
    CHECK(summed.wait().is_same(data));
    CHECK(equal(data, here(full({kLong}, 6.0))));
  });
}

TEST_CASE("split makes independent groups, ordered by key") {
  on_ranks(5, [](ProcessGroup& world) {
    for (int repeat = 0; repeat < (device().is_cpu() ? 20 : 2); ++repeat) {
      const ProcessGroup half = world.split(world.rank() % 2, -world.rank());
      const bool even = world.rank() % 2 == 0;
      const Tensor members = half.all_gather(here(tensor({world.rank()})));
      CHECK(values(members) == (even ? Numbers{4, 2, 0} : Numbers{3, 1}));
      CHECK(members[half.rank()].item() == world.rank());
      CHECK(half.local_rank() == world.local_rank());
      if (even) half.barrier();  // The other half does not call this barrier.

      const Tensor note = here(tensor({world.rank()}));
      if (half.rank() == 0) half.send(note, 1);
      if (half.rank() == 1) half.recv(note, 0);
      if (half.rank() == 1) CHECK(note.item() == world.rank() + 2);
      CHECK(half.split(half.rank()).sum(7) == 7);
    }
    CHECK(world.sum(1) == 5);
  });
}

TEST_CASE("Mean weighs by count and ignores empty batches") {
  on_ranks(3, [](ProcessGroup& world) {
    dist::Mean mean;
    CHECK(std::isnan(mean.compute(world)));
    if (world.rank() == 0) mean.add(variable({1, 2, 3}).mean(), 3);
    if (world.rank() == 1) mean.add(10);
    if (world.rank() == 2) mean.add(zeros({0}).mean(), 0);
    CHECK(mean.compute(world) == 4);
    mean.reset();
    mean.add(world.rank());
    CHECK(mean.compute(world) == 1);
    CHECK_ERROR(mean.add(ones({2})), "must be one element");
    CHECK_ERROR(mean.add(1, -1), "the count is -1");
  });
}

TEST_CASE("shared evaluation counts each sample once at every world size") {
  on_many_sizes([](ProcessGroup& world) {
    const data::DataLoader loader(
        data::TensorDataset(tensor({1.0, 0.0, 0.0, 0.0, 0.0})),
        data::DistributedSampler(5, world.size(), world.rank(), {.shuffle = false}),
        {.device = world.device()});
    dist::Mean accuracy;
    for (const auto& [correct] : loader.epoch(0)) accuracy.add(correct.mean(), correct.size(0));
    CHECK(accuracy.compute(world) == 0.2);
  });
}
