// Decides when to run a step as usual, when to capture it, and when to replay it.
//
// The step's C++ code runs at every call. The first calls are trials, which launch their kernels as
// usual. After the trials, the kernels are deferred: they are only written to a command list. If
// that list has the signature that the graph was made from, the graph is replayed. If not, the list
// itself is run. So a replay can never miss a change in the step.
//
// The ranks vote before a call on whether to defer it, and after it on what to launch. So they all
// do the same, and their collectives always match.

#include <utility>

#include <lockstep/autograd/graph.hpp>
#include <lockstep/core/capture/captured_graph.hpp>
#include <lockstep/core/capture/graph_capture.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/trace.hpp>
#include <lockstep/core/tracing/tracer.hpp>
#include <lockstep/distributed/collectives/group_impl.hpp>
#include <lockstep/distributed/sharding/prefetcher.hpp>
#include <lockstep/distributed/step_graph.hpp>

namespace lockstep::detail {
namespace {

constexpr const char* kStepGraph = "StepGraph";
constexpr int kMinTrials = 2;
constexpr int kMaxTrials = 1024;
/// After this many calls without a replay, the graph is dropped and the trials start again.
constexpr int kMaxMisses = 8;

/// What a rank is ready to do with a step, from the most cautious choice to the least.
enum Vote : std::uint8_t { kRun, kDefer, kCapture, kReplay };

std::vector<Shape> shapes_of(std::span<const Tensor> tensors) {
  std::vector<Shape> shapes;
  for (const Tensor& tensor : tensors) shapes.push_back(array_of(kStepGraph, tensor).shape());
  return shapes;
}

/// Returns a number that changes whenever one of the tensors is changed in place.
std::uint64_t versions_of(std::span<const Tensor> tensors) {
  std::uint64_t sum = 0;
  for (const Tensor& tensor : tensors) sum += array_of(kStepGraph, tensor).storage().version();
  return sum;
}

Array array_if_defined(const Tensor& tensor) {
  return tensor.defined() ? array_of(kStepGraph, tensor) : Array{};
}

/// Turns tracing off while it lives. A deferred step is not traced, because none of its work
/// happens while its command list is written.
class Untraced : NonCopyable {
 public:
  ~Untraced() { exchange_tracer(tracer_); }

 private:
  Tracer* tracer_ = exchange_tracer(nullptr);
};

/// Keeps FullySharded layers from prefetching into or out of a step, which a graph must hold whole.
class PrefetchBoundary : NonCopyable {
 public:
  explicit PrefetchBoundary(const RankContext& rank) : rank_(rank) { Prefetcher::end_rounds(rank); }
  ~PrefetchBoundary() { Prefetcher::end_rounds(rank_); }

 private:
  const RankContext& rank_;
};

}  // namespace

class StepGraphBase::State {
 public:
  State(const dist::ProcessGroup& world, bool enabled)
      : world_(world),
        group_(GroupAccess::group(world)),
        enabled_(enabled && !world.device().is_cpu()),
        tag_(group_.next_tag()) {
    group_.owner().on_close(release_graph_);
  }

  Array call(const Body& body, std::span<const Tensor> inputs) {
    if (!enabled_ || GraphCapture::current() != nullptr) return array_if_defined(body(inputs));
    const std::vector<Shape> shapes = shapes_of(inputs);
    // A graph launch cannot be ordered against pending sends and receives, so do not defer the step
    // while there are any.
    const bool is_ready = !group_.owner().has_pending_point_to_point() && shapes == shapes_ &&
                          clean_trials_ >= trials_needed_;
    const bool defer = vote(is_ready ? kDefer : kRun, "a StepGraph") == kDefer;
    Outcome outcome = defer ? defer_step(body, inputs) : run_trial(body, inputs, shapes);
    for (const auto& work : outcome.after_step) work();
    return outcome.result;
  }

  std::int64_t replays = 0;
  std::string obstacle;

 private:
  struct Outcome {
    Array result;
    std::vector<std::function<void()>> after_step;
    std::string obstacle;
  };

  /// Returns the most cautious of all ranks' votes.
  Vote vote(Vote own, const char* purpose) {
    CollectiveDesc desc(CollectiveDesc::Kind::Step, {}, purpose);
    desc.tag = tag_;
    desc.payload = own;
    desc.batch = current_training_batch(world_.size());
    return static_cast<Vote>(std::ranges::min(group_.exchange_payloads(desc)));
  }

  Outcome run_body(const Body& body, std::span<const Tensor> inputs, GraphCapture& capture) const {
    const PrefetchBoundary boundary(group_.owner());
    const std::uint64_t versions = versions_of(inputs);
    Array result = array_if_defined(body(inputs));
    // A graph works on copies of its inputs, so it could not change the originals.
    if (versions_of(inputs) != versions) capture.refuse("changes an input in place");
    return {std::move(result), std::move(capture.after_step), capture.obstacle()};
  }

  Outcome run_trial(const Body& body, std::span<const Tensor> inputs,
                    const std::vector<Shape>& shapes) {
    if (graph_) count_miss();
    // New input shapes restart the trials, but only while there is no graph. So one short batch
    // does not discard the graph.
    if (!graph_ && std::exchange(shapes_, shapes) != shapes) clean_trials_ = 0;
    GraphCapture trial;
    Outcome outcome = run_body(body, inputs, trial);
    if (graph_) return outcome;
    clean_trials_ = outcome.obstacle.empty() ? clean_trials_ + 1 : 0;
    // If the trials were restarted, keep the obstacle that caused that, unless there is a new one.
    if (!outcome.obstacle.empty() || trials_needed_ == kMinTrials) obstacle = outcome.obstacle;
    return outcome;
  }

  Outcome defer_step(const Body& body, std::span<const Tensor> inputs) {
    std::vector<Array> on_gpu;
    for (const Tensor& input : inputs) {
      if (input.device() == world_.device()) on_gpu.push_back(array_of(kStepGraph, input));
    }
    CommandList list(world_.device(), on_gpu);
    bool has_voted = false;
    Outcome outcome = write_command_list(body, inputs, list, has_voted);
    const Vote own = choose(list, outcome.obstacle);
    const Vote chosen = has_voted ? kRun : vote(own, "the end of a StepGraph's step");
    if (chosen == kRun) {
      count_miss();
      const TraceScope traced("deferred step");
      list.run();
      return outcome;
    }

    const TraceScope traced("graph replay");
    if (chosen == kCapture) {
      graph_.reset();
      graph_ = std::make_unique<CapturedGraph>(list);
    } else {
      graph_->replay(list);
      misses_ = 0;
      trials_needed_ = kMinTrials;
      obstacle.clear();
    }
    ++replays;
    // Return a copy, because the next replay overwrites the graph's own result.
    if (outcome.result.defined()) outcome.result = kernels::clone(outcome.result);
    return outcome;
  }

  Outcome write_command_list(const Body& body, std::span<const Tensor> inputs, CommandList& list,
                             bool& has_voted) {
    const Untraced untraced;
    GraphCapture capture(list, [&] {
      has_voted = true;
      vote(kRun,
           "a StepGraph's read between two collectives: read on all ranks, or after the step");
    });
    try {
      return run_body(body, inputs, capture);
    } catch (...) {
      try {
        capture.refuse("throws");  // Run the kernels deferred so far.
      } catch (const Error&) {     // NOLINT(bugprone-empty-catch): the first error is the cause.
      }
      throw;
    }
  }

  /// Returns this rank's vote on what to launch. A list is captured only once the step has produced
  /// it twice in a row. Running it the first time also does any lazy set-up, which is not possible
  /// during a capture.
  Vote choose(CommandList& list, const std::string& obstructed) {
    const CommandList::Signature& signature = list.close();
    const bool is_first = last_signature_.empty();
    const bool is_repeated = signature == last_signature_;
    if (!is_repeated) last_signature_ = signature;
    const bool matches_graph = graph_ && graph_->has_signature_of(list);

    if (!obstructed.empty()) {
      obstacle = obstructed;
      last_signature_.clear();
    } else if (matches_graph && graph_->has_results_in_use()) {
      obstacle = "the step keeps a tensor that it made; return it, or copy_ it into an older one";
    } else if (!matches_graph && is_repeated && !CapturedGraph::has_room_for(list)) {
      obstacle = "the GPU has no room for the graph's copies of the inputs";
    } else if (matches_graph || is_repeated) {
      return matches_graph ? kReplay : kCapture;
    } else if (!is_first) {
      obstacle =
          "the step launches other kernels, or gives them other numbers or tensors, than at the "
          "call before; pass what changes as a tensor, or change it in place";
    }
    return kRun;
  }

  /// Counts a call that does not launch the graph.
  void count_miss() {
    if (++misses_ >= kMaxMisses) {
      // Lengthen the trials, so that a step that keeps changing seldom pays for writing a list.
      if (!obstacle.empty()) trials_needed_ = std::min(2 * trials_needed_, kMaxTrials);
      graph_.reset();
      last_signature_.clear();
      misses_ = clean_trials_ = 0;
    }
    // This call cannot use the graph's memory. Drop the graph if the call might not fit beside it.
    if (graph_ && free_memory(world_.device()) < graph_->bytes()) graph_.reset();
  }

  dist::ProcessGroup world_;
  GroupImpl& group_;
  bool enabled_;
  std::uint64_t tag_;

  std::vector<Shape> shapes_;  ///< The shapes of the trials' inputs.
  /// The number of trials in a row that met no obstacle.
  int clean_trials_ = 0;
  int trials_needed_ = kMinTrials;
  int misses_ = 0;
  CommandList::Signature last_signature_;
  std::unique_ptr<CapturedGraph> graph_;
  /// NCCL cannot shut down while a graph holds its collectives, so the rank calls this first.
  std::shared_ptr<RankContext::CloseHook> release_graph_ =
      std::make_shared<RankContext::CloseHook>([this] { graph_.reset(); });
};

StepGraphBase::StepGraphBase(const dist::ProcessGroup& world, const dist::StepGraphOptions& options)
    : state_(std::make_unique<State>(world, options.enabled)) {}
StepGraphBase::StepGraphBase(StepGraphBase&&) noexcept = default;
StepGraphBase::~StepGraphBase() = default;

Tensor StepGraphBase::call(const Body& body, std::span<const Tensor> inputs) {
  const Array result = state_->call(body, inputs);
  return result.defined() ? wrap(result) : Tensor();
}
std::int64_t StepGraphBase::replays() const { return state_->replays; }
std::string StepGraphBase::obstacle() const { return state_->obstacle; }

}  // namespace lockstep::detail
