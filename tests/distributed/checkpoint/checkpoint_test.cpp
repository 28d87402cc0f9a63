#include <cmath>

#include "distributed/checkpoint/resumable_run.hpp"
#include "support/subprocess.hpp"

using namespace lockstep;
using namespace test;

namespace {

/// The outcome of a run. It stays empty in every process except that of rank 0.
struct Result {
  StateDict weights;
  Numbers seen;
  Numbers own_sums;
};

Result run_part(int ranks, const TempFolder& folder, bool resumes, std::int64_t last_step) {
  Result result;
  on_ranks(ranks, [&](dist::ProcessGroup& world) {
    ResumableRun run(world, folder.path());
    CHECK(run.checkpoint.restore() == resumes);
    run.train(last_step);
    run.checkpoint.save();
    const Numbers own_sums = values(world.all_gather(run.own_sum));
    if (world.rank() == 0) result = {run.net.state_dict(), run.seen, own_sums};
  });
  return result;
}

Numbers sorted(Numbers numbers) {
  std::ranges::sort(numbers);
  return numbers;
}

}  // namespace

TEST_CASE("a run resumed at any step has the samples and the bits of an unbroken one") {
  const Result unbroken = run_part(2, {}, false, 99);
  for (const int stop : {1, 3, 5}) {
    const TempFolder folder;
    run_part(2, folder, false, stop);
    const Result resumed = run_part(2, folder, true, 99);
    if (resumed.weights.empty() && ranks_are_processes()) continue;
    CHECK(gap(resumed.weights, unbroken.weights) == 0);
    CHECK(resumed.seen == Numbers(unbroken.seen.begin() + 4 * stop, unbroken.seen.end()));
    CHECK(resumed.own_sums == unbroken.own_sums);
  }
}

TEST_CASE("on another number of ranks each remaining sample comes once, and the weights agree") {
  const Result unbroken = run_part(1, {}, false, 99);
  const TempFolder folder;
  run_part(1, folder, false, 4);
  const Result resumed = run_part(3, folder, true, 99);
  if (resumed.weights.empty() && ranks_are_processes()) return;
  CHECK(sorted(resumed.seen) == sorted({unbroken.seen.begin() + 16, unbroken.seen.end()}));
  CHECK(gap(resumed.weights, unbroken.weights) <= 1e-10);
}

TEST_CASE("a checkpoint of something else is refused on every rank, and changes nothing") {
  const TempFolder folder;
  on_ranks(2, [&](dist::ProcessGroup& world) {
    ResumableRun saved(world, folder.path());
    saved.checkpoint.require_same("data", "ferns");
    saved.train(2);
    saved.checkpoint.save();

    ResumableRun wider(world, folder.path(), 6);
    CHECK_ERROR(wider.checkpoint.restore(), "'0.weight' has shape [5, 1] in the state, but [6, 1]");
    CHECK(wider.loader.position().samples == 0);
    ResumableRun other(world, folder.path());
    other.checkpoint.require_same("data", "moss");
    CHECK_ERROR(other.checkpoint.restore(), "data was 'ferns' and is now 'moss'");
    ResumableRun more(world, folder.path());
    double patience = 0;
    more.checkpoint.track("patience", patience);
    CHECK_ERROR(more.checkpoint.restore(), "it has no 'patience'");
    CHECK_ERROR(dist::Checkpoint(folder.path(), world).restore(), "holds 'loader', which is not");
    CHECK_ERROR(more.checkpoint.track("steps", patience), "already taken");
    if (world.rank() == 1) saved.checkpoint.track("patience", patience);
    CHECK_ERROR(saved.checkpoint.save(), "rank 1 does not track the same things");
  });
}

TEST_CASE("weights that are not finite do not replace a good checkpoint") {
  const TempFolder folder;
  on_ranks(2, [&](dist::ProcessGroup& world) {
    ResumableRun run(world, folder.path());
    run.checkpoint.save();
    if (world.rank() == 1) run.net.parameters()[1].detach()[0].fill_(NAN);
    CHECK_ERROR(run.checkpoint.save(), "'0.bias' of 'model' is not finite on rank 1");
    CHECK(run.checkpoint.restore());
    run.model.check_replicas();
  });
}

TEST_CASE("drifted replicas, a NaN in an optimizer, and a save on one rank alone are refused") {
  const TempFolder folder;
  on_ranks(2, [&](dist::ProcessGroup& world) {
    ResumableRun run(world, folder.path());
    run.train(1);
    dist::Checkpoint of_bare_module(folder.path(), world);
    of_bare_module.track("model", run.net);
    run.net.parameters()[0].detach() += world.rank();
    CHECK_ERROR(of_bare_module.save(), "drifted apart");
    run.optimizer.state_dict().at("state.0.exp_avg").fill_(NAN);
    CHECK_ERROR(run.checkpoint.save(), "'state.0.exp_avg' of 'optimizer' is not finite");
    CHECK_ERROR(world.rank() == 0 ? run.checkpoint.save() : world.barrier(),
                "rank 0: barrier for Checkpoint::save at checkpoint_test.cpp:");
    run.checkpoint.require_same("data", world.rank() == 0 ? "ferns" : "moss");
    CHECK_ERROR(run.checkpoint.restore(), "where rank 1 has data: 'moss'");
  });
}

TEST_CASE("a tracked variable is followed through assignments, and an epoch can be ended early") {
  const TempFolder folder;
  on_ranks(1, [&](dist::ProcessGroup& world) {
    ResumableRun run(world, folder.path());
    Tensor history;
    run.checkpoint.track("history", history);
    run.train(1);
    run.loader.end_epoch();
    run.loader.end_epoch();
    history = here(tensor({1, 2}));
    run.own_sum = zeros_like(run.own_sum) + 9;
    run.checkpoint.save();
    history = Tensor();
    run.train(2);
    run.checkpoint.restore();
    CHECK(values(history) == Numbers{1, 2});
    CHECK(run.own_sum.item() == 9);
    CHECK(run.loader.position() == data::LoaderPosition{1, 0});
  });
}

TEST_CASE("replicas that differ by one bit are found, also under a graph, and named") {
  on_ranks(3, [](dist::ProcessGroup& world) {
    nn::Sequential net{nn::Linear(2, 2), nn::Linear(2, 700)};
    net.to(world.device());
    dist::DistributedDataParallel model(net, world, {.drift_check_every = 5});
    dist::StepGraph step(world, [&](const Tensor& x) {
      net.zero_grad();
      model(x).sum().backward();
    });
    const auto steps = [&](int count) {
      for (int i = 0; i < count; ++i) step(here(ones({2})));
    };
    steps(9);
    const Tensor weight = net.parameters()[2].detach()[300][1];
    if (world.rank() == 2) weight.fill_(std::nextafter(static_cast<float>(weight.item()), 9.0F));
    CHECK_ERROR(steps(5), "'1.weight' on rank 2 is not as on ranks 0-1");
    CHECK_ERROR(model.check_replicas(), "drifted apart");
  });
}

TEST_CASE("a wrapped model's weights load without the wrapper") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    nn::Linear net(here(tensor({1.0F, 2.0F}, {1, 2})), here(tensor({3.0F})));
    const dist::DistributedDataParallel model(net, world);
    const TempFolder folder;
    data::save_safetensors(folder / "f", model.state_dict());
    nn::Linear bare(2, 1);
    bare.load_state_dict(data::load_safetensors(folder / "f"));
    CHECK(bare(ones({2})).item() == 6);
  });
}
