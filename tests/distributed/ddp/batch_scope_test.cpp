// Which batch is current: `BatchScope`, loaders that overlap, and what dropout and the same-batch
// checks make of them.

#include <future>
#include <thread>

#include "support/subprocess.hpp"

using namespace lockstep;
using namespace test;

namespace {

constexpr std::int64_t kMaskWidth = 64;

Tensor next_mask(std::int64_t rows) { return dropout(here(ones({rows, kMaskWidth}))); }

/// A loader over the row numbers 0 to `samples - 1`, shared by the ranks of `group`.
data::DataLoader<1> row_loader(std::int64_t samples, std::int64_t global_batch_size,
                               const dist::ProcessGroup& group) {
  return data::DataLoader(
      data::TensorDataset(arange(samples)),
      data::DistributedSampler(samples, group.size(), group.rank(), {.shuffle = false}),
      {.global_batch_size = global_batch_size, .device = device()});
}

/// The mask that one rank gives to `rows` rows in its first training batch after `manual_seed(7)`.
/// It is drawn on a new thread, since that is outside the job.
Tensor one_rank_mask(std::int64_t rows) {
  const auto draw = [rows] {
    manual_seed(7);
    const data::DataLoader loader(data::TensorDataset(arange(rows)), data::SequentialSampler(rows),
                                  {.batch_size = rows});
    const auto batches = loader.epoch(0).begin();
    return dropout(ones({(*batches)[0].size(0), kMaskWidth}));
  };
  return here(std::async(std::launch::async, draw).get());
}

/// A model with dropout under the wrapper, and its optimizer.
struct ScopedTrainer {
  explicit ScopedTrainer(dist::ProcessGroup& world) : model(to_device(net, world), world) {}

  static nn::Sequential& to_device(nn::Sequential& net, const dist::ProcessGroup& world) {
    net.to(DType::Float64);
    net.to(world.device());
    return net;
  }

  nn::Sequential net{nn::Linear(4, 16), nn::Tanh(), nn::Dropout(0.4), nn::Linear(16, 1)};
  dist::DistributedDataParallel<nn::Sequential> model;
  optim::SGD optimizer{net.parameters(), {.lr = 0.1}};
};

using ScopedLoop = std::function<void(ScopedTrainer&, const Tensor&, dist::ProcessGroup&)>;

/// Checks that `loop`, given 12 samples, trains the same weights on 2 and 3 ranks as on one.
void check_equals_one_rank(const ScopedLoop& loop) {
  StateDict alone;
  for (const int ranks : {1, 2, 3}) {
    on_ranks(ranks, [&](dist::ProcessGroup& world) {
      manual_seed(1);
      ScopedTrainer trainer(world);
      loop(trainer, here(randn({12, 4}, {.dtype = DType::Float64})), world);
      if (world.rank() != 0) return;
      if (ranks == 1) alone = trainer.net.state_dict();
      if (ranks > 1) CHECK(gap(trainer.net.state_dict(), alone) <= 1e-10);
    });
  }
}

}  // namespace

TEST_CASE("BatchScope: rows sliced by hand get the masks that one rank gives them") {
  on_ranks(3, [](dist::ProcessGroup& world) {
    const int rank = world.rank();
    const Tensor whole = one_rank_mask(7);
    const auto check = [&](const data::BatchScopeOptions& options,
                           const std::array<Numbers, 3>& rows_by_rank) {
      manual_seed(7);
      const data::BatchScope batch(7, 3, rank, options);
      CHECK(batch.global_rows() == 7);
      CHECK(values(batch.of(arange(7))) == rows_by_rank[rank]);
      CHECK(equal(next_mask(batch.rows()), batch.of(whole)));
    };
    check({}, {{{0, 1, 2}, {3, 4}, {5, 6}}});
    check({.interleaved = true}, {{{0, 3, 6}, {1, 4}, {2, 5}}});
    const std::array starts{0, 2, 2, 7};
    check({.start = starts[rank], .end = starts[rank + 1]}, {{{0, 1}, {}, {2, 3, 4, 5, 6}}});
  });
}

TEST_CASE("BatchScope: a loop with no loader equals one rank, with micro-batches and empty ranks") {
  for (const bool interleaved : {false, true}) {
    check_equals_one_rank([&](ScopedTrainer& trainer, const Tensor& x, dist::ProcessGroup& world) {
      for (const std::int64_t rows : {12, 2, 7, 1, 11}) {
        const data::BatchScope batch(rows, world.size(), world.rank(),
                                     {.index = rows, .interleaved = interleaved});
        trainer.optimizer.zero_grad();
        for (int i = 0; i < world.size(); ++i) {
          const data::MicroBatch part(batch.rows(), i, world.size());
          const auto guard = trainer.model.no_sync(!part.is_last());
          const Tensor own = part.of(batch.of(x.slice(0, 0, rows)));
          // A rank with no rows skips the forward pass, and must stay in step all the same.
          const Tensor loss = batch.rows() > 0 ? square(trainer.model(own)).mean() : Tensor();
          trainer.model.backward(loss, part.rows());
        }
        trainer.optimizer.step();
      }
    });
  }
}

TEST_CASE("BatchScope: a loop with two loaders equals one rank") {
  check_equals_one_rank([](ScopedTrainer& trainer, const Tensor& x, dist::ProcessGroup& world) {
    const auto first = row_loader(12, 5, world);
    const auto second = row_loader(12, 4, world);
    auto others = second.epoch(0).begin();
    for (const auto& [rows] : first.epoch(0)) {
      const auto [other_rows] = *others;
      ++others;  // In the last step, this ends the second loader's epoch.
      for (const auto& [loader, own] : {std::pair{&first, rows}, std::pair{&second, other_rows}}) {
        const data::BatchScope batch(*loader);
        CHECK(batch.rows() == own.size(0));
        trainer.optimizer.zero_grad();
        trainer.model.backward(square(trainer.model(x.index_select(0, own))).mean(), batch.rows());
        trainer.optimizer.step();
      }
    }
  });
}

TEST_CASE("BatchScope: the innermost scope counts, also over a loader that is opened inside it") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    const Tensor whole = one_rank_mask(4);
    manual_seed(7);
    const data::BatchScope blocks(4, 2, world.rank());
    const Tensor state = get_rng_state();
    const auto has_masks_of = [&](const data::BatchScope& scope) {
      set_rng_state(state);
      return equal(next_mask(2), scope.of(whole));
    };
    {
      const data::BatchScope interleaved(4, 2, world.rank(), {.interleaved = true});
      CHECK(has_masks_of(interleaved));
      CHECK_FALSE(has_masks_of(blocks));
    }
    CHECK(has_masks_of(blocks));
    for ([[maybe_unused]] const auto& batch : row_loader(4, 4, world).epoch(0))
      CHECK(has_masks_of(blocks));
  });
}

TEST_CASE("BatchScope: a loader stays current around evaluation and iterators that end late") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    const Tensor expected = one_rank_mask(4).slice(0, world.rank(), 4, 2);
    const auto loader = row_loader(4, 4, world);
    std::optional older(loader.epoch(0).begin());
    **older;
    manual_seed(7);
    const auto newer = loader.epoch(0).begin();
    *newer;
    const Tensor state = get_rng_state();
    CHECK(equal(next_mask(2), expected));  // Two loaders are open, and both deal out rows alike.
    // The outer frame goes first, and on another thread.
    std::jthread([&] { older.reset(); }).join();
    set_rng_state(state);

    const auto evaluation = row_loader(6, 2, world).epoch(0).begin();
    {
      const NoGradGuard no_grad;
      *evaluation;
      const data::BatchScope sliced(6, 2, world.rank());
    }
    CHECK(equal(next_mask(2), expected));
  });
}

TEST_CASE("BatchScope: the wrapper checks that the ranks are on the scope's batch") {
  const auto check_refused = [](const char* words, const auto& open_scope) {
    on_ranks(2, [&](dist::ProcessGroup& world) {
      nn::Linear net(1, 1, {.device = world.device()});
      dist::DistributedDataParallel model(net, world);
      const auto first = row_loader(8, 2, world);
      const auto second = row_loader(8, 2, world);
      const auto ahead_by_rank = first.epoch(0, world.rank()).begin();
      const auto in_step = second.epoch(0).begin();
      *ahead_by_rank;
      *in_step;
      const auto step = [&] { model.backward(model(here(ones({1, 1}))).sum(), 1); };
      {
        const data::BatchScope batch(second);
        step();
      }
      const data::BatchScope batch = open_scope(world.rank(), first);
      CHECK_ERROR(step(), words);
    });
  };
  using data::BatchScope;
  const char* const other_batch = "the ranks are not on the same batch";
  check_refused(other_batch, [](int, const auto& loader) { return BatchScope(loader); });
  check_refused(other_batch,
                [](int rank, const auto&) { return BatchScope(2, 2, rank, {.index = rank}); });
  check_refused(other_batch, [](int rank, const auto&) { return BatchScope(2 + rank, 2, rank); });
  check_refused("train on the same samples", [](int, const auto&) { return BatchScope(2, 2, 0); });
}

TEST_CASE("BatchScope: on a mesh, split dropout equals one rank and a replica shares its batch") {
  on_ranks(4, [](dist::ProcessGroup& world) {
    const Tensor whole = one_rank_mask(5);
    const dist::DeviceMesh mesh(world, {.tensor = 2});
    manual_seed(7);
    const data::BatchScope batch(5, 2, mesh.data().rank());
    const Tensor expected = batch.of(whole).chunk(2, 1)[mesh.tensor().rank()];
    CHECK(equal(dist::SplitDropout(0.5, kMaskWidth, mesh)(ones_like(expected)), expected));

    dist::RowParallelLinear row(nn::Linear(kMaskWidth, 1, {.device = world.device()}), mesh);
    CHECK(row(expected).size(0) == batch.rows());
    const data::BatchScope other(5, 2, mesh.data().rank(), {.index = mesh.tensor().rank()});
    CHECK_ERROR(row(expected), "the ranks of one replica are on different batches");
  });
}

TEST_CASE("BatchScope: bad arguments are refused, and leave no batch behind") {
  using data::BatchScope;
  manual_seed(7);
  const Tensor without_batch = next_mask(4);
  manual_seed(7);
  CHECK_ERROR(BatchScope(4, 0, 1), "rank 1 is not one of 0 replicas");
  CHECK_ERROR(BatchScope(4, 1, -1), "rank -1 is not one of 1 replicas");
  CHECK_ERROR(BatchScope(4, 1000, 0), "1000 replicas exceed the job's");
  CHECK_ERROR(BatchScope(-1, 1, 0), "global_rows is -1");
  CHECK_ERROR(BatchScope(4, 1, 0, {.start = 1}), "give both start and end");
  CHECK_ERROR(BatchScope(4, 1, 0, {.interleaved = true, .start = 0, .end = 4}), "interleaved");
  CHECK_ERROR(BatchScope(4, 1, 0, {.start = -1, .end = 2}), "start -1 and end 2");
  CHECK_ERROR(BatchScope(4, 1, 0, {.start = 3, .end = 2}), "start 3 and end 2");
  CHECK_ERROR(BatchScope(4, 1, 0, {.start = 0, .end = 5}), "are not a block of 4 rows");
  const data::DataLoader loader(data::TensorDataset(arange(4)), data::SequentialSampler(4),
                                {.batch_size = 4});
  CHECK_ERROR(BatchScope(loader), "has not handed out a batch yet");
  CHECK(equal(next_mask(4), without_batch));

  CHECK_ERROR(BatchScope(4, 1, 0).of(arange(3)), "shape [3] is not a global batch of 4 rows");
  *loader.epoch(0).begin();
  {
    const data::MicroBatch part(4, 0, 2);
    CHECK(BatchScope(loader).rows() == 4);
    CHECK_ERROR(BatchScope(4, 1, 0), "a MicroBatch is alive");
  }
  const data::MicroBatch part(3, 0, 2);
  CHECK_ERROR(BatchScope(loader), "the batch has 4 rows, but a MicroBatch divides 3");
}
