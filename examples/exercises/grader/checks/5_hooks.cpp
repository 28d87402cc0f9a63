#include <fmt/format.h>

#include <lockstep/lockstep.hpp>

#include "grader/checks.hpp"
#include "grader/toy.hpp"

namespace course::checks {
namespace {

constexpr const char* kHookMisses =
    "A post-accumulate hook gets the parameter, so all-reduce its grad(). Every parameter that "
    "requires a gradient needs a hook, in every backward pass.";

/// Runs `steps` backward passes, and checks the gradients of the last one.
RankResults run_hooked(MakeHooks make, int ranks, int steps, bool frozen = false) {
  const auto body = [&](const Rank& rank) {
    const Mlp model;
    model.parameters[2].requires_grad_(!frozen);
    const std::shared_ptr<void> answer = make(model.parameters, rank.world);
    for (int step = 0; step < steps; ++step) {
      model.zero_grad();
      rank.log.mark("step");
      model.loss(model.batch(step).share(rank.number, ranks), &rank.log).backward();
    }
    return copy_gradients(model.parameters);
  };
  RankResults results =
      on_ranks(ranks, body, frozen ? "parameter 2 is frozen" : fmt::format("step {}", steps));
  const Mlp model;
  model.parameters[2].requires_grad_(!frozen);
  expect_mean_gradients(results, model, model.batch(steps - 1), kHookMisses,
                        "Each hook must average the gradient of its own parameter, as it is now. "
                        "zero_grad() drops the old tensor, so call grad() inside the hook.");
  return results;
}

void check_hook_timing(MakeHooks make) {
  const RankResults results = run_hooked(make, 2, 1);
  for (const int layer : {2, 1}) {
    const Log log =
        results[0].log.after(fmt::format("layer {}", layer), fmt::format("layer {}", layer - 1));
    if (!log.calls().empty()) continue;
    throw Failure(
        fmt::format("an all-reduce starts between the backward passes of layers {} and {}", layer,
                    layer - 1),
        "there was none",
        "The gradients wait until backward has ended. Start each all-reduce in the hook of its own "
        "parameter, which is what allows overlap in the next exercise.");
  }
}

void check_hooks_removed(MakeHooks make) {
  run_hooked(make, 2, 1);
  const auto body = [&](const Rank& rank) {
    const Mlp model;
    // The weak pointer keeps the object's memory, so a hook that is left behind acts predictably.
    const std::weak_ptr<void> destroyed = make(model.parameters, rank.world);
    rank.log.mark("destroyed");
    return model.gradients_on(model.batch(0).share(rank.number, 2));
  };
  const Log log = on_ranks(2, body, "after the destructor")[0].log.after("destroyed");
  if (log.calls().empty()) return;
  throw Failure("backward does not communicate once the object is gone",
                "rank 0 made " + log.describe_calls(),
                "A hook stays in place when its HookHandle is destroyed. Keep the handles, and "
                "call remove() on each in the destructor.");
}

}  // namespace

Checks hooks(MakeHooks make) {
  const char* dangling =
      "A hook runs long after the constructor has returned, so it must not capture a local "
      "variable by reference. It must also ask for grad() itself, since there is none before.";
  return {{"after backward, the gradients are those of one rank",
           [=] {
             for (const int ranks : {1, 2, 3, 4}) run_hooked(make, ranks, 1);
           },
           dangling},
          {"that holds in later steps too, for one all-reduce of the gradients each",
           [=] {
             expect_traffic(run_hooked(make, 4, 3),
                            {"in a step", all_reduce_traffic(Mlp().bytes(), 4), kGathersEverything,
                             6, "Each parameter needs one hook, with one all-reduce."},
                            "step");
           },
           dangling},
          {"a gradient is sent as soon as it is ready", [=] { check_hook_timing(make); }},
          {"a frozen parameter is left alone", [=] { run_hooked(make, 2, 1, true); },
           "A frozen parameter cannot have a hook. Ask requires_grad() first."},
          {"the destructor removes the hooks", [=] { check_hooks_removed(make); },
           "A hook that outlives its object uses freed memory. Call remove() on each HookHandle "
           "in the destructor."}};
}

}  // namespace course::checks
