// When to try, capture and replay. core/recording.hpp explains how.
//
// Before each call the ranks exchange one fingerprint, with what each is ready for. So they all
// replay, or all capture, or all run the step as it is, and their collectives always match.

#include <lockstep/autograd/autocast.hpp>
#include <lockstep/autograd/graph.hpp>
#include <lockstep/core/kernels.hpp>
#include <lockstep/core/recording.hpp>
#include <lockstep/core/trace.hpp>
#include <lockstep/distributed/group.hpp>
#include <lockstep/distributed/step_graph.hpp>

namespace lockstep::detail {
namespace {

constexpr const char* kOp = "StepGraph";
/// In a row, and after any that set something up, such as an optimizer's state.
constexpr int kCleanTrialsNeeded = 2;
/// After so many calls in a row that it does not fit, a graph makes way for another.
constexpr int kMostMisses = 8;

enum Wish : std::uint8_t { kRun, kCapture, kReplay, kDrop };

/// All that must be the same for two calls to run the same kernels.
struct Signature {
  explicit Signature(std::span<const Tensor> tensors = {}) {
    for (const Tensor& tensor : tensors)
      inputs.emplace_back(array_of(kOp, tensor).shape(), tensor.dtype(), tensor.device(),
                          tensor.requires_grad());
  }
  bool operator==(const Signature&) const = default;

  std::vector<std::tuple<Shape, DType, Device, bool>> inputs;
  bool grad_enabled = is_grad_enabled();
  bool autocast = is_autocast_enabled();
  std::uint64_t generation = recording_generation();
};

Array array_or_nothing(const Tensor& tensor) {
  return tensor.defined() ? array_of(kOp, tensor) : Array{};
}
Tensor tensor_or_nothing(const Array& array) { return array.defined() ? wrap(array) : Tensor(); }

}  // namespace

class StepGraphBase::State {
 public:
  State(const dist::ProcessGroup& world, bool enabled)
      : world_(world),
        enabled_(enabled && !world.device().is_cpu()),
        call_(Call::Kind::Step, {}, "a StepGraph") {
    Group& group = GroupAccess::group(world);
    call_.tag = group.next_tag();
    std::erase_if(group.owner().graphs, [](const auto& graph) { return graph.expired(); });
    group.owner().graphs.push_back(graph_);
  }

  Tensor call(const Body& body, std::span<const Tensor> inputs) {
    if (!enabled_ || Recording::current() != nullptr)
      return tensor_or_nothing(array_or_nothing(body(inputs)));
    const Signature signature(inputs);
    call_.note = wish_for(signature);
    call_.batch = current_training_batch(world_.size());
    const std::vector<std::uint32_t> wishes = GroupAccess::group(world_).share_notes(call_);
    const auto wishing = [&](Wish wish) { return std::ranges::count(wishes, wish); };

    if (wishing(kDrop) > 0) drop();
    if (wishing(kCapture) == world_.size()) capture(body, inputs);
    if (wishing(kCapture) == world_.size() || wishing(kReplay) == world_.size())
      return replay(inputs);
    // A plain call cannot use the graph's memory, and may not fit beside it.
    if (*graph_ && free_memory(world_.device()) < (*graph_)->bytes_allocated()) drop();
    ++misses_;
    return try_out(body, inputs, signature);
  }

  std::int64_t replays = 0;
  std::string obstacle;

 private:
  Wish wish_for(const Signature& signature) const {
    if (!*graph_)
      return signature == tried_ && clean_trials_ >= kCleanTrialsNeeded ? kCapture : kRun;
    if ((*graph_)->is_stale() || misses_ >= kMostMisses) return kDrop;
    return signature == captured_ && (*graph_)->assumptions_hold() ? kReplay : kRun;
  }

  Tensor try_out(const Body& body, std::span<const Tensor> inputs, const Signature& signature) {
    if (signature != tried_) clean_trials_ = 0;
    tried_ = signature;
    const int clean_before = std::exchange(clean_trials_, 0);
    Array result;
    const Recording trial(world_.device(), Recording::Mode::Trial, [&] {
      const auto versions = [&] {
        std::uint64_t sum = 0;
        for (const Tensor& input : inputs) sum += array_of(kOp, input).storage().version();
        return sum;
      };
      const std::uint64_t before = versions();
      result = array_or_nothing(body(inputs));
      if (versions() != before) obstruct_recording("changes an input in place");
      for (const Tensor& input : inputs) {
        if (input.device() != world_.device() || input.requires_grad())
          obstruct_recording("has an input that is not on its GPU, or requires a gradient");
      }
      if (result.defined() && result.device() != world_.device())
        obstruct_recording("returns a tensor that is not on its GPU");
      return result;
    });
    obstacle = trial.obstacle();
    if (obstacle.empty()) clean_trials_ = clean_before + 1;
    return tensor_or_nothing(result);
  }

  void capture(const Body& body, std::span<const Tensor> inputs) {
    drop();
    captured_ = tried_;
    for (const Tensor& input : inputs)
      inputs_.push_back(wrap(Array::empty_like(array_of(kOp, input))));
    *graph_ = std::make_unique<Recording>(world_.device(), Recording::Mode::Capture, [&] {
      return result_ = array_or_nothing(body(inputs_));
    });
  }

  Tensor replay(std::span<const Tensor> inputs) {
    const TraceScope traced("graph replay");
    for (std::size_t i = 0; i < inputs.size(); ++i)
      kernels::copy(array_of(kOp, inputs[i]), array_of(kOp, inputs_[i]));
    (*graph_)->launch();
    ++replays;
    misses_ = 0;
    return result_.defined() ? wrap(kernels::clone(result_)) : Tensor();
  }

  void drop() {
    graph_->reset();
    inputs_.clear();
    result_ = {};
    clean_trials_ = 0;
    misses_ = 0;
  }

  dist::ProcessGroup world_;
  bool enabled_;
  Call call_;
  Signature tried_;
  int clean_trials_ = 0;

  std::shared_ptr<std::unique_ptr<Recording>> graph_ =
      std::make_shared<std::unique_ptr<Recording>>();
  Signature captured_;
  std::vector<Tensor> inputs_;  ///< Where the graph reads each call's inputs.
  Array result_;
  int misses_ = 0;
};

StepGraphBase::StepGraphBase(const dist::ProcessGroup& world, const dist::StepGraphOptions& options)
    : state_(std::make_unique<State>(world, options.enabled)) {}
StepGraphBase::StepGraphBase(StepGraphBase&&) noexcept = default;
StepGraphBase::~StepGraphBase() = default;

Tensor StepGraphBase::call(const Body& body, std::span<const Tensor> inputs) {
  return state_->call(body, inputs);
}
std::int64_t StepGraphBase::replays() const { return state_->replays; }
std::string StepGraphBase::obstacle() const { return state_->obstacle; }

}  // namespace lockstep::detail
