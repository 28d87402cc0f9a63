#include <algorithm>
#include <map>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <lockstep/lockstep.hpp>

#include "grader/checks.hpp"
#include "grader/toy.hpp"

namespace course::checks {
namespace {

constexpr std::int64_t kLayerBytes = 4 * (32 * 32 + 32);

Mlp six_layers() { return Mlp(std::vector<std::int64_t>(7, 32)); }

/// Runs `steps` backward passes, and checks the gradients of the last one.
RankResults run_bucketed(MakeBuckets make, int ranks, std::int64_t bucket_bytes, int steps = 1) {
  const auto body = [&](const Rank& rank) {
    const Mlp model = six_layers();
    const std::shared_ptr<void> answer = make(model.parameters, rank.world, bucket_bytes);
    for (int step = 0; step < steps; ++step) {
      model.zero_grad();
      rank.log.mark("step");
      model.loss(model.batch(step).share(rank.number, ranks), &rank.log).backward();
    }
    return copy_gradients(model.parameters);
  };
  RankResults results = on_ranks(ranks, body,
                                 fmt::format("6 layers of {} bytes, bucket_bytes {}, step {}",
                                             kLayerBytes, bucket_bytes, steps));
  const Mlp model = six_layers();
  const char* reset =
      "Reset your counters at the end of each backward pass, and call at_end_of_backward again in "
      "the next.";
  expect_mean_gradients(results, model, model.batch(steps - 1),
                        steps > 1 ? reset
                                  : "Is the last bucket sent even if it is not full? Is each "
                                    "result unpacked into the gradients?",
                        steps > 1
                            ? reset
                            : "Pack a bucket only when all of its gradients are ready, and unpack "
                              "it into the same gradients, in the same order, after the wait.");
  return results;
}

void check_bucket_sizes(MakeBuckets make) {
  // The bytes of each bucket, for layers with a weight of 4096 bytes and a bias of 128.
  const std::map<std::int64_t, std::vector<std::int64_t>> layouts{
      {4224, {4224, 4224, 4224, 4224, 4224, 4224}},
      {8500, {8576, 12544, 4224}},
      {20000, {21120, 4224}},
      {1 << 20, {25344}}};
  for (const auto& [bucket_bytes, expected] : layouts) {
    const Log log = run_bucketed(make, 4, bucket_bytes)[0].log.after("step");
    std::vector<std::int64_t> sizes;
    bool only_all_reduces = true;
    for (const Event& call : log.calls()) {
      sizes.push_back(call.tensor_bytes);
      only_all_reduces &= call.name == "all_reduce";
    }
    if (sizes == expected && only_all_reduces) continue;
    throw Failure(
        fmt::format("all-reduces of {} bytes", fmt::join(expected, ", ")),
        fmt::format("rank 0 made {}, with {} bytes", log.describe_calls(), fmt::join(sizes, ", ")),
        only_all_reduces
            ? "The buckets have the wrong sizes. Go from the last parameter to the first, count 4 "
              "bytes for each element, and close a bucket once it holds at least bucket_bytes."
            : "Send each bucket with one all-reduce, and call no other collective.");
  }
}

// On the pretend link, the backward pass of a layer and the transfer of its gradients take fixed
// times. So the time of a step follows from the order of the events alone.
constexpr double kLayerMilliseconds = 10;
constexpr double kTransferMilliseconds = 8;

/// Returns the time of a step on the pretend link, and adds each event to `story`.
double pretend_time(const Log& log, std::string& story) {
  double now = 0, link_free = 0;
  std::map<int, double> arrivals;
  for (const Event& event : log.events) {
    if (event.kind == Event::Kind::Mark) {
      story += fmt::format("\n{:3.0f} ms: backward of {}", now, event.name);
      now += kLayerMilliseconds;
      continue;
    }
    if (event.kind == Event::Kind::Call) {
      story += fmt::format("\n{:3.0f} ms: starts the {} at line {}", now, event.name, event.line);
      link_free =
          std::max(now, link_free) + kTransferMilliseconds * event.tensor_bytes / kLayerBytes;
      arrivals[event.id] = link_free;
      if (event.is_async) continue;
    }
    if (arrivals[event.id] > now)
      story += fmt::format("\n{:3.0f} ms: waits for {:.0f} ms", now, arrivals[event.id] - now);
    now = std::max(now, arrivals[event.id]);
  }
  return now;
}

void check_overlap(MakeBuckets make) {
  const RankResults results = run_bucketed(make, 2, 2 * kLayerBytes, 2);
  // Only the last bucket, which holds two layers, has no computation left to hide behind.
  constexpr double kBest = 6 * kLayerMilliseconds + 2 * kTransferMilliseconds;
  std::string story;
  const double time = pretend_time(results[0].log.after("step"), story);
  if (time <= kBest + 0.5) return;
  const bool starts_early = results[0].log.after("step", "layer 0").calls().size() >= 2;
  const bool waits_early = story.find("waits") < story.find("layer 0");
  throw Failure(
      fmt::format("if a layer's backward takes {} ms and sending its gradients takes {} ms, the "
                  "pass takes {} ms",
                  kLayerMilliseconds, kTransferMilliseconds, kBest),
      fmt::format("it takes {:.0f} ms:{}", time, story),
      starts_early && waits_early
          ? "Backward stands still while a bucket travels. Use all_reduce_async, and wait only at "
            "the end of backward."
          : "The buckets start too late. Start each one from the hook that completes it.");
}

/// Returns the sum of four branches, each with one weight. `first` is the branch to compute first,
/// which changes the order in which backward finishes the gradients.
Tensor loss_of_branches(const Tensors& weights, const Batch& batch, int first) {
  Tensor loss = zeros({});
  for (int i = 0; i < 4; ++i)
    loss = loss + square(linear(batch.x, weights[(first + i) % 4]) - batch.y).mean();
  return loss;
}

void check_launch_order(MakeBuckets make) {
  const auto gradients_with = [](const Batch& batch, int first, const auto& attach) {
    const Tensors all = six_layers().parameters, weights{all[0], all[2], all[4], all[6]};
    const std::shared_ptr<void> answer = attach(weights);
    loss_of_branches(weights, batch, first).backward();
    return copy_gradients(weights);
  };
  const Tensors expected =
      gradients_with(six_layers().batch(0), 0, [](const Tensors&) { return nullptr; });
  for (const std::int64_t bucket_bytes : {4096, 8192}) {
    const auto body = [&](const Rank& rank) {
      return gradients_with(
          six_layers().batch(0).share(rank.number, 3), rank.number,
          [&](const Tensors& weights) { return make(weights, rank.world, bucket_bytes); });
    };
    const RankResults results =
        on_ranks(3, body, "each finishes the gradients of four equal branches in another order");
    for (int rank = 0; rank < 3; ++rank) {
      expect_values(on_rank(rank, "the gradient of parameter {}"), results[rank].tensors, expected,
                    "One parameter's gradient was added to another's. Lay out the buckets in the "
                    "constructor, and start bucket k only after bucket k - 1, even if it is full "
                    "earlier. One hook may then have to start several buckets.");
    }
  }
}

}  // namespace

Checks buckets(MakeBuckets make) {
  const char* dangling =
      "A hook runs long after the constructor has returned, so it must not capture a local "
      "variable by reference, nor a reference into a vector that still grows.";
  return {{"after backward, the gradients are those of one rank",
           [=] {
             for (const int ranks : {1, 2, 3}) run_bucketed(make, ranks, 2 * kLayerBytes);
             for (const int bucket_bytes : {1, 20000, 1 << 20}) run_bucketed(make, 2, bucket_bytes);
           },
           dangling},
          {"that holds in later steps too", [=] { run_bucketed(make, 2, 2 * kLayerBytes, 3); },
           "Reset your counters at the end of each backward pass."},
          {"each bucket has the right size, and takes one all-reduce",
           [=] { check_bucket_sizes(make); }},
          {"the transfers overlap with backward", [=] { check_overlap(make); }},
          {"the ranks may finish their gradients in different orders",
           [=] { check_launch_order(make); },
           "Here the hooks run in another order on each rank. Count each bucket's ready gradients, "
           "and start bucket k only after bucket k - 1."}};
}

}  // namespace course::checks
