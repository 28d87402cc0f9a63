#include <lockstep/lockstep.hpp>

#include "grader/checks.hpp"
#include "grader/toy.hpp"

namespace course::checks {
namespace {

void check_broadcast(OnParameters broadcast_parameters) {
  for (const int ranks : {1, 2, 4}) {
    const auto model_of = [](int rank) { return Mlp({15, 61, 46, 5}, /*seed=*/rank); };
    const RankResults results = on_ranks(ranks, [&](const Rank& rank) {
      const Mlp model = model_of(rank.number);
      rank.log.mark("start");
      broadcast_parameters(model.parameters, rank.world);
      return model.parameters;
    });
    Tensors sum;
    for (int rank = 0; rank < ranks; ++rank) sum = added(sum, model_of(rank).parameters);
    for (int rank = 0; rank < ranks; ++rank) {
      expect_values(on_rank(rank, "parameter {}"), results[rank].tensors, model_of(0).parameters,
                    "These are not rank 0's weights. Rank 0 must be the root of the broadcast.",
                    {{model_of(rank).parameters,
                      "The rank still has its own weights. Did the broadcast write to a copy? "
                      "clone() and pack() copy, and detach() does not."},
                     {scaled(sum, 1.0 / ranks),
                      "This is the mean of the ranks' weights, which are smaller than the model "
                      "was meant to start with. Copy rank 0's instead."}});
    }
    expect_traffic(results,
                   {"to copy the weights", all_reduce_traffic(Mlp().bytes(), ranks) / 2,
                    "Only rank 0's weights have to travel, which is what broadcast does.", 6,
                    "One broadcast for each parameter is enough."},
                   "start");
  }
}

RankResults average_once(OnParameters average_gradients, int ranks, bool frozen = false) {
  const auto body = [&](const Rank& rank) {
    const Mlp model;
    model.parameters[2].requires_grad_(!frozen);
    model.loss(model.batch(0).share(rank.number, ranks)).backward();
    rank.log.mark("step");
    average_gradients(model.parameters, rank.world);
    return copy_gradients(model.parameters);
  };
  RankResults results = on_ranks(ranks, body, frozen ? "parameter 2 is frozen" : "");
  const Mlp model;
  model.parameters[2].requires_grad_(!frozen);
  expect_mean_gradients(results, model, model.batch(0),
                        "All-reduce parameter.grad() itself, and not the parameter or a copy.",
                        frozen ? "A parameter without a gradient must be skipped, and keep none."
                               : "Add up the gradients of all ranks, and divide by their number.");
  return results;
}

void check_training(OnParameters average_gradients) {
  const auto train = [](int rank, int ranks, const std::function<void(const Mlp&)>& exchange) {
    const Mlp model;
    for (int step = 0; step < 5; ++step) {
      model.loss(model.batch(step).share(rank, ranks)).backward();
      exchange(model);
      model.step();
    }
    return model.parameters;
  };
  for (const int ranks : {2, 3}) {
    const RankResults results = on_ranks(ranks, [&](const Rank& rank) {
      return train(rank.number, ranks,
                   [&](const Mlp& model) { average_gradients(model.parameters, rank.world); });
    });
    for (int rank = 0; rank < ranks; ++rank) {
      expect_values(on_rank(rank, "after 5 steps, parameter {}"), results[rank].tensors,
                    train(0, 1, [](const Mlp&) {}),
                    "If the first step's gradients are right, look for a change to the weights, "
                    "or for state that is kept from one call to the next.");
    }
    expect_same_bits(results,
                     "The ranks add the terms in different orders. all_reduce gives all of them "
                     "the same bits.");
  }
}

}  // namespace

Checks averaging(OnParameters broadcast_parameters, OnParameters average_gradients) {
  return {{"all ranks start from rank 0's weights", [=] { check_broadcast(broadcast_parameters); },
           "copy_ can overwrite a parameter only through its detach(), or under a NoGradGuard."},
          {"the gradients are those of one rank on the whole batch",
           [=] {
             for (const int ranks : {1, 2, 3, 4}) average_once(average_gradients, ranks);
           }},
          {"training gives one rank's weights, and identical replicas",
           [=] { check_training(average_gradients); }},
          {"a frozen parameter is left alone", [=] { average_once(average_gradients, 2, true); },
           "A frozen parameter has no gradient, so skip it."},
          {"a step costs one all-reduce of the gradients", [=] {
             expect_traffic(
                 average_once(average_gradients, 4),
                 {"in a step", all_reduce_traffic(Mlp().bytes(), 4), kGathersEverything, 6,
                  "One all-reduce for each parameter is enough. It waits for all ranks, so "
                  "it needs no barrier."},
                 "step");
           }}};
}

}  // namespace course::checks
