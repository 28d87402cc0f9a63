#pragma once

// Runs an answer on several ranks, and compares what they computed and sent with what they should.

#include <functional>
#include <string>
#include <vector>

#include "grader/check.hpp"
#include "grader/group.hpp"
#include "grader/log.hpp"

namespace course {

/// One running rank, as a check sees it.
struct Rank {
  /// Returns the bytes that a rank's tensors hold now, on average. Every rank must call it.
  double allocated_bytes() const;

  int number;
  int count;
  ProcessGroup world;  ///< The group for the answer.
  Log& log;
  dist::ProcessGroup unlogged;
};

/// What one rank has left behind.
struct RankResult {
  Tensors tensors;
  Log log;
};
using RankResults = std::vector<RankResult>;

/// Runs `body` on `count` ranks, which are threads, and returns each one's tensors and log.
/// `details` describes the case further. Fails if an `_async` call was never waited for.
RankResults on_ranks(int count, const std::function<Tensors(const Rank&)>& body,
                     const std::string& details = "");

/// The values that a typical mistake leads to, and the hint for it.
struct Mistake {
  Tensors values;
  std::string hint;
};

/// Fails unless `got` equals `expected` up to rounding. In `what`, a `{}` stands for the position
/// of a tensor in the list. The hint is that of the first mistake that explains the wrong tensor,
/// and else `hint`.
void expect_values(const std::string& what, const Tensors& got, const Tensors& expected,
                   const std::string& hint, const std::vector<Mistake>& mistakes = {});

/// Fails unless all ranks hold the same bits.
void expect_same_bits(const RankResults& results, const std::string& hint);

/// The traffic that a good answer causes on each rank.
struct Budget {
  std::string during;  ///< Completes the sentence "a rank sends so many bytes...".
  double bytes;
  std::string if_more_bytes;
  std::int64_t calls;  ///< The most calls.
  std::string if_more_calls;
};

/// Fails if a rank goes over the budget between the marks `first` and `last`, or if the ranks send
/// so little that the data must have taken another way.
void expect_traffic(const RankResults& results, const Budget& budget, const std::string& first,
                    const std::string& last = "");

/// Fails if a rank calls anything but `send` and `recv`, or if `may_send(from, to)` is false for a
/// send. `rule` says in words which sends are allowed.
void expect_only_sends(const RankResults& results, const std::function<bool(int, int)>& may_send,
                       const std::string& rule);

/// Returns the bytes that each of `ranks` ranks sends in an all-reduce of `bytes` bytes.
inline double all_reduce_traffic(double bytes, int ranks) {
  return 2 * bytes * (ranks - 1) / ranks;
}

}  // namespace course
