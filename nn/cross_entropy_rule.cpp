// The backward of cross-entropy with class indices.
//
// Let p be the softmax of a row's logits, t the weight that each class has in the row's target, and
// W the sum of t. The derivative of the row's loss by its logits is W p - t. The forward kernel has
// computed these slopes already, so backward only scales them.

#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/autograd/ops/fused_backward.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/nn/cross_entropy_rule.hpp>

namespace lockstep::detail {
namespace {

constexpr const char* kLoss = "cross_entropy";

enum SavedForLoss : std::uint8_t { kSlopes, kCount, kLabels, kClassWeights };

/// Returns t for each row.
Tensor target_weights(const BackwardStep& step, const Tensor& slopes, std::int64_t ignore_index,
                      double smoothing) {
  const Tensor labels = step.saved(kLabels).unsqueeze(1);
  const Tensor is_label = arange(slopes.size(1), {.device = slopes.device()}) == labels;
  Tensor targets = is_label.to(slopes.dtype()) * (1 - smoothing) +
                   smoothing / static_cast<double>(slopes.size(1));
  if (const Tensor weights = step.saved(kClassWeights); weights.defined())
    targets = targets * weights;
  return targets.masked_fill(labels == ignore_index, 0);
}

/// Records the slopes as an op of the logits. Its rule is that of softmax, times W. It takes W p
/// from the slopes themselves, so the loss need not keep the logits.
Tensor record_slopes(const Tensor& slopes, const Tensor& targets) {
  const Array& values = array_of(kLoss, slopes);
  return record(kLoss, values, {&slopes}, {save_result(values), array_of(kLoss, targets)},
                [](BackwardStep& step) {
                  const Tensor total = step.saved(1).sum(1, true);
                  const Tensor weighted = step.saved(0) + step.saved(1);
                  const Tensor mean =
                      (weighted * step.grad()).sum(1, true) / where(total == 0, 1, total);
                  step.give(0, weighted * (step.grad() - mean));
                });
}

}  // namespace

Tensor record_cross_entropy(const Array& loss, const Tensor& logits, const CrossEntropyJob& job,
                            const Array& count) {
  const auto backward = [ignore_index = job.ignore_index, smoothing = job.smoothing,
                         dtype = job.logits.dtype()](BackwardStep& step) {
    const Tensor slopes = step.saved(kSlopes);
    const Tensor divisor = step.saved(kCount);
    const Tensor grad = step.grad().dim() == 0 ? step.grad() : step.grad().unsqueeze(1);
    if (is_grad_enabled()) {
      const Tensor targets = target_weights(step, slopes, ignore_index, smoothing);
      const Tensor scale = divisor.defined() ? grad / where(divisor == 0, 1, divisor) : grad;
      return step.give(0, record_slopes(slopes, targets) * scale);
    }
    // A GPU rounds the result to the logits' dtype as it writes it.
    Array scaled = Array::empty(slopes.shape(), dtype, slopes.device());
    kernels::map(
        {functors::MeanLossBackward{}}, slopes.dtype(),
        {array_of(kLoss, slopes), array_of(kLoss, grad), operand_of(kLoss, saved_or(divisor, 1))},
        scaled);
    step.give(0, wrap(std::move(scaled)));
  };
  // The slopes are saved as input 0 because they depend on the logits.
  return record(kLoss, loss, {&logits},
                {save_input(0, job.logit_grads), count, save_for_create_graph(job.labels),
                 save_for_create_graph(job.class_weights)},
                backward);
}

}  // namespace lockstep::detail
