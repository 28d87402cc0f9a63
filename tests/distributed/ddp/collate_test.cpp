// Padded batches train alike on any ranks and in any micro-batches.

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

/// Sample i has i + 1 random tokens, and a target for each.
struct Sentences : data::Dataset<2> {
  std::int64_t size() const override { return 6; }
  Sample get(std::int64_t index) const override {
    return {randint(0, 4, {index + 1}), randint(0, 4, {index + 1})};
  }
};

struct PaddedRun {
  int ranks = 1;
  int parts = 1;
  double dropout = 0.3;
  bool collate_own_rows = false;
};

/// Trains for two epochs. The last batch of each has one row, so the second rank gets none.
Tensor weights_after_padded_epochs(const PaddedRun& run) {
  Tensor weights;
  on_ranks(run.ranks, [&](dist::ProcessGroup& world) {
    manual_seed(0);
    nn::Embedding net(4, 4, {.device = world.device(), .dtype = DType::Float64});
    dist::DistributedDataParallel<nn::Embedding> model(net, world);
    optim::SGD optimizer(net.parameters(), {.lr = 0.5});
    const data::DataLoader loader(
        Sentences(), data::DistributedSampler(6, world.size(), world.rank(), {.low_memory = true}),
        {.global_batch_size = 5,
         .device = world.device(),
         .num_workers = run.ranks - 1,
         .collate_own_rows = run.collate_own_rows},
        data::pad_collate(0, -100));
    for (int epoch = 0; epoch < 2; ++epoch) {
      for (const auto& [x, y] : loader.epoch(epoch)) {
        optimizer.zero_grad();
        for (int i = 0; i < run.parts; ++i) {
          const data::MicroBatch part(x.size(0), i, run.parts);
          const auto guard = model.no_sync(!part.is_last());
          const Tensor logits = dropout(model(part.of(x)), run.dropout);
          model.backward(cross_entropy(logits.flatten(0, 1), part.of(y).flatten()), part.rows());
        }
        optimizer.step();
      }
    }
    if (world.rank() == 0) weights = net.parameters()[0].detach().to(Device::cpu());
  });
  return weights;
}

}  // namespace

TEST_CASE("pad_sequence fills the ends of the shorter sequences") {
  const Tensor first = variable({1, 2}, {1, 2}), second = variable({3, 4, 5, 6}, {2, 2});
  const Tensor padded = data::pad_sequence({first, second, first.slice(0, 0, 0)}, 9);
  CHECK(padded.shape() == Shape{3, 2, 2});
  CHECK(values(padded) == Numbers{1, 2, 9, 9, 3, 4, 5, 6, 9, 9, 9, 9});
  padded.square().sum().backward();
  CHECK(values(first.grad()) == Numbers{2, 4});
  CHECK_ERROR(data::pad_sequence({}), "no sequences");
  CHECK_ERROR(data::pad_sequence({zeros({})}), "is a scalar");
  CHECK_ERROR(data::pad_sequence({zeros({1, 2}), zeros({1, 3})}), "only their first sizes");
  CHECK(values(data::pad_collate(0)({{full({}, 4)}, {full({}, 5)}})[0]) == Numbers{4, 5});
}

TEST_CASE("a collate function may add tensors, and sees the global batch unless told otherwise") {
  const auto with_lengths = [](const std::vector<Sentences::Sample>& samples) {
    std::vector<std::int64_t> lengths;
    for (const Tensor& tokens : data::field(samples, 0)) lengths.push_back(tokens.size(0));
    const auto [x, y] = data::pad_collate(0, -100)(samples);
    return std::array{x, y, tensor(lengths)};
  };
  const data::DistributedSampler first_of_two(6, 2, 0, {.shuffle = false});
  for (const bool own_rows : {false, true}) {
    const data::DataLoader loader(Sentences(), first_of_two,
                                  {.batch_size = 2, .collate_own_rows = own_rows}, with_lengths);
    const auto [x, y, lengths] = *loader.epoch(0).begin();
    CHECK(x.shape() == Shape{2, own_rows ? 3 : 4});
    CHECK(values(lengths) == Numbers{1, 3});
  }
  const data::DataLoader wrong(Sentences(), first_of_two, {},
                               [](const auto& samples) { return samples[0]; });
  CHECK_ERROR(*wrong.epoch(0).begin(), "gave shape [1] for 2 samples");
}

TEST_CASE("padded batches give the same weights on any ranks and in any micro-batches") {
  const Tensor alone = weights_after_padded_epochs({});
  const Tensor on_two = weights_after_padded_epochs({.ranks = 2});
  const Tensor in_parts = weights_after_padded_epochs({.ranks = 2, .parts = 2});
  const Tensor without_dropout = weights_after_padded_epochs({.dropout = 0});
  const Tensor own_rows =
      weights_after_padded_epochs({.ranks = 2, .dropout = 0, .collate_own_rows = true});
  if (!alone.defined()) return;  // In a job of processes, only the first has the results.
  CHECK(gap(on_two, alone) <= 1e-12);
  CHECK(gap(in_parts, alone) <= 1e-12);
  CHECK(gap(without_dropout, alone) > 1e-3);
  CHECK(gap(own_rows, without_dropout) <= 1e-12);
}
