// Checks that every parallel strategy computes and stores the same values as a single rank.

#include "distributed/strategies.hpp"

using namespace lockstep;
using namespace test;

namespace {

const std::vector<Strategy> kStrategies{
    {.data = 3, .shard = Shard::Optimizer},
    {.data = 3, .shard = Shard::Full, .micro_batches = 2},
    {.tensor = 3},
    {.pipeline = 3, .micro_batches = 4},
    {.data = 2, .tensor = 2, .pipeline = 2, .micro_batches = 3}};
const std::vector<Strategy> kMoreMixtures{
    {.data = 2, .micro_batches = 7},
    {.data = 8, .shard = Shard::Optimizer, .micro_batches = 2},
    {.data = 8, .shard = Shard::Full},
    {.tensor = 8},
    {.data = 3, .tensor = 2},
    {.pipeline = 4, .micro_batches = 2},
    {.data = 2, .tensor = 2, .pipeline = 2, .shard = Shard::Optimizer, .micro_batches = 2},
    {.data = 2, .tensor = 2, .pipeline = 2, .shard = Shard::Full, .micro_batches = 2}};

/// Returns a recipe whose layers split unevenly, because all widths after the input's are odd
/// primes. Its `max_norm` is small enough that clipping takes effect.
Recipe awkward(bool adamw) {
  return {.dtype = DType::Float64,
          .widths = {20, 13, 11, 7, 5},
          .adamw = adamw,
          .dropout = 0.25,
          .max_norm = 0.3};
}

/// The outcome of a run. It stays empty in every process except that of rank 0.
struct StrategyResult {
  StateDict weights;
  StateDict optimizer;
  Tensor losses;
  Tensor outputs;
};

StrategyResult result_of(const Strategy& strategy, const Recipe& recipe,
                         const std::function<void(StrategyRun&)>& work) {
  StrategyResult result;
  on_ranks(strategy.ranks(), [&](dist::ProcessGroup& world) {
    StrategyRun run(world, strategy, recipe);
    work(run);
    const StrategyResult own{dist::gather_state_dict(run.net.state_dict()),
                             dist::gather_state_dict(run.optimizer->state_dict()),
                             tensor(run.losses), run.outputs().to(Device::cpu())};
    if (world.rank() == 0) result = own;
  });
  return result;
}

StrategyResult trained(const Strategy& strategy, const Recipe& recipe, int steps) {
  return result_of(strategy, recipe, [=](StrategyRun& run) { run.train(steps); });
}

bool is_elsewhere(const StrategyResult& result) {
  return result.weights.empty() && ranks_are_processes();
}

void check_against_one_rank(const std::vector<Strategy>& strategies, const Recipe& recipe,
                            int steps) {
  const StrategyResult one = trained({}, recipe, steps);
  for (const Strategy& strategy : strategies) {
    INFO(strategy);
    const StrategyResult result = trained(strategy, recipe, steps);
    if (is_elsewhere(result)) continue;
    CHECK(gap(result.weights, one.weights) <= 1e-10);
    CHECK(gap(result.optimizer, one.optimizer) <= 1e-10);
    CHECK(gap(result.losses, one.losses) <= 1e-10);
    CHECK(gap(result.outputs, one.outputs) <= 1e-10);
  }
}

}  // namespace

TEST_CASE("float32: every strategy has PyTorch's weights after 10 steps") {
  for (const Strategy& strategy : kStrategies) {
    INFO(strategy);
    const StrategyResult result = trained(strategy, {}, 10);
    if (!is_elsewhere(result))
      CHECK(gap(result.weights, section(reference("training"), "float32/")) <= 1e-6);
  }
}

TEST_CASE("float64: every strategy equals one rank after 100 steps, with dropout and clipping") {
  for (const bool adamw : {false, true}) check_against_one_rank(kStrategies, awkward(adamw), 100);
}

TEST_CASE("so do mixtures, and splits that leave ranks without rows or features") {
  check_against_one_rank(kMoreMixtures, awkward(true), 7);
}

TEST_CASE("gradients in bfloat16 keep the weights within 1e-3 of PyTorch's after 10 steps") {
  const StrategyResult result = trained({.data = 3, .compress = true}, {}, 10);
  if (is_elsewhere(result)) return;
  const double error = gap(result.weights, section(reference("training"), "float32/"));
  CHECK(error <= 1e-3);
  CHECK(error > 1e-6);
}

TEST_CASE("every strategy saves the file that one rank saves, and loads it") {
  const TempFolder folder;
  Recipe other_seed = awkward(false);
  other_seed.seed = 4;
  const StrategyResult one = result_of({}, awkward(false), [&](StrategyRun& run) {
    data::save_safetensors(folder / "one", dist::gather_state_dict(run.net.state_dict()),
                           {{"k", "v"}});
  });
  for (const Strategy& strategy : kStrategies) {
    INFO(strategy);
    const StrategyResult loaded = result_of(strategy, other_seed, [&](StrategyRun& run) {
      dist::load_weights(folder / "one", run.net, run.mesh.world());
      dist::save_weights(folder / "again", run.net, run.mesh.world(), {{"k", "v"}});
    });
    if (is_elsewhere(loaded)) continue;
    CHECK(read_file(folder / "again") == read_file(folder / "one"));
    CHECK(gap(loaded.outputs, one.outputs) <= 1e-10);
  }
}

TEST_CASE("a checkpoint goes on from strategy to strategy, as if one rank had done it all") {
  const TempFolder folder;
  std::vector<Strategy> legs{{.data = 2}};
  legs.insert(legs.end(), kStrategies.begin(), kStrategies.end());
  legs.push_back(kMoreMixtures.back());
  legs.push_back({.data = 3});
  const auto is_too_large = [](const Strategy& leg) { return leg.ranks() > job_size(); };
  if (ranks_are_processes() && std::erase_if(legs, is_too_large) > 0) skip("needs more ranks");
  int steps = 0;
  StrategyResult last;
  for (const Strategy& leg : legs) {
    last = result_of(leg, awkward(true), [&](StrategyRun& run) {
      dist::Checkpoint checkpoint = run.checkpoint(folder.path());
      CHECK(checkpoint.restore() == (steps > 0));
      run.train(steps + 2);
      checkpoint.save();
    });
    steps += 2;
  }
  const StrategyResult one = trained({}, awkward(true), steps);
  if (is_elsewhere(last)) return;
  CHECK(gap(last.weights, one.weights) <= 1e-10);
  CHECK(gap(last.optimizer, one.optimizer) <= 1e-10);
}

TEST_CASE("under the same strategy, a resumed run has the bits of an unbroken one") {
  for (const Strategy& strategy : {kStrategies[0], kMoreMixtures.back()}) {
    const TempFolder folder;
    const auto leg = [&](int last_step) {
      return result_of(strategy, awkward(true), [&](StrategyRun& run) {
        dist::Checkpoint checkpoint = run.checkpoint(folder.path());
        checkpoint.restore();
        run.train(last_step);
        checkpoint.save();
      });
    };
    leg(2);
    const StrategyResult resumed = leg(4);
    const StrategyResult unbroken = trained(strategy, awkward(true), 4);
    if (!is_elsewhere(resumed)) CHECK(gap(resumed.weights, unbroken.weights) == 0);
  }
}

TEST_CASE(
    "a part of a model is never taken for the whole, and a failed save or load loses nothing") {
  const TempFolder folder;
  on_ranks(2, [&](dist::ProcessGroup& world) {
    StrategyRun run(world, {.data = 2, .shard = Shard::Full}, {});
    const StateDict own = run.net.state_dict().clone();
    CHECK_ERROR(data::save_safetensors(folder / "w", own), "'0.weight' is spread over the ranks");
    StrategyRun split(world, {.tensor = 2}, {});
    CHECK_ERROR(split.net.load_state_dict(own), "the state has only a part of '0.weight'");

    CHECK_ERROR(dist::save_weights(folder / "no/w", run.net, world), "no/w");
    CHECK_ERROR(dist::load_weights(folder / "missing", run.net, world), "missing");
    StrategyRun wider(world, {.data = 2}, {.widths = {20, 16, 13, 4}, .seed = 4});
    dist::save_weights(folder / "wider", wider.net, world);
    CHECK_ERROR(dist::load_weights(folder / "wider", run.net, world),
                "'2.weight' has shape [13, 16] in the state, but [12, 16] here");
    CHECK(gap(run.net.state_dict(), own) == 0);

    run.train(1);
    run.net.load_state_dict(own);
    CHECK(gap(run.net.state_dict(), own) == 0);
  });
}
