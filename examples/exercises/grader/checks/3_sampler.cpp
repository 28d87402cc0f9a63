#include <algorithm>
#include <numeric>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <lockstep/lockstep.hpp>

#include "grader/checks.hpp"
#include "grader/toy.hpp"

namespace course::checks {
namespace {

using Indices = std::vector<std::int64_t>;

std::string listed(const Indices& indices) {
  const auto end = indices.begin() + std::min<std::int64_t>(12, std::ssize(indices));
  return fmt::format("[{}{}]", fmt::join(indices.begin(), end, ", "),
                     end == indices.end() ? "" : ", ...");
}

/// Returns every rank's indices, and fails unless they hold each sample once.
std::vector<Indices> deal(SamplerFunction sampler, std::int64_t size, int ranks,
                          std::uint64_t seed = 7, std::int64_t epoch = 0) {
  begin_case(fmt::format("{}, {}, seed {}, epoch {}", counted(ranks, "rank"),
                         counted(size, "sample"), seed, epoch));
  std::vector<Indices> slices;
  Indices all;
  std::string happened;
  for (int rank = 0; rank < ranks; ++rank) {
    manual_seed(100 + rank);  // Real ranks may have drawn different numbers before.
    slices.push_back(sampler(size, rank, ranks, seed, epoch));
    all.insert(all.end(), slices.back().begin(), slices.back().end());
    happened += fmt::format("{}rank {} got {}", rank == 0 ? "" : "\n", rank, listed(slices.back()));
  }
  std::ranges::sort(all);
  Indices each_once(size);
  std::iota(each_once.begin(), each_once.end(), 0);
  if (all == each_once) return slices;

  const char* hint =
      "The ranks seem to shuffle differently. All must make the same order, so seed "
      "the generator from `seed` and `epoch` only.";
  if (std::ssize(all) < size)
    hint = "Samples are dropped. Some ranks must take one more than others.";
  if (std::ssize(all) > size)
    hint =
        "Samples are repeated, so they would count twice. Take only this rank's part, and do not "
        "pad it.";
  if (!all.empty() && (all.front() < 0 || all.back() >= size))
    hint = "An index lies outside the data set. The indices run from 0 to size - 1.";
  throw Failure("each sample goes to exactly one rank", happened, hint);
}

Indices whole_order(SamplerFunction sampler, std::uint64_t seed, std::int64_t epoch) {
  return deal(sampler, 100, 1, seed, epoch)[0];
}

void check_same_batches(SamplerFunction sampler) {
  const Indices order = deal(sampler, 22, 1)[0];
  for (const int ranks : {2, 3, 4}) {
    const std::vector<Indices> slices = deal(sampler, 22, ranks);
    Indices joined;
    for (const Indices& slice : slices) joined.insert(joined.end(), slice.begin(), slice.end());
    for (int rank = 0; rank < ranks; ++rank) {
      Indices expected;
      for (std::size_t at = rank; at < order.size(); at += ranks) expected.push_back(order[at]);
      if (slices[rank] == expected) continue;
      throw Failure(
          fmt::format("one rank gets {}, so rank {} of {} gets {}", listed(order), rank, ranks,
                      listed(expected)),
          "it got " + listed(slices[rank]),
          joined == order
              ? "Each rank takes one block of the order, so the global batches depend on the "
                "number of ranks. Take the positions rank, rank + ranks, and so on."
              : "The order depends on the number of ranks. Shuffle the whole data set first, and "
                "take this rank's positions afterwards.");
    }
  }
}

void check_new_orders(SamplerFunction sampler) {
  const auto expect_new = [&](const Indices& earlier, const Indices& order, const char* than,
                              const char* hint) {
    // Two independent orders of 100 samples agree in one place on average, and have about two pairs
    // of neighbours in common.
    int same = 0;
    for (std::size_t at = 0; at + 1 < order.size(); ++at) {
      const auto found = std::ranges::find(earlier, order[at]) + 1;
      same += found != earlier.end() && *found == order[at + 1] ? 1 : 0;
    }
    if (same < 25) return;
    throw Failure(fmt::format("an order unlike {}, which is {}", than, listed(earlier)),
                  "the order is " + listed(order), hint);
  };
  Indices sorted(100);
  std::iota(sorted.begin(), sorted.end(), 0);
  for (const std::uint64_t seed : {7, 0}) {
    for (const std::int64_t epoch : {0, 1, 2}) {
      const Indices order = whole_order(sampler, seed, epoch);
      expect_new(sorted, order, "that of the data set", "The samples are not shuffled.");
      expect_new(order, whole_order(sampler, seed, epoch + 1), "that of the epoch before",
                 "Every epoch has the same order. The generator's seed must depend on `epoch`, "
                 "also when `seed` is 0.");
      expect_new(order, whole_order(sampler, seed + 1000, epoch), "that of another seed",
                 "Every seed gives the same order. The generator's seed must depend on `seed`, "
                 "also in epoch 0.");
    }
  }
}

void check_repeatable(SamplerFunction sampler) {
  const Indices first = whole_order(sampler, 7, 3);
  whole_order(sampler, 7, 4);
  const Indices second = whole_order(sampler, 7, 3);
  if (first == second) return;
  throw Failure("the same arguments give the same order again: " + listed(first),
                "the second call gave " + listed(second),
                "A resumed run could not repeat this epoch. Make a new generator in each call, "
                "and use neither a static one nor std::random_device.");
}

void check_leaves_generator(SamplerFunction sampler) {
  deal(sampler, 10, 2);
  manual_seed(5);
  const Tensor expected = rand({3});
  manual_seed(5);
  sampler(10, 0, 2, 7, 0);
  expect_values("after the call, the next rand({{3}})", {rand({3})}, {expected},
                "manual_seed and randperm change the generator that the model draws from. Use a "
                "generator of your own, or put the state back with set_rng_state.");
}

}  // namespace

Checks sampler(SamplerFunction indices_for_rank) {
  return {
      {"each sample goes to exactly one rank",
       [=] {
         for (const std::int64_t size : {12, 10, 101, 2, 0}) {
           for (const int ranks : {1, 2, 3, 4}) deal(indices_for_rank, size, ranks);
         }
       },
       "The data set may have fewer samples than there are ranks, or none."},
      {"the global batches are those of one rank", [=] { check_same_batches(indices_for_rank); }},
      {"each epoch and each seed has an order of its own",
       [=] { check_new_orders(indices_for_rank); }},
      {"the same arguments give the same order", [=] { check_repeatable(indices_for_rank); }},
      {"the model's random numbers are not disturbed",
       [=] { check_leaves_generator(indices_for_rank); }}};
}

}  // namespace course::checks
