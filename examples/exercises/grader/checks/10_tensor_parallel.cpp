#include <fmt/format.h>

#include <lockstep/lockstep.hpp>

#include "grader/checks.hpp"
#include "grader/toy.hpp"

namespace course::checks {
namespace {

/// The 90 hidden units do not divide evenly among 4 ranks.
Mlp block(int seed) { return Mlp({16, 90, 16}, seed); }

/// Returns a rank's part of a block's parameters, or of their gradients.
Tensors split_block(const Tensors& whole, int rank, int ranks) {
  return {share_of(whole[0], rank, ranks), share_of(whole[1], rank, ranks),
          share_of(whole[2], rank, ranks, 1), whole[3]};
}

using BlockFunction = std::function<Tensor(const Tensor& x, const Tensors& parameters)>;

/// Runs forward and backward through `blocks` blocks, which have residual connections if there are
/// several. Returns the output, the gradient of x, and the first block's four gradients.
Tensors run_blocks(const BlockFunction& function, int blocks, int rank, int ranks, Log& log) {
  const Batch batch = block(0).batch(0);
  const Tensor x = batch.x.requires_grad_();
  std::vector<Tensors> parameters(blocks);
  Tensor output = x;
  log.mark("forward");
  for (int i = 0; i < blocks; ++i) {
    for (const Tensor& part : split_block(block(i).parameters, rank, ranks))
      parameters[i].push_back(part.detach().clone().requires_grad_());
    const Tensor result = function(output, parameters[i]);
    output = blocks > 1 ? output + result : result;
  }
  log.mark("backward");
  if (output.requires_grad() && output.shape() == batch.y.shape())
    square(output - batch.y).mean().backward();
  const Tensors& first = parameters[0];
  return {output, x.grad(), first[0].grad(), first[1].grad(), first[2].grad(), first[3].grad()};
}

enum class Compare : std::uint8_t { Output, AlsoWeights, AlsoInput };

RankResults check_split(ParallelMlp parallel_mlp, int ranks, Compare compare, int blocks = 1) {
  const auto body = [&](const Rank& rank) {
    const auto answer = [&](const Tensor& x, const Tensors& p) {
      return parallel_mlp(x, {p[0], p[1], p[2], p[3]}, rank.world);
    };
    return run_blocks(answer, blocks, rank.number, ranks, rank.log);
  };
  RankResults results = on_ranks(ranks, body, counted(blocks, "block"));

  const auto plain = [](const Tensor& x, const Tensors& p) {
    return linear(tanh(linear(x, p[0], p[1])), p[2], p[3]);
  };
  Log unused;
  const Tensors whole = run_blocks(plain, blocks, 0, 1, unused);
  const Tensor bias = block(0).parameters[3];
  Tensors sum_over_ranks;
  for (const RankResult& result : results) {
    if (result.tensors[1].defined()) sum_over_ranks = added(sum_over_ranks, {result.tensors[1]});
  }
  for (int rank = 0; rank < ranks; ++rank) {
    const Tensors& got = results[rank].tensors;
    expect_values(
        on_rank(rank, "the output"), {got[0]}, {whole[0]},
        "Apply tanh to this rank's hidden units, multiply by its columns, add up the ranks' terms, "
        "and add down_bias last.",
        {{{whole[0] + (ranks - 1) * bias},
          "Every rank has added down_bias to its term, so the sum has it N times. Add it after the "
          "all-reduce."},
         {{(whole[0] - bias) / ranks + bias},
          "This is the mean of the ranks' terms. They are parts of one product, so take their "
          "sum."},
         {{run_blocks(plain, blocks, rank, ranks, unused)[0]},
          "This is only the rank's own term. The output is the sum of all ranks' terms."}});
    if (compare == Compare::Output) continue;

    const Tensors expected = split_block({whole.begin() + 2, whole.end()}, rank, ranks);
    const std::vector<std::string> names{"up_weight", "up_bias", "down_weight", "down_bias"};
    for (const int i : {3, 2, 1, 0}) {
      expect_values(
          on_rank(rank, "the gradient of " + names[i]), {got[2 + i]}, {expected[i]},
          blocks > 1
              ? "The first block gets a wrong gradient from the second. Each rank has only "
                "one term of the gradient of x, so copy_to_ranks must add them up in backward."
              : "The backward of sum_over_ranks must pass the gradient on unchanged, and "
                "down_bias must be added after the sum.",
          {{{expected[i] * ranks},
            "The gradient is N times too large. Every rank computes the same loss, so the backward "
            "of sum_over_ranks needs no all-reduce."},
           {{Tensor()},
            "No gradient arrives. Autograd does not record all_reduce, so wrap it in a "
            "custom_op."}});
    }
    if (compare == Compare::AlsoWeights) continue;
    const bool is_one_term =
        !sum_over_ranks.empty() && allclose(sum_over_ranks[0], whole[1], {.atol = 1e-6});
    expect_values(on_rank(rank, "the gradient of x"), {got[1]}, {whole[1]},
                  is_one_term
                      ? "Each rank has only one term, or 1 / N, of the gradient of x. Pass x "
                        "through copy_to_ranks, whose backward takes the sum over the ranks."
                      : "The backward of copy_to_ranks must return the sum of the ranks' "
                        "gradients.");
  }
  return results;
}

void check_split_traffic(ParallelMlp parallel_mlp) {
  const RankResults results = check_split(parallel_mlp, 4, Compare::AlsoInput);
  const double bytes = all_reduce_traffic(4.0 * kRows * 16, 4);
  const char* hint =
      "Neither the weights nor the hidden units have to be gathered: a rank's hidden units are "
      "exactly those that its columns need. One all-reduce in each direction is enough.";
  expect_traffic(results, {"in forward", bytes, hint, 1, hint}, "forward", "backward");
  expect_traffic(results, {"in backward", bytes, hint, 1, hint}, "backward");
}

}  // namespace

Checks tensor_parallel(ParallelMlp parallel_mlp) {
  const auto on_1_to_4_ranks = [=](Compare compare) {
    return [=] {
      for (const int ranks : {1, 2, 3, 4}) check_split(parallel_mlp, ranks, compare);
    };
  };
  const char* hint =
      "Call all_reduce inside a custom_op, on a clone(). The op's backward runs after your "
      "function "
      "has returned, so it must capture nothing by reference.";
  return {
      {"every rank gets the output of the whole layers", on_1_to_4_ranks(Compare::Output), hint},
      {"each rank gets its part of the weights' gradients", on_1_to_4_ranks(Compare::AlsoWeights),
       hint},
      {"every rank gets the whole gradient of x", on_1_to_4_ranks(Compare::AlsoInput), hint},
      {"blocks can be stacked, with residual connections",
       [=] { check_split(parallel_mlp, 3, Compare::AlsoInput, 2); }, hint},
      {"forward and backward cost one all-reduce each",
       [=] { check_split_traffic(parallel_mlp); }}};
}

}  // namespace course::checks
