#include <cmath>

#include <fmt/format.h>

#include <lockstep/lockstep.hpp>

#include "grader/checks.hpp"
#include "grader/toy.hpp"

namespace course::checks {
namespace {

/// Explains a wrong sum, in which each digit says how often one rank's term was added.
std::string explain_digits(std::int64_t sum) {
  for (; sum > 0; sum /= 10) {
    if (sum % 10 > 1) {
      return "A rank's term was added more than once. In the second half the chunks that arrive "
             "are finished, so copy them instead of adding. If you do, check which chunk each hop "
             "sends.";
    }
  }
  return "A rank's term is missing. Each half needs N - 1 hops, each hop must pass on the chunk "
         "that has just arrived, and the chunks must cover every element. Write with += or copy_, "
         "since = only moves a handle.";
}

RankResults run_ring(AllReduce ring_all_reduce, int ranks, std::int64_t length,
                     const std::function<Tensor(int rank)>& term_of) {
  const auto body = [&](const Rank& rank) {
    const Tensor data = term_of(rank.number);
    rank.log.mark("start");
    ring_all_reduce(data, rank.world);
    return Tensors{data};
  };
  RankResults results = on_ranks(ranks, body, counted(length, "element"));
  expect_only_sends(
      results, [=](int from, int to) { return to == (from + 1) % ranks; },
      "each rank sends only to the next one in the ring");
  return results;
}

/// Checks the sum twice: on numbers whose digits show what went wrong, and on random ones.
RankResults check_ring_sum(AllReduce ring_all_reduce, int ranks, std::int64_t length) {
  const RankResults digits = run_ring(ring_all_reduce, ranks, length, [=](int rank) {
    return full({length}, std::pow(10.0, rank));
  });
  const double all_ones = (std::pow(10.0, ranks) - 1) / 9;
  for (int rank = 0; rank < ranks; ++rank) {
    const Tensor& sum = digits[rank].tensors[0];
    const Tensor wrong = sum != all_ones;
    if (!wrong.any().item<bool>()) continue;
    const auto at = wrong.to(DType::Int64).argmax().item<std::int64_t>();
    const double value = sum[at].item();
    throw Failure(
        fmt::format("rank r starts with 10^r in each element, so every sum is {}", all_ones),
        fmt::format("on rank {}, element {} is {}", rank, at, value),
        value >= 0 && value < 1e9 && value == std::floor(value)
            ? explain_digits(std::llround(value))
            : "This is no sum of the ranks' terms. Do not divide, and wait for a receive before "
              "you use its tensor.");
  }

  const auto random_term = [=](int rank) {
    manual_seed(rank);
    return rand({length});
  };
  RankResults results = run_ring(ring_all_reduce, ranks, length, random_term);
  Tensors sum;
  for (int rank = 0; rank < ranks; ++rank) sum = added(sum, {random_term(rank)});
  for (int rank = 0; rank < ranks; ++rank) {
    expect_values(on_rank(rank, "the sum"), results[rank].tensors, sum,
                  "Every rank's term is there, but not at the right place. The sender and the "
                  "receiver must mean the same chunk in each hop.");
  }
  return results;
}

void check_ring_traffic(AllReduce ring_all_reduce) {
  constexpr std::int64_t kLength = 1201;
  for (const int ranks : {3, 5}) {
    const RankResults results = check_ring_sum(ring_all_reduce, ranks, kLength);
    expect_traffic(results,
                   {"in all", all_reduce_traffic(4 * kLength, ranks),
                    "Whole tensors go round the ring. Split the tensor into N chunks of nearly "
                    "equal size, and send one chunk in each hop.",
                    4 * (ranks - 1),
                    "The ring needs 2 (N - 1) hops, each with one send and one receive. A rank can "
                    "work out the size of every chunk by itself."},
                   "start");
    expect_same_bits(results,
                     "The ranks add the terms in different orders. Let one rank finish each chunk, "
                     "and have the others copy it.");
  }
}

}  // namespace

Checks ring(AllReduce ring_all_reduce) {
  const char* uneven_hint =
      "The chunks differ in size here, and some may be empty. Tensor::chunk can return fewer than "
      "N, so cut them with slice. Receive into a tensor with the size of the chunk that arrives.";
  return {{"every rank ends with the sum",
           [=] {
             for (const int ranks : {1, 2, 3, 4, 5}) check_ring_sum(ring_all_reduce, ranks, 60);
           }},
          {"the length need not divide by the number of ranks",
           [=] {
             for (const int ranks : {2, 3, 4}) check_ring_sum(ring_all_reduce, ranks, 61);
           },
           uneven_hint},
          {"there may be fewer elements than ranks",
           [=] {
             for (const int length : {3, 1}) check_ring_sum(ring_all_reduce, 4, length);
           },
           uneven_hint},
          {"a rank sends no more than a ring needs, and all get the same bits",
           [=] { check_ring_traffic(ring_all_reduce); }},
          {"a tensor that is larger than the link's buffers does not deadlock",
           [=] { check_ring_sum(ring_all_reduce, 3, 900'000); }}};
}

}  // namespace course::checks
