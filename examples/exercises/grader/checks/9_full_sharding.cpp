#include <fmt/format.h>

#include <lockstep/lockstep.hpp>

#include "grader/checks.hpp"
#include "grader/toy.hpp"

namespace course::checks {
namespace {

/// Three layers without biases, whose rows do not divide evenly among 3 or 4 ranks.
Mlp wide_model() { return Mlp({120, 250, 250, 7}); }

Tensors weights_of(const Mlp& model) {
  return {model.parameters[0], model.parameters[2], model.parameters[4]};
}

using LinearFunction = std::function<Tensor(const Tensor& x, const Tensor& weight)>;

Tensor forward_with(const LinearFunction& layer, const Tensor& x, const Tensors& weights) {
  return layer(tanh(layer(tanh(layer(x, weights[0])), weights[1])), weights[2]);
}

struct ShardedRun {
  int ranks;
  std::int64_t rows = kRows;
  bool runs_backward = true;
  bool input_needs_gradient = true;
  /// If given, it gets the bytes that a rank holds for backward.
  double* saved_bytes = nullptr;
};

/// Each rank's tensors are the output, the input's gradient, and the three shards' gradients.
RankResults run_sharded(ShardedLinear sharded_linear, const ShardedRun& run) {
  return on_ranks(run.ranks, [&](const Rank& rank) {
    const Mlp model = wide_model();
    Tensors shards;
    for (const Tensor& weight : weights_of(model))
      shards.push_back(share_of(weight.detach(), rank.number, run.ranks).clone().requires_grad_());
    const Batch batch = model.batch(0, run.rows).share(rank.number, run.ranks);
    const Tensor x = batch.x.clone().requires_grad_(run.input_needs_gradient);
    const auto layer = [&](const Tensor& input, const Tensor& shard) {
      Tensor output = sharded_linear(input, shard, rank.world);
      if (run.runs_backward && !output.requires_grad()) {
        throw Failure("the output requires a gradient", "it does not",
                      "Autograd does not record collectives. Make the layer a custom_op, with the "
                      "inputs x and shard.");
      }
      return output;
    };

    const double before = rank.allocated_bytes();
    rank.log.mark("forward");
    const Tensor output = forward_with(layer, x, shards);
    const double after = rank.allocated_bytes();
    if (run.saved_bytes != nullptr && rank.number == 0) *run.saved_bytes = after - before;
    rank.log.mark("backward");
    if (run.runs_backward) square(output - batch.y).mean().backward();
    return Tensors{output, x.grad(), shards[0].grad(), shards[1].grad(), shards[2].grad()};
  });
}

/// Returns what one rank with the whole weights computes, in the order of `run_sharded`.
Tensors run_whole(const Batch& batch) {
  const Tensors weights = weights_of(wide_model());
  const Tensor x = batch.x.clone().requires_grad_();
  const Tensor output = forward_with(
      [](const Tensor& input, const Tensor& weight) { return linear(input, weight); }, x, weights);
  square(output - batch.y).mean().backward();
  return {output, x.grad(), weights[0].grad(), weights[1].grad(), weights[2].grad()};
}

RankResults check_sharded(ShardedLinear sharded_linear, const ShardedRun& run) {
  RankResults results = run_sharded(sharded_linear, run);
  const Batch batch = wide_model().batch(0, run.rows);
  const Tensors whole = run_whole(batch);
  for (int rank = 0; rank < run.ranks; ++rank) {
    const Tensors &got = results[rank].tensors, local = run_whole(batch.share(rank, run.ranks));
    expect_values(on_rank(rank, "the output"), {got[0]}, {local[0]},
                  "Gather the whole weight, and return linear(x, weight).");
    if (!run.runs_backward) continue;
    // Go in the order of backward, so that the first wrong gradient is the cause of the others.
    for (const int layer : {2, 1, 0}) {
      const Tensor mean = share_of(whole[2 + layer], rank, run.ranks);
      expect_values(
          on_rank(rank, fmt::format("the gradient of layer {}'s shard", layer)), {got[2 + layer]},
          {mean},
          layer == 2
              ? "The whole weight's gradient is the transpose of grad, times x. Average it "
                "over the ranks, and keep this rank's rows."
              : "The last layer is right, so the gradient that it passes back to x is wrong. "
                "That is grad times the whole weight, and stays on this rank.",
          {{{mean * run.ranks}, "This is the sum over the ranks. It must be their mean."},
           {{share_of(local[2 + layer], rank, run.ranks)},
            "These are the right rows, but only from this rank's batch. The other ranks' batches "
            "contribute to them too: use reduce_scatter."},
           {{Tensor()},
            "No gradient reaches the shard. Autograd does not record collectives, so "
            "make the layer a custom_op, with the inputs x and shard."}});
    }
    if (!run.input_needs_gradient) continue;
    expect_values(on_rank(rank, "the gradient of x"), {got[1]}, {local[1]},
                  "The gradient of x is grad times the whole weight, and stays on this rank.");
  }
  return results;
}

void check_weights_freed(ShardedLinear sharded_linear) {
  double saved = 0;
  check_sharded(sharded_linear, {.ranks = 4, .rows = 4, .saved_bytes = &saved});
  constexpr double kMostBytes = 20'000;
  if (saved <= kMostBytes) return;
  throw Failure(
      fmt::format("after forward on one row, a rank holds under {:.0f} kB of activations",
                  kMostBytes / 1e3),
      fmt::format("it holds {:.0f} kB, and the whole weights take {:.0f} kB", saved / 1e3,
                  wide_model().bytes() / 1e3),
      "The gathered weights stay alive until backward, so sharding saves nothing. Save only x and "
      "the shard, capture no whole weight, and gather it again in backward.");
}

void check_sharded_traffic(ShardedLinear sharded_linear) {
  const RankResults results = check_sharded(sharded_linear, {.ranks = 4});
  const double gather = all_reduce_traffic(wide_model().bytes(), 4) / 2;
  expect_traffic(results,
                 {"in forward", gather, "Forward needs only one all-gather of each weight.", 3,
                  "Forward needs only one all-gather of each weight."},
                 "forward", "backward");
  expect_traffic(results,
                 {"in backward", 2 * gather,
                  "A rank needs only its own rows of the weight's gradient, which reduce_scatter "
                  "gives it for half the bytes of an all-reduce.",
                  6, "A layer's backward needs one all-gather and one reduce-scatter."},
                 "backward");
}

void check_first_layer(ShardedLinear sharded_linear) {
  const Log log =
      check_sharded(sharded_linear, {.ranks = 2, .input_needs_gradient = false})[0].log.after(
          "backward");
  if (log.calls().size() <= 5) return;
  throw Failure("backward makes 3 reduce-scatters, but only 2 all-gathers",
                "rank 0 made " + log.describe_calls(),
                "Only the gradient of x needs the whole weight, and the first layer's x needs no "
                "gradient. Ask needs_input_grad before you gather.");
}

}  // namespace

Checks full_sharding(ShardedLinear sharded_linear) {
  return {{"the output is that of the whole weight",
           [=] {
             for (const int ranks : {1, 2, 3})
               check_sharded(sharded_linear, {.ranks = ranks, .runs_backward = false});
           }},
          {"the gradients are those of one rank on the whole batch",
           [=] {
             for (const int ranks : {1, 2, 3, 4}) check_sharded(sharded_linear, {.ranks = ranks});
           },
           "Backward must return the gradients in the shapes of x and of the shard. It runs after "
           "your function has returned, so it must capture nothing by reference."},
          {"no whole weight is kept between forward and backward",
           [=] { check_weights_freed(sharded_linear); }},
          {"a layer costs two all-gathers and a reduce-scatter",
           [=] { check_sharded_traffic(sharded_linear); }},
          {"backward gathers a weight only if it needs it",
           [=] { check_first_layer(sharded_linear); }}};
}

}  // namespace course::checks
