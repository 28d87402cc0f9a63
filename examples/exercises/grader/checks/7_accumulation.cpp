#include <numeric>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <lockstep/lockstep.hpp>

#include "grader/checks.hpp"
#include "grader/toy.hpp"

namespace course::checks {
namespace {

/// For each rank, the rows of each of its micro-batches in one step.
using MicroBatches = std::vector<std::vector<std::int64_t>>;

/// Calls `visit(rank, micro_batch, is_last)` for every micro-batch of the step, and returns the
/// batch of all their rows.
Batch each_micro_batch(const Mlp& model, int step, const MicroBatches& rows,
                       const std::function<void(int, const Batch&, bool)>& visit) {
  const Batch batch = model.batch(step, 64);
  std::int64_t first = 0;
  for (int rank = 0; rank < std::ssize(rows); ++rank) {
    for (const std::int64_t& count : rows[rank]) {
      visit(rank, batch.rows(first, count), &count == &rows[rank].back());
      first += count;
    }
  }
  return batch.rows(0, first);
}

void expect_accumulated(const RankResults& results, const std::vector<MicroBatches>& steps) {
  const Mlp model;
  const int step = static_cast<int>(steps.size()) - 1;
  Tensors sum_of_means, sum_of_last;
  double passes = 0, earlier_rows = 0;
  const Batch batch =
      each_micro_batch(model, step, steps[step], [&](int, const Batch& part, bool last) {
        const Tensors gradients = model.gradients_on(part);
        sum_of_means = added(sum_of_means, gradients);
        if (last) sum_of_last = added(sum_of_last, scaled(gradients, part.x.size(0)));
        ++passes;
      });
  for (int i = 0; i < step; ++i)
    earlier_rows += each_micro_batch(model, i, steps[i], [](int, const Batch&, bool) {}).x.size(0);
  const Tensors mean = model.gradients_on(batch);
  const double rows = batch.x.size(0), ranks = results.size();
  for (int rank = 0; rank < std::ssize(results); ++rank) {
    expect_values(
        on_rank(rank, "the gradient of parameter {}"), results[rank].tensors, mean,
        "Let every pass add count times its gradient. In the last pass, add up the ranks' "
        "gradients, and divide by the counts of all passes on all ranks.",
        {{scaled(sum_of_means, 1 / passes),
          "Every micro-batch has the same weight here, whatever its rows. Multiply each loss by "
          "its count."},
         {scaled(mean, rows), "This is the sum over all rows. Divide it by the total count."},
         {scaled(mean, ranks), "This was divided by one rank's rows only. Add up the counts too."},
         {scaled(mean, 1 / ranks),
          "The gradient was also divided by the number of ranks. Use ReduceOp::Sum."},
         {scaled(mean, rows / (rows + earlier_rows)),
          "The divisor still includes the rows of earlier steps. Reset the count after a sync."},
         {scaled(sum_of_last, 1 / rows),
          "Only the last micro-batch is in the gradient. Do not clear the gradients: backward adds "
          "to them."}});
  }
}

/// Runs the steps, and checks the gradients of the last one.
RankResults run_accumulation(MakeBackward make, const std::vector<MicroBatches>& steps) {
  const auto body = [&](const Rank& rank) {
    const Mlp model;
    const Backward backward = make(model.parameters, rank.world);
    for (int step = 0; step < std::ssize(steps); ++step) {
      model.zero_grad();
      rank.log.mark("step");
      each_micro_batch(model, step, steps[step], [&](int owner, const Batch& part, bool last) {
        if (owner != rank.number) return;
        if (last) rank.log.mark("last pass");
        backward(model.loss(part, &rank.log), part.x.size(0), last);
        rank.log.mark("returned");
      });
    }
    return copy_gradients(model.parameters);
  };
  RankResults results =
      on_ranks(static_cast<int>(steps[0].size()), body,
               fmt::format("step {}, with micro-batches of {} rows", steps.size(), steps.back()));
  // Traffic in an early pass often spoils the values too, and is then the better explanation.
  if (const Log early = results[0].log.after("step", "last pass"); !early.calls().empty()) {
    throw Failure("no communication while sync is false", "rank 0 made " + early.describe_calls(),
                  "Until the last pass, only add to this rank's own gradients and count.");
  }
  expect_accumulated(results, steps);
  return results;
}

void check_accumulation_cost(MakeBackward make) {
  const RankResults results = run_accumulation(make, {MicroBatches(4, {3, 3, 3, 3})});
  int passes = 0, returned = 0;
  for (const Event& event : results[0].log.events) {
    passes += event.name == "layer 0" ? 1 : 0;
    if (event.name != "returned" || ++returned == passes) continue;
    throw Failure("each call runs the backward pass of its own loss",
                  fmt::format("after {}, backward had run {}", counted(returned, "call"),
                              counted(passes, "time")),
                  "A loss that is kept for later keeps its activations in memory, which is what "
                  "accumulation is meant to avoid. Call backward at once.");
  }
  expect_traffic(results,
                 {"in a step", all_reduce_traffic(Mlp().bytes(), 4), kGathersEverything, 7,
                  "One all-reduce for each parameter, and one for the count, are enough."},
                 "step");
}

}  // namespace

Checks accumulation(MakeBackward make) {
  return {
      {"equal micro-batches give one rank's gradients, and only the last communicates",
       [=] {
         for (const int ranks : {1, 2, 3}) run_accumulation(make, {MicroBatches(ranks, {4, 4, 4})});
       }},
      {"micro-batches may differ in size",
       [=] {
         run_accumulation(make, {MicroBatches{{3, 1}}});
         run_accumulation(make, {MicroBatches{{6, 1, 3}, {2, 9, 4}}});
       }},
      {"ranks may have different numbers of micro-batches",
       [=] { run_accumulation(make, {MicroBatches{{4, 4, 2}, {4}, {4, 3}}}); },
       "A rank must not communicate while sync is false, since the others may have fewer "
       "passes."},
      {"each step starts afresh, and may be shorter than the one before",
       [=] { run_accumulation(make, {MicroBatches(2, {4, 4, 4, 4}), MicroBatches(2, {4, 4})}); }},
      {"a step costs one micro-batch of memory, and one all-reduce of the gradients",
       [=] { check_accumulation_cost(make); }}};
}

}  // namespace course::checks
