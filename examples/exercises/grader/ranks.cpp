#include "grader/ranks.hpp"

#include <algorithm>
#include <chrono>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <lockstep/autograd/ops.hpp>
#include <lockstep/distributed/run.hpp>

namespace course {
namespace {

/// The largest error, relative to a tensor's largest element, that counts as float32 rounding.
constexpr double kTolerance = 1e-4;

/// Returns the position of the first element that differs by more than rounding, or -1.
std::int64_t first_difference(const Tensor& got, const Tensor& expected) {
  if (expected.numel() == 0) return -1;
  const Tensor exact = expected.detach().to(DType::Float64).flatten();
  const Tensor error = (got.detach().to(DType::Float64).flatten() - exact).abs();
  const Tensor wrong = ~(error <= kTolerance * exact.abs().max());  // A NaN is wrong too.
  return wrong.any().item<bool>() ? wrong.to(DType::Int64).argmax().item<std::int64_t>() : -1;
}

bool matches(const Tensor& got, const Tensor& expected) {
  if (!got.defined() || !expected.defined()) return got.defined() == expected.defined();
  return got.shape() == expected.shape() && first_difference(got, expected) < 0;
}

/// Describes `tensor` by the way in which it differs from `other`.
std::string describe(const Tensor& tensor, const Tensor& other, std::int64_t position) {
  if (!tensor.defined()) return "is undefined";
  if (!other.defined() || tensor.shape() != other.shape())
    return "has the shape " + to_string(tensor.shape());
  if (tensor.numel() == 1) return fmt::format("is {:.6g}", tensor.item());
  const Tensor few = tensor.detach().flatten().slice(0, position, position + 3);
  return fmt::format("has {:.6g} from element {} on", fmt::join(few.to_vector<double>(), ", "),
                     position);
}

void expect_all_waited_for(const Log& log, int rank) {
  std::vector<bool> waited_for(log.events.size());
  for (const Event& event : log.events) {
    if (event.kind == Event::Kind::Wait) waited_for[event.id] = true;
  }
  for (const Event& call : log.calls()) {
    if (!call.is_async || waited_for[call.id]) continue;
    throw Failure(
        "a wait() for every _async call",
        fmt::format("rank {} never waited for the {}_async at line {}", rank, call.name, call.line),
        "Keep the Work that the call returns, and wait for it before you use the result "
        "and before the step ends.");
  }
}

}  // namespace

double Rank::allocated_bytes() const {
  // The ranks share one allocator, so all of them stand still while it is read.
  unlogged.barrier();
  const auto bytes = static_cast<double>(memory_stats().allocated_bytes);
  unlogged.barrier();
  return bytes / count;
}

RankResults on_ranks(int count, const std::function<Tensors(const Rank&)>& body,
                     const std::string& details) {
  begin_case(counted(count, "rank") + (details.empty() ? "" : ", " + details));
  RankResults results(count);
  // The library reports a deadlock by itself, and the grader ends a program that still hangs.
  const dist::RunOptions options{
      .ranks = count, .timeout = std::chrono::hours(1), .threads = 1, .link = ""};
  dist::spawn(options, [&](const dist::ProcessGroup& group) {
    const auto log = std::make_shared<Log>();
    const Tensors tensors = body({group.rank(), count, ProcessGroup(group, log), *log, group});
    results[group.rank()] = {tensors, *log};
  });
  for (int rank = 0; rank < count; ++rank) expect_all_waited_for(results[rank].log, rank);
  return results;
}

void expect_values(const std::string& what, const Tensors& got, const Tensors& expected,
                   const std::string& hint, const std::vector<Mistake>& mistakes) {
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (matches(got.at(i), expected[i])) continue;
    const auto known = std::ranges::find_if(
        mistakes, [&](const Mistake& mistake) { return matches(got[i], mistake.values.at(i)); });
    const bool comparable =
        got[i].defined() && expected[i].defined() && got[i].shape() == expected[i].shape();
    const std::int64_t position = comparable ? first_difference(got[i], expected[i]) : 0;
    throw Failure(
        fmt::format(fmt::runtime(what), i) + " " + describe(expected[i], got[i], position),
        "it " + describe(got[i], expected[i], position),
        known != mistakes.end() ? known->hint : hint);
  }
}

void expect_same_bits(const RankResults& results, const std::string& hint) {
  for (std::size_t rank = 1; rank < results.size(); ++rank) {
    if (std::ranges::equal(results[rank].tensors, results[0].tensors, lockstep::equal)) continue;
    throw Failure("every rank holds exactly the same bits, or else replicas would drift apart",
                  fmt::format("ranks 0 and {} differ by rounding", rank), hint);
  }
}

void expect_traffic(const RankResults& results, const Budget& budget, const std::string& first,
                    const std::string& last) {
  // The margin leaves room for uneven shards, for padding and for a few counts.
  const double most = 1.1 * budget.bytes + 100;
  const std::string expected =
      fmt::format("a rank sends about {:.0f} bytes {}", budget.bytes, budget.during);
  double total = 0;
  for (std::size_t rank = 0; rank < results.size(); ++rank) {
    const Log log = results[rank].log.after(first, last);
    total += log.bytes_sent();
    if (log.bytes_sent() > most) {
      throw Failure(expected,
                    fmt::format("rank {} sent {:.0f} bytes, in {}", rank, log.bytes_sent(),
                                log.describe_calls()),
                    budget.if_more_bytes);
    }
    if (std::ssize(log.calls()) > budget.calls) {
      throw Failure(fmt::format("at most {} {}", counted(budget.calls, "call"), budget.during),
                    fmt::format("rank {} made {}", rank, log.describe_calls()),
                    budget.if_more_calls);
    }
  }
  if (const double mean = total / static_cast<double>(results.size()); mean < budget.bytes / 3) {
    throw Failure(expected, fmt::format("the ranks sent only {:.0f} bytes each", mean),
                  "The data must go through `world`. The grader's ranks are threads, but real "
                  "ranks are processes, which share no global or static variables.");
  }
}

void expect_only_sends(const RankResults& results, const std::function<bool(int, int)>& may_send,
                       const std::string& rule) {
  for (int rank = 0; rank < std::ssize(results); ++rank) {
    for (const Event& call : results[rank].log.calls()) {
      if (call.peer < 0) {
        throw Failure("only sends and receives",
                      fmt::format("rank {} called {} at line {}", rank, call.name, call.line),
                      "No collective is allowed in this exercise. Use send and recv, or their "
                      "_async forms.");
      }
      if (call.name == "send" && !may_send(rank, call.peer)) {
        throw Failure(rule,
                      fmt::format("rank {} sent to rank {} at line {}", rank, call.peer, call.line),
                      "These two ranks have no link in that direction.");
      }
    }
  }
}

}  // namespace course
