// A pipeline's training step, with the one-forward-one-backward (1F1B) schedule. Here it is for 3
// stages and 6 micro-batches, where F0 is the forward of micro-batch 0, and B0 its backward:
//
//   stage 0   F0 F1 F2 F3 F4 B0 F5 B1 .. B2 .. B3 .. B4 .. B5
//   stage 1   .. F0 F1 F2 B0 F3 B1 F4 B2 F5 B3 .. B4 .. B5 ..
//   stage 2   .. .. F0 B0 F1 B1 F2 B2 F3 B3 F4 B4 F5 B5 .. ..
//
// A stage first runs some forwards, and then alternates. One forward for each stage after it would
// keep all stages busy if a handover took no time. But each input would then be needed as soon as
// it is made. So the stage runs two for each, which gives every tensor time to travel.
//
// Sends run in the background. Before a backward, the stage starts to receive the next activation
// and the next gradient, so that they arrive while it computes.
//
// A stage waits only for tensors that its neighbours can make from what it has sent already. So the
// stages cannot deadlock, and if one throws, the transfers that it has started still finish.

#include <deque>

#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/autograd/record.hpp>
#include <lockstep/autograd/shard_spec.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/data/micro_batch.hpp>
#include <lockstep/distributed/ddp/term_weights.hpp>
#include <lockstep/distributed/model_parallel/stage_transfer.hpp>
#include <lockstep/distributed/pipeline.hpp>

namespace lockstep::dist {

using namespace detail;

namespace {

constexpr const char* kPipeline = "Pipeline";
/// Limits the gradients that a stage has not finished sending, since each stays in memory.
constexpr std::size_t kMostGradientsUnderWay = 2;

/// Returns a loss that stands in for the later stages. Its value is never read, and its backward
/// gives `output` the gradient that the next stage has sent. Without a gradient it reaches no
/// parameter, so that the items count but the optimizer skips this stage.
Tensor loss_with_gradient(const Tensor& output, const Tensor& gradient) {
  if (!gradient.defined()) return zeros({}).requires_grad_();
  Tensor loss = record("the next stage", Array::empty({}, output.dtype(), output.device()),
                       {&output}, {array_of(kPipeline, gradient)},
                       [](BackwardStep& step) { step.give(0, step.saved(0)); });
  return with_placement(std::move(loss), nullptr);
}

/// On this stage, the other stages' parameters have no elements. This gives each of them an empty
/// gradient if it has a gradient on its own stage, so that all optimizers count the same steps.
void mirror_gradients(const std::vector<Tensor>& parameters, const ProcessGroup& stages) {
  std::vector<std::int64_t> used;
  used.reserve(parameters.size());
  for (const Tensor& parameter : parameters)
    used.push_back(gradient_holder(parameter).grad().defined() ? 1 : 0);
  const Tensor anywhere = tensor(used);
  stages.all_reduce(anywhere, ReduceOp::Max);
  used = anywhere.to_vector<std::int64_t>();
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Tensor& holder = gradient_holder(parameters[i]);
    if (used[i] != 0 && !holder.grad().defined())
      holder.set_grad(wrap(Array::empty_like(array_of(kPipeline, holder))));
  }
}

}  // namespace

class Pipeline::Step {
 public:
  Step(const Pipeline& pipeline, DataParallelBase& model, const LossFunction& loss,
       const PipelineStepOptions& options)
      : pipeline_(pipeline),
        stages_(pipeline.mesh_.pipeline()),
        model_(model),
        loss_(loss),
        options_(options) {}

  /// Returns the mean loss, which only the last stage knows.
  Tensor run(const Tensor& inputs, const Tensor& targets) {
    const std::int64_t parts = options_.micro_batches;
    const std::int64_t later_stages = stages_.size() - 1 - stages_.rank();
    const std::int64_t warmup = std::min((options_.overlap ? 2 : 1) * later_stages, parts);
    for (std::int64_t i = 0; i < parts + warmup; ++i) {
      if (i < parts) forward(data::MicroBatch(inputs.size(0), i, parts), inputs, targets);
      if (i < warmup) continue;
      expect_gradient(0);
      if (options_.overlap) {
        expect_gradient(1);
        if (i + 1 < parts) expect_activation();
      }
      backward();
    }
    for (const Handover& sent : sent_gradients_) wait_for_all(sent);
    return loss_sum_ / items_;
  }

 private:
  struct InFlight {
    Tensor input;
    Tensor output;  ///< On the last stage, this is the loss.
    double items;
    Handover sent_output;
    std::optional<IncomingGradient> gradient = {};
  };

  bool is_first() const { return stages_.rank() == 0; }
  bool is_last() const { return stages_.rank() == stages_.size() - 1; }

  /// Starts to receive the next activation, unless that has been done.
  void expect_activation() {
    if (!is_first() && !activation_) activation_ = receive_activation(stages_);
  }

  /// Starts to receive the gradient for `in_flight_[index]`, unless that has been done.
  void expect_gradient(std::size_t index) {
    if (is_last() || index >= in_flight_.size()) return;
    InFlight& part = in_flight_[index];
    if (part.output.requires_grad() && !part.gradient)
      part.gradient = receive_output_gradient(part.output, stages_);
  }

  void forward(const data::MicroBatch& part, const Tensor& inputs, const Tensor& targets) {
    expect_activation();
    const Tensor input = is_first() ? part.of(inputs) : activation_->take(pipeline_.mesh_);
    activation_.reset();
    // A received input is a leaf, which must not be changed in place. A layer may do that, so it
    // gets a copy.
    Tensor output = pipeline_.run_own_layers(is_first() ? input : input.clone());
    double items =
        options_.count ? options_.count(part.of(targets)) : static_cast<double>(part.rows());
    if (is_last()) {
      output = loss_(output, part.of(targets));
      // The loss may know its divisor better. The earlier stages get that with their gradients.
      const Count count =
          TermWeights(output).weigh_micro_batch({items}, pipeline_.mesh_.data().size());
      items = count.on_gpu.defined() ? count.on_gpu.item() : count.on_host;
      if (items > 0)
        loss_sum_ += output.detach().to(loss_sum_.device(), DType::Float64).sum() * items;
    }
    items_ += items;
    in_flight_.push_back(
        {input, output, items, is_last() ? Handover() : send_activation(output, stages_)});
  }

  void backward() {
    const auto [input, output, items, sent_output, gradient] = std::move(in_flight_.front());
    in_flight_.pop_front();
    wait_for_all(sent_output);
    const CountedGradient next = gradient ? gradient->take() : CountedGradient{{}, items};
    model_.backward(is_last() ? output : loss_with_gradient(output, next.gradient), next.count);
    if (is_first() || !input.requires_grad()) return;
    sent_gradients_.push_back(send_input_gradient(input, next.count, stages_));
    if (sent_gradients_.size() <= kMostGradientsUnderWay) return;
    wait_for_all(sent_gradients_.front());
    sent_gradients_.pop_front();
  }

  const Pipeline& pipeline_;
  const ProcessGroup& stages_;
  DataParallelBase& model_;
  const LossFunction& loss_;
  const PipelineStepOptions& options_;
  std::deque<InFlight> in_flight_;
  std::optional<IncomingActivation> activation_;
  std::deque<Handover> sent_gradients_;
  Tensor loss_sum_ = zeros({}, {.dtype = DType::Float64, .device = stages_.device()});
  double items_ = 0;
};

Tensor Pipeline::run_step(DataParallelBase& model, const nn::Module& wrapped, const Tensor& inputs,
                          const Tensor& targets, const LossFunction& loss,
                          const PipelineStepOptions& options) {
  const ProcessGroup& stages = mesh_.pipeline();
  if (options.micro_batches < 1)
    fail("[{}] micro_batches is {}; it must be 1 or more", kPipeline, options.micro_batches);
  if (!loss) fail("[{}] the loss function is empty", kPipeline);
  if (&wrapped != this)
    fail("[{}] the model must be this pipeline's DistributedDataParallel", kPipeline);
  require_agreement(inputs.size(0), options);

  Tensor mean_loss;
  {
    const NoSyncGuard guard = model.no_sync();
    mean_loss = Step(*this, model, loss, options).run(inputs, targets);
  }
  // The all-reduce comes only after the last gradient has been sent. Otherwise the previous stage
  // would have to wait for it.
  model.backward({}, 0);
  if (stages.size() == 1) return mean_loss;
  mirror_gradients(parameters(), stages);
  return share_last_activation(mean_loss, mesh_);
}

}  // namespace lockstep::dist
