#include <cmath>
#include <numeric>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <lockstep/lockstep.hpp>

#include "grader/checks.hpp"
#include "grader/toy.hpp"

namespace course::checks {
namespace {

using Counts = std::vector<std::int64_t>;
using AverageUneven = double (*)(const Tensors&, double, std::int64_t, const ProcessGroup&);

/// Gives rank r `counts[r]` rows. Each rank's tensors are its gradients, and then the result.
RankResults run_uneven(AverageUneven average_uneven, const Counts& counts) {
  const auto body = [&](const Rank& rank) {
    const Mlp model;
    const std::int64_t count = counts[rank.number];
    double loss = NAN;
    if (count > 0) {
      const auto first = std::reduce(counts.begin(), counts.begin() + rank.number);
      const Tensor mean = model.loss(model.batch(0).rows(first, count));
      mean.backward();
      loss = mean.item();
    }
    rank.log.mark("step");
    const double result = average_uneven(model.parameters, loss, count, rank.world);
    Tensors tensors = copy_gradients(model.parameters);
    tensors.push_back(tensor({result}, {}));
    return tensors;
  };
  return on_ranks(static_cast<int>(counts.size()), body,
                  fmt::format("with {} rows", fmt::join(counts, ", ")));
}

void expect_weighted_gradients(const RankResults& results, const Counts& counts) {
  const Mlp model;
  const auto ranks = static_cast<double>(counts.size());
  Tensors sum_of_means;
  std::int64_t total = 0;
  for (const std::int64_t count : counts) {
    if (count > 0)
      sum_of_means = added(sum_of_means, model.gradients_on(model.batch(0).rows(total, count)));
    total += count;
  }
  const Tensors mean = model.gradients_on(model.batch(0).rows(0, total));
  const auto rows = static_cast<double>(total);
  for (int rank = 0; rank < std::ssize(counts); ++rank) {
    expect_values(
        on_rank(rank, "the gradient of parameter {}"), results[rank].tensors, mean,
        "Multiply each rank's gradient by its count, add them up, and divide by the total count. "
        "Take care that count / total is not a division of integers.",
        {{scaled(sum_of_means, 1 / ranks),
          "This is the mean of the ranks' means, in which a row of a small batch counts for more "
          "than a row of a large one. Weigh each rank by its count."},
         {scaled(sum_of_means, 1 / rows),
          "A rank's gradient is already a mean. Multiply it by the rank's count before the sum."},
         {scaled(mean, rows), "This is the sum over all rows. Divide it by the total count."},
         {scaled(mean, rows / ranks), "Divide by the total count, not by the number of ranks."},
         {scaled(mean, 1 / ranks),
          "The gradient was also divided by the number of ranks. Use ReduceOp::Sum."},
         {Tensors(mean.size()),
          "A rank without rows must also end up with the gradients, or its replica would fall "
          "behind. Give each parameter one with set_grad."}});
  }
}

void expect_weighted_loss(const RankResults& results, const Counts& counts) {
  const Mlp model;
  const Batch batch = model.batch(0).rows(0, std::reduce(counts.begin(), counts.end()));
  for (int rank = 0; rank < std::ssize(counts); ++rank) {
    const Tensor& got = results[rank].tensors.back();
    expect_values(on_rank(rank, "the returned loss"), {got}, {model.loss(batch)},
                  std::isnan(got.item())
                      ? "The loss of a rank without rows is NaN, and NaN times 0 is still NaN. "
                        "Let that rank add 0."
                      : "The loss needs the same weights as the gradients: add up each rank's "
                        "loss times its count, and divide by the total count.");
  }
}

void check_no_rows_at_all(AverageUneven average_uneven) {
  const RankResults results = run_uneven(average_uneven, {0, 0});
  const std::string hint =
      "With no rows at all there is no mean, and 0 / 0 is NaN. Add up the counts first, and return "
      "0 at once if the total is 0.";
  for (int rank = 0; rank < 2; ++rank) {
    const Tensors& got = results[rank].tensors;
    expect_values(on_rank(rank, "the gradient of parameter {}"), got, Tensors(got.size() - 1),
                  hint);
    expect_values(on_rank(rank, "the returned loss"), {got.back()}, {zeros({})}, hint);
  }
  // Without this, an answer that does nothing would earn the point.
  expect_weighted_gradients(run_uneven(average_uneven, {2, 2}), {2, 2});
}

}  // namespace

Checks uneven_batches(AverageUneven average_uneven) {
  return {{"the gradients are those of one rank on all the rows",
           [=] {
             for (const Counts& counts : {Counts{7}, {3, 1}, {5, 5}, {9, 2, 6}, {1, 12, 4, 7}})
               expect_weighted_gradients(run_uneven(average_uneven, counts), counts);
           }},
          {"the result is the mean loss over all the rows",
           [=] {
             for (const Counts& counts : {Counts{7}, {3, 1}, {1, 12, 4, 7}})
               expect_weighted_loss(run_uneven(average_uneven, counts), counts);
           }},
          {"a rank may have no rows",
           [=] {
             for (const Counts& counts : {Counts{4, 0}, {0, 5, 3}}) {
               const RankResults results = run_uneven(average_uneven, counts);
               expect_weighted_gradients(results, counts);
               expect_weighted_loss(results, counts);
             }
           },
           "A rank without rows has no gradients, but it must still join every collective, with "
           "zeros."},
          {"with no rows at all, nothing changes", [=] { check_no_rows_at_all(average_uneven); }},
          {"a step costs one all-reduce of the gradients, and two numbers", [=] {
             const Counts counts{1, 12, 4, 7};
             const RankResults results = run_uneven(average_uneven, counts);
             expect_weighted_gradients(results, counts);
             expect_traffic(results,
                            {"in a step", all_reduce_traffic(Mlp().bytes(), 4), kGathersEverything,
                             8, "Add up the counts once, and not again for each parameter."},
                            "step");
           }}};
}

}  // namespace course::checks
