#include <set>

#include "support/subprocess.hpp"

using namespace lockstep;
using namespace test;

namespace {

/// Gives the numbers from `first` up to `end`, with noise, through one buffer.
struct Counter : data::StreamDataset<2> {
  Counter(int first, int end) : position(first), end(end) {}
  std::optional<Sample> next() override {
    if (position >= end) return std::nullopt;
    buffer = position++;
    return Sample{from_blob(&buffer, {1}), rand({1}, {.dtype = DType::Float64})};
  }

  int position, end;
  double buffer = 0;
};

struct ResumableCounter : Counter {
  using Counter::Counter;
  StateDict state_dict() const override { return {{"position", tensor({position})}}; }
  void load_state_dict(const StateDict& state) override {
    position = state.at("position").item<int>();
  }
};

}  // namespace

TEST_CASE("streams that run dry at different times give the mean over all samples") {
  for (const bool is_counted : {true, false}) {
    on_ranks(3, [&](const dist::ProcessGroup& world) {
      // Rank 0 has no samples, rank 1 has 10 to 12, and rank 2 has 20 to 24.
      Counter stream(10 * world.rank(), std::array{0, 13, 25}.at(world.rank()));
      data::StreamLoader loader(stream, world, {.batch_size = 2, .device = device()});
      nn::Linear net(1, 1);
      net.to(DType::Float64);
      net.to(device());
      dist::DistributedDataParallel model(net, world);
      Numbers means;
      for (const auto& [x, noise] : loader) {
        net.zero_grad();
        const Tensor loss = model(x).mean();
        is_counted ? model.backward(loss, x.size(0)) : loss.backward();
        means.push_back(net.parameters()[0].grad().item());
      }
      CHECK(gap(tensor(means), Numbers{(10 + 11 + 20 + 21) / 4.0, (12 + 22 + 23) / 3.0, 24}) <
            1e-13);
    });
  }
}

TEST_CASE("each loader and rank draws its own numbers, and leaves the program's alone") {
  on_ranks(2, [](const dist::ProcessGroup& world) {
    std::set<double> seen;
    for (int epoch = 0; epoch < 2; ++epoch) {
      Counter stream(0, 2);
      data::StreamLoader loader(stream, world, {.batch_size = 4});
      const Tensor state = get_rng_state();
      const Tensor expected = rand({3});
      set_rng_state(state);
      for (const auto& [x, noise] : loader) {
        for (const double value : values(world.all_gather(noise))) seen.insert(value);
      }
      CHECK(gap(rand({3}), expected) == 0);
    }
    CHECK(seen.size() == 8);
  });
}

TEST_CASE("a stream resumes if it can, and is refused if it cannot") {
  const TempFolder folder;
  const auto read = [&](const dist::ProcessGroup& world, const std::string& name, int batches) {
    manual_seed(3);
    ResumableCounter stream(0, 3 + 6 * world.rank());
    data::StreamLoader loader(stream, world, {.batch_size = 2});
    dist::Checkpoint checkpoint(folder / name, world);
    checkpoint.track("stream", loader);
    checkpoint.restore();
    Numbers seen;
    for (const auto& [x, noise] : loader) {
      for (const double value : values(x + noise)) seen.push_back(value);
      checkpoint.save();
      if (--batches == 0) break;
    }
    return seen;
  };
  on_ranks(2, [&](const dist::ProcessGroup& world) {
    Numbers parts = read(world, "stopped", 1);
    for (const double value : read(world, "stopped", -1)) parts.push_back(value);
    CHECK(std::ssize(parts) == 3 + 6 * world.rank());
    CHECK(parts == read(world, "whole", -1));

    Counter stream(0, 1);
    data::StreamLoader loader(stream, world);
    dist::Checkpoint checkpoint(folder / "refused", world);
    CHECK_ERROR(checkpoint.track("loader", loader), "cannot be resumed");
    CHECK_ERROR(checkpoint.track("stream", stream), "cannot be resumed");
  });
  if (ranks_are_processes()) return;
  on_ranks(1, [&](const dist::ProcessGroup& world) {
    CHECK_ERROR(read(world, "stopped", -1), "ranks with a stream was '2'");
  });
}
