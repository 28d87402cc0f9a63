#include <algorithm>
#include <map>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <lockstep/lockstep.hpp>

#include "grader/checks.hpp"
#include "grader/toy.hpp"

namespace course::checks {
namespace {

constexpr std::int64_t kStageWidth = 8;

Mlp one_layer_for_each(int stages) {
  return Mlp(std::vector<std::int64_t>(stages + 1, kStageWidth));
}

void expect_stage(const Rank& rank, int allowed, const std::string& function) {
  if (rank.number == allowed) return;
  throw Failure(
      fmt::format("only stage {} calls {}", allowed, function),
      fmt::format("stage {} called it", rank.number),
      "Only the first stage has the inputs, and only the last has the targets. The others "
      "receive what they need from their neighbours.");
}

/// Returns a rank's stage. It marks the forward pass of micro-batch 2 as "F2", and its backward
/// pass as "B2".
Stage make_stage(const Rank& rank, const Mlp& model, int micro_batches, std::int64_t rows) {
  const Batch batch = model.batch(0, micro_batches * rows);
  const auto part = [=](int i) {
    if (i >= 0 && i < micro_batches) return batch.rows(i * rows, rows);
    throw Error(fmt::format("[Stage] there is no micro-batch {} among {}", i, micro_batches));
  };
  const auto forward = [&, started = std::make_shared<int>(0)](const Tensor& x) {
    const std::string number = std::to_string((*started)++);
    rank.log.mark("F" + number);
    Tensor output = linear(rank.number == 0 ? x : tanh(x), model.parameters[2 * rank.number],
                           model.parameters[2 * rank.number + 1]);
    if (output.requires_grad())
      output.register_hook([&rank, number](const Tensor&) { rank.log.mark("B" + number); });
    return output;
  };
  return {.micro_batches = micro_batches,
          .shape = {rows, kStageWidth},
          .input =
              [=, &rank](int i) {
                expect_stage(rank, 0, "stage.input");
                return part(i).x;
              },
          .forward = forward,
          .loss =
              [=, &rank](const Tensor& output, int i) {
                expect_stage(rank, rank.count - 1, "stage.loss");
                return square(output - part(i).y).mean();
              }};
}

/// Runs one step, and checks the gradients and the traffic.
RankResults check_pipeline(Schedule run_1f1b, int stages, int micro_batches,
                           std::int64_t rows = 16) {
  const auto body = [&](const Rank& rank) {
    const Mlp model = one_layer_for_each(stages);
    rank.log.mark("step");
    run_1f1b(make_stage(rank, model, micro_batches, rows), rank.world);
    return copy_gradients(
        {model.parameters[2 * rank.number], model.parameters[2 * rank.number + 1]});
  };
  RankResults results = on_ranks(
      stages, body, fmt::format("{} of {} rows", counted(micro_batches, "micro-batch"), rows));
  expect_only_sends(
      results, [](int from, int to) { return std::abs(from - to) == 1; },
      "a stage sends only to its neighbours");

  const Mlp model = one_layer_for_each(stages);
  const Tensors all = model.gradients_on(model.batch(0, micro_batches * rows));
  // Go in the order of backward, so that the first wrong gradient is the cause of the others.
  for (int stage = stages - 1; stage >= 0; --stage) {
    const Tensors expected{all[2 * stage], all[2 * stage + 1]};
    expect_values(
        fmt::format("on stage {}, the gradient of parameter {{}}", stage), results[stage].tensors,
        expected,
        stage == stages - 1
            ? "Every micro-batch needs one forward and one backward, with its own number in "
              "stage.input and stage.loss. Receive each activation into a new tensor."
            : "The later stages are right. Gradients come back in the order of the micro-batches, "
              "so pair each with the oldest output, and send the grad() of that micro-batch's "
              "input.",
        {{scaled(expected, micro_batches),
          "This is the sum over the micro-batches. Divide each loss by their number."},
         {scaled(expected, 1.0 / micro_batches),
          "The gradient was divided twice. Only the last stage divides by the number of "
          "micro-batches."},
         {Tensors(2), "Backward never ran on this stage."}});
  }
  return results;
}

/// Returns a stage's passes in their order, such as "F0 F1 B0 B1".
std::string passes_in(const Log& log) {
  std::string text;
  for (const Event& event : log.after("step").events) {
    if (event.kind == Event::Kind::Mark) text += (text.empty() ? "" : " ") + event.name;
  }
  return text;
}

void check_in_flight(Schedule run_1f1b) {
  for (const int stages : {2, 4}) {
    const RankResults results = check_pipeline(run_1f1b, stages, 6);
    for (int stage = 0; stage < stages; ++stage) {
      const std::string passes = passes_in(results[stage].log);
      int held = 0, most = 0;
      for (const char letter : passes) {
        held += letter == 'F' ? 1 : letter == 'B' ? -1 : 0;
        most = std::max(most, held);
      }
      if (most <= stages - stage) continue;
      throw Failure(fmt::format("stage {} holds the activations of at most {}", stage,
                                counted(stages - stage, "micro-batch")),
                    fmt::format("it held {}, with the order {}", most, passes),
                    most == 6
                        ? "All forwards come before the first backward, which is GPipe's "
                          "schedule. After the warm-up, follow each forward with a backward."
                        : "The warm-up is too long. It has one forward for each later stage.");
    }
  }
}

/// Replays the logs on a pretend clock, on which a pass takes one slot and a transfer takes no
/// time. Returns each stage's slots, where ".." means idle.
std::vector<std::vector<std::string>> pretend_slots(const RankResults& results) {
  std::vector<std::vector<std::string>> slots(results.size());
  std::vector<std::size_t> next(results.size(), 1);                 // Event 0 is the mark "step".
  std::map<std::pair<int, int>, std::vector<std::size_t>> sent_at;  // By sender and receiver.
  const auto replay_next = [&](int stage) {
    const std::vector<Event>& events = results[stage].log.events;
    if (next[stage] == events.size()) return false;
    const Event& event = events[next[stage]];
    const bool blocks = event.kind == Event::Kind::Wait || !event.is_async;
    if (event.kind == Event::Kind::Mark) {
      slots[stage].push_back(event.name);
    } else if (event.name == "send" && event.kind == Event::Kind::Call) {
      sent_at[{stage, event.peer}].push_back(slots[stage].size());
    } else if (event.name == "recv" && blocks) {
      const auto earlier =
          std::count_if(events.begin(), events.begin() + event.id, [&](const Event& e) {
            return e.kind == Event::Kind::Call && e.name == "recv" && e.peer == event.peer;
          });
      const std::vector<std::size_t>& times = sent_at[{event.peer, stage}];
      if (earlier >= std::ssize(times)) return false;  // The sender has to be replayed first.
      slots[stage].resize(std::max(slots[stage].size(), times[earlier]), "..");
    }
    ++next[stage];
    return true;
  };
  for (bool progress = true; progress;) {
    progress = false;
    for (int stage = 0; stage < std::ssize(results); ++stage) progress |= replay_next(stage);
  }
  return slots;
}

void check_bubble(Schedule run_1f1b) {
  constexpr int kMicroBatches = 4;
  for (const int stages : {2, 3}) {
    const RankResults results = check_pipeline(run_1f1b, stages, kMicroBatches);
    std::string picture;
    std::int64_t longest = 0;
    for (int stage = 0; const std::vector<std::string>& slots : pretend_slots(results)) {
      picture += fmt::format("\nstage {}: {}", stage++, fmt::join(slots, " "));
      longest = std::max(longest, std::ssize(slots));
    }
    const int best = 2 * (kMicroBatches + stages - 1);
    if (longest > best) {
      throw Failure(fmt::format("if each pass takes one slot, the step takes {} slots", best),
                    fmt::format("it takes {}:{}", longest, picture),
                    "The stages wait for each other. Warm up with one forward for each later "
                    "stage, send each result at once, and receive only just before you need it.");
    }
    const int neighbours = std::min(stages - 1, 2);
    const char* hint =
        "A stage sends each output forward once, and each input's gradient back once.";
    expect_traffic(results,
                   {"in a step, or half of that at either end of a longer pipeline",
                    4.0 * neighbours * kMicroBatches * 16 * kStageWidth, hint,
                    2 * neighbours * kMicroBatches, hint},
                   "step");
  }
}

}  // namespace

Checks pipeline(Schedule run_1f1b) {
  return {{"the gradients are those of one rank on the whole batch",
           [=] {
             for (const int stages : {1, 2, 3, 4}) check_pipeline(run_1f1b, stages, 6);
           },
           "A received activation gets a gradient only if you call requires_grad_() on it before "
           "the forward pass. Each micro-batch needs exactly one backward pass."},
          {"there may be fewer micro-batches than stages",
           [=] {
             for (const int micro_batches : {2, 1}) check_pipeline(run_1f1b, 4, micro_batches);
           },
           "The warm-up cannot have more forwards than there are micro-batches."},
          {"a stage holds few activations", [=] { check_in_flight(run_1f1b); }},
          {"the bubble is as small as it can be, and each tensor travels once",
           [=] { check_bubble(run_1f1b); }},
          {"activations that are larger than the link's buffers do not deadlock",
           [=] { check_pipeline(run_1f1b, 3, 3, 40'000); }}};
}

}  // namespace course::checks
