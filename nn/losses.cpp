#include <cmath>

#include <lockstep/autograd/loss_terms.hpp>
#include <lockstep/autograd/masked_rows.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/autograd/ops/precision.hpp>
#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/nn/cross_entropy_rule.hpp>
#include <lockstep/nn/losses.hpp>

namespace lockstep {

using namespace detail;

namespace {

constexpr const char* kCrossEntropy = "cross_entropy";
constexpr std::int64_t kNoLabel = INT64_MIN;

Tensor reduce(const Tensor& losses, Reduction reduction) {
  if (reduction == Reduction::None) return losses;
  if (reduction == Reduction::Mean) return losses.mean();
  return note_reduction(losses.sum(), losses, LossTerm::Kind::LossSum);
}

/// Checks that an elementwise loss can compare `input` with `target`, and returns the input in
/// float32, or in float64 if either has that dtype.
Tensor paired(const char* op, const Tensor& input, const Tensor& target) {
  kernels::require_same_device(op, array_of(op, input), array_of(op, target));
  if (input.shape() != target.shape()) {
    fail("[{}] the input has shape {} and the target {}; reshape one so that they are equal", op,
         input.shape(), target.shape());
  }
  if (!is_floating_point(input.dtype()))
    fail("[{}] the input is {}; it must be floating-point", op, input.dtype());
  return input.to(widened(std::max(input.dtype(), target.dtype())));
}

/// Returns the operand whose dtype an elementwise loss takes.
const Tensor& wider_of(const Tensor& input, const Tensor& target) {
  return target.dtype() > input.dtype() ? target : input;
}

/// Returns the targets of binary cross-entropy in `dtype`, and checks that they are probabilities.
/// A target whose weight is 0 may be anything.
Tensor as_probabilities(const Tensor& target, const Tensor& weight, DType dtype) {
  Tensor all = target.to(dtype);
  if (target.dtype() == DType::Bool || target.numel() == 0) return all;
  const Tensor counted = weight.defined() ? all.masked_fill(weight.to(all.device()) == 0, 0) : all;
  // Rounding can take a mixture of probabilities just outside the range.
  const double tolerance = target.dtype() == DType::BFloat16 ? 0x1p-7 : 1e-6;
  backend(all.device())
      .check_probabilities(kernels::contiguous(array_of("to", counted)), tolerance);
  // The gradient of a weight depends on its target even where the weight is 0.
  return needs_grad(&weight) ? all : counted;
}

Array class_weights_for(const char* op, const Array& scores, const Tensor& weight) {
  if (!weight.defined()) return {};
  const Array& weights = array_of(op, weight);
  kernels::require_same_device(op, scores, weights);
  if (weights.shape() != Shape{scores.size(1)} || needs_grad(&weight)) {
    fail("[{}] the weight has shape {}; it must be [{}], and need no gradient", op, weights.shape(),
         scores.size(1));
  }
  return kernels::contiguous(kernels::to(weights, widened(scores.dtype())));
}

/// Throws unless `labels` has a class index for each item of `scores`. `what` names the scores.
void require_labels_for(const char* op, const char* what, const Array& scores,
                        const Array& labels) {
  if (scores.dim() < 2 || labels.shape() != remove_dim(scores.shape(), 1)) {
    fail(
        "[{}] the {} have shape {} and the targets {}; they must be [rows, classes, ...] and "
        "[rows, ...]",
        op, what, scores.shape(), labels.shape());
  }
  if (!is_floating_point(scores.dtype()) ||
      (labels.dtype() != DType::Int64 && labels.dtype() != DType::UInt8)) {
    fail("[{}] the {} are {} and the targets {}; they must be floating-point and int64", op, what,
         scores.dtype(), labels.dtype());
  }
}

/// Computes the loss for logits of shape [rows, classes]. One kernel gives each row's loss, its
/// weight, and the derivative of its loss, so backward only has to scale that derivative.
Tensor cross_entropy_of_rows(const Tensor& logits, const Array& labels,
                             const CrossEntropyOptions& options) {
  const Array scores = kernels::contiguous(array_of(kCrossEntropy, logits));
  const DType dtype = widened(scores.dtype());
  const CrossEntropyJob job{
      .logits = scores,
      .labels = kernels::contiguous(kernels::to(labels, DType::Int64)),
      .class_weights = class_weights_for(kCrossEntropy, scores, options.weight),
      .ignore_index = options.ignore_index.value_or(kNoLabel),
      .smoothing = options.label_smoothing,
      .losses = Array::empty({2, labels.numel()}, dtype, scores.device()),
      .logit_grads =
          needs_grad(&logits) ? Array::empty(scores.shape(), dtype, scores.device()) : Array{}};
  if (labels.numel() > 0) backend(scores.device()).cross_entropy(job);

  Array result = job.losses.select(0, 0);
  Array count;
  if (options.reduction == Reduction::Sum) result = kernels::sum_to(result, {});
  if (options.reduction == Reduction::Mean) {
    const Array totals = kernels::sum_to(job.losses, {2, 1}).with_shape({2});
    count = totals.select(0, 1);
    result = Array::empty_like(count);
    kernels::map({functors::Div{}}, result.dtype(), {totals.select(0, 0), count}, result);
  }
  Tensor loss = record_cross_entropy(result, logits, job, count);
  if (options.reduction == Reduction::None) return loss;
  const bool counts_rows = !options.weight.defined() && !options.ignore_index;
  const Tensor items = wrap(job.labels);
  keep_dim_marks(items, &logits);
  return note_reduction(std::move(loss), items,
                        count.defined() ? LossTerm::Kind::Mean : LossTerm::Kind::LossSum,
                        counts_rows ? Array{} : count);
}

/// Computes the loss for targets that hold a probability for each class.
Tensor soft_cross_entropy(const Tensor& logits, const Tensor& targets,
                          const CrossEntropyOptions& options) {
  if (options.ignore_index >= 0) {
    fail("[{}] ignore_index is {}, but the targets are probabilities; leave it out", kCrossEntropy,
         *options.ignore_index);
  }
  const Tensor x = paired(kCrossEntropy, logits, targets);
  Tensor shares = targets.to(x.dtype());
  if (const double smoothing = options.label_smoothing; smoothing > 0)
    shares = shares * (1 - smoothing) + smoothing / static_cast<double>(x.size(1));
  if (options.weight.defined()) {
    Shape along_classes{x.size(1)};
    while (std::ssize(along_classes) + 1 < x.dim()) along_classes.push_back(1);
    const Array weights =
        class_weights_for(kCrossEntropy, array_of(kCrossEntropy, x), options.weight);
    shares = shares * wrap(weights).view(along_classes);
  }
  // A class that both sides rule out adds nothing, where 0 times infinity would be NaN.
  const Tensor log_probabilities = x.log_softmax(1);
  const Tensor ruled_out = (shares == 0) & (log_probabilities == -INFINITY);
  return reduce(-(shares * where(ruled_out, 0, log_probabilities)).sum(1), options.reduction);
}

}  // namespace

Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                     const CrossEntropyOptions& options) {
  const Array& scores = array_of(kCrossEntropy, logits);
  const Array& labels = array_of(kCrossEntropy, targets);
  kernels::require_same_device(kCrossEntropy, scores, labels);
  if (!(options.label_smoothing >= 0 && options.label_smoothing <= 1)) {
    fail("[{}] label_smoothing is {}; it must lie in [0, 1]", kCrossEntropy,
         options.label_smoothing);
  }
  if (scores.dim() >= 2 && labels.shape() == scores.shape() && is_floating_point(labels.dtype()))
    return like_input(soft_cross_entropy(logits, targets, options), wider_of(logits, targets));
  require_labels_for(kCrossEntropy, "logits", scores, labels);
  const DimMarks marks = dim_marks_of(&logits).removed(1) | dim_marks_of(&targets);
  require_noise_apart(kCrossEntropy, marks);
  // A GPU's kernel widens bfloat16 as it reads it, which saves a copy of the logits.
  const bool is_read_as_is = !scores.device().is_cpu() && options.label_smoothing == 0;
  Tensor rows = is_read_as_is ? logits : precise(kCrossEntropy, logits);
  if (scores.dim() > 2) rows = rows.flatten(2).transpose(1, 2).flatten(0, 1);
  const Tensor loss =
      cross_entropy_of_rows(rows, kernels::reshape(labels, {labels.numel()}), options);
  if (options.reduction != Reduction::None) return like_input(loss, logits);
  const Tensor each = loss.view(labels.shape());
  set_dim_marks(each, marks);
  return like_input(each, logits);
}

Tensor nll_loss(const Tensor& log_probabilities, const Tensor& targets,
                const NllLossOptions& options) {
  constexpr const char* kOp = "nll_loss";
  const Array& scores = array_of(kOp, log_probabilities);
  kernels::require_same_device(kOp, scores, array_of(kOp, targets));
  require_labels_for(kOp, "log-probabilities", scores, array_of(kOp, targets));
  if (split_dim_of(log_probabilities) == 1)
    fail("[{}] the classes are split over the ranks; gather them first", kOp);
  const Tensor x = precise(kOp, log_probabilities);
  const Tensor ignored = targets.to(DType::Int64) == options.ignore_index.value_or(kNoLabel);
  const Tensor labels = targets.to(DType::Int64).masked_fill(ignored, 0);

  // Looking up each label's weight also checks the label.
  const Array class_weights = options.weight.defined()
                                  ? class_weights_for(kOp, array_of(kOp, x), options.weight)
                                  : kernels::full({x.size(1)}, 1, x.dtype(), x.device());
  const Array looked_up =
      kernels::gather_rows(class_weights, array_of(kOp, labels.flatten()), BadIndex::kNllLabel);
  const Tensor weights = wrap(looked_up).view(labels.shape()).masked_fill(ignored, 0);
  // An item without weight gets a loss and a gradient of 0, even where it has an infinity.
  const Tensor picked = x.gather(1, labels.unsqueeze(1)).squeeze(1);
  const Tensor losses = where(weights == 0, 0, -picked) * weights;

  const bool counts_rows = !options.weight.defined() && !options.ignore_index;
  if (options.reduction != Reduction::Mean || counts_rows)
    return like_input(reduce(losses, options.reduction), log_probabilities);
  const Tensor count = weights.sum();
  return like_input(
      note_reduction(losses.sum() / count, losses, LossTerm::Kind::Mean, array_of(kOp, count)),
      log_probabilities);
}

Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        const BceWithLogitsOptions& options) {
  constexpr const char* kOp = "binary_cross_entropy_with_logits";
  const Tensor x = paired(kOp, input, target);
  for (const Tensor& weight : {options.weight, options.pos_weight}) {
    if (weight.defined() && !broadcasts_to(weight.shape(), x.shape()))
      fail("[{}] a weight's shape {} does not broadcast to {}", kOp, weight.shape(), x.shape());
  }
  const Tensor y = as_probabilities(target, options.weight, x.dtype());
  // The loss uses -log(sigmoid(x)) = softplus(-x), which cannot overflow.
  Tensor losses = options.pos_weight.defined()
                      ? y * options.pos_weight * softplus(-x) + (1 - y) * softplus(x)
                      : bce_of_logits(x, y);
  if (options.weight.defined()) losses = losses * options.weight;
  return like_input(reduce(losses, options.reduction), wider_of(input, target));
}

Tensor mse_loss(const Tensor& input, const Tensor& target, const LossOptions& options) {
  return like_input(reduce(square(paired("mse_loss", input, target) - target), options.reduction),
                    wider_of(input, target));
}

Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options) {
  return like_input(reduce(abs(paired("l1_loss", input, target) - target), options.reduction),
                    wider_of(input, target));
}

}  // namespace lockstep
