#include <fmt/format.h>

#include <lockstep/lockstep.hpp>

#include "grader/checks.hpp"
#include "grader/toy.hpp"

namespace course::checks {
namespace {

// The large eps makes a step depend on the scale of the gradient, and keeps it from magnifying the
// rounding errors of tiny gradients.
constexpr optim::AdamWOptions kAdamW{
    .lr = 0.02, .betas = {0.8, 0.9}, .eps = 1e-2, .weight_decay = 0.1};

struct Variation {
  double gradient_scale = 1;
  bool forgets_state = false;
  int rank = 0, ranks = 1;  ///< The share of each batch to train on.
  optim::AdamWOptions options = kAdamW;
};

/// Returns the weights after one rank has trained with the library's AdamW.
Tensors train_unsharded(const Mlp& model, int steps, const Variation& how = {}) {
  std::optional<optim::AdamW> optimizer;
  for (int step = 0; step < steps; ++step) {
    if (step == 0 || how.forgets_state) optimizer.emplace(model.parameters, how.options);
    model.zero_grad();
    (model.loss(model.batch(step).share(how.rank, how.ranks)) * how.gradient_scale).backward();
    optimizer->step();
  }
  return model.parameters;
}

/// Trains with the answer, and checks the weights. If `kept_bytes` is given, it gets the bytes
/// that the answer holds on a rank between steps.
RankResults run_sharded_optimizer(MakeStep make, const std::vector<std::int64_t>& widths, int ranks,
                                  int steps, double* kept_bytes = nullptr) {
  const auto body = [&](const Rank& rank) {
    const Mlp model(widths);
    const double before = rank.allocated_bytes();
    const Step take_step = make(model.parameters, rank.world, kAdamW);
    for (int step = 0; step < steps; ++step) {
      model.loss(model.batch(step).share(rank.number, ranks)).backward();
      rank.log.mark("step");
      take_step();
      model.zero_grad();
    }
    const double after = rank.allocated_bytes();
    if (kept_bytes != nullptr && rank.number == 0) *kept_bytes = after - before;
    return model.parameters;
  };
  RankResults results = on_ranks(
      ranks, body, fmt::format("{} weights, {}", Mlp(widths).bytes() / 4, counted(steps, "step")));
  const auto trained = [&](const Variation& how) {
    return train_unsharded(Mlp(widths), steps, how);
  };
  for (int rank = 0; rank < ranks; ++rank) {
    expect_values(
        on_rank(rank, "parameter {}"), results[rank].tensors, trained({}),
        "Each rank must step the elements whose gradients reduce_scatter gives it, and every rank "
        "must get all the new shards.",
        {{Mlp(widths).parameters,
          "The weights have not changed. pack() makes a copy, so gather the new shards and unpack "
          "them into the parameters."},
         {trained({.gradient_scale = 1.0 * ranks}),
          "The step used the sum of the ranks' gradients. It needs their mean."},
         {trained({.forgets_state = true}),
          "AdamW's running averages start from 0 in every step. Make the optimizer once, in the "
          "constructor."},
         {trained({.options = {}}), "The step used AdamW's defaults. Pass `options` on to it."},
         {trained({.rank = rank, .ranks = ranks}),
          "The step used only this rank's own gradient. Average the gradients over the ranks."}});
  }
  expect_same_bits(results, "Let one rank compute each element, and have the others copy it.");
  return results;
}

void check_optimizer_memory(MakeStep make) {
  const std::vector<std::int64_t> widths{64, 256, 255, 5};
  const double whole = Mlp(widths).bytes();
  double kept = 0;
  run_sharded_optimizer(make, widths, 4, 2, &kept);
  // A rank may keep four shards: the weights, their gradient, and the two running averages.
  if (kept <= 1.15 * whole) return;
  throw Failure(
      fmt::format("the weights take {:.0f} kB, so four shards take {:.0f} kB", whole / 1e3,
                  whole / 1e3),
      fmt::format("between steps, your object holds {:.0f} kB on each rank", kept / 1e3),
      kept >= 2 * whole
          ? "A rank seems to keep AdamW's state for all the weights. Give the optimizer only the "
            "shard."
          : "A rank keeps a tensor as large as the whole model. A slice is a view, which keeps all "
            "of its source alive, so clone() the shard.");
}

}  // namespace

Checks sharded_optimizer(MakeStep make) {
  // These have 1020 and 4063 weights. The first number divides by 2, 3 and 4, and the second by
  // none.
  const std::vector<std::int64_t> even{15, 36, 12}, odd{15, 61, 46, 5};
  return {{"one step gives the weights of AdamW on one rank",
           [=] {
             for (const int ranks : {1, 2, 3}) run_sharded_optimizer(make, even, ranks, 1);
           },
           "An optimizer needs a leaf that requires a gradient, and set_grad gives it one."},
          {"so do several steps", [=] { run_sharded_optimizer(make, even, 4, 4); }},
          {"the weights need not divide by the number of ranks",
           [=] {
             for (const int ranks : {2, 3, 4}) run_sharded_optimizer(make, odd, ranks, 2);
           },
           "Your shard must be the part that reduce_scatter returns. With n elements on N ranks, "
           "each rank has n / N, and the first n % N ranks have one more."},
          {"a rank keeps only its shard of the state", [=] { check_optimizer_memory(make); }},
          {"a step costs no more than one all-reduce", [=] {
             expect_traffic(run_sharded_optimizer(make, odd, 4, 2),
                            {"in a step", all_reduce_traffic(Mlp(odd).bytes(), 4),
                             "A rank needs only its own shard of the mean gradient, which "
                             "reduce_scatter gives it for half the bytes of an all-reduce.",
                             2,
                             "Pack the gradients into one tensor, so that a step is one "
                             "reduce-scatter and one all-gather."},
                            "step");
           }}};
}

}  // namespace course::checks
