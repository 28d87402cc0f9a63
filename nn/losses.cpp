#include <lockstep/autograd/graph.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/core/kernels.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/nn/losses.hpp>

namespace lockstep {

using namespace detail;

namespace {

Tensor reduce(const Tensor& losses, Reduction reduction) {
  if (reduction == Reduction::None) return losses;
  return reduction == Reduction::Sum ? losses.sum() : losses.mean();
}

}  // namespace

Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                     const CrossEntropyOptions& options) {
  constexpr const char* kOp = "cross_entropy";
  const Array& scores = array_of(kOp, logits);
  const Array& labels = array_of(kOp, targets);
  kernels::require_same_device(kOp, scores, labels);
  if (scores.dim() != 2 || labels.shape() != Shape{scores.size(0)}) {
    fail(
        "[{}] the logits have shape {} and the targets {}; they must be [rows, classes] and [rows]",
        kOp, scores.shape(), labels.shape());
  }
  if (!is_floating_point(scores.dtype()) ||
      (labels.dtype() != DType::Int64 && labels.dtype() != DType::UInt8)) {
    fail("[{}] the logits are {} and the targets {}; they must be floating-point and int64", kOp,
         scores.dtype(), labels.dtype());
  }

  // One kernel finds the losses and their slopes, so backward is a single multiplication.
  const auto [losses, slopes] =
      kernels::cross_entropy(scores, kernels::to(labels, DType::Int64), needs_grad(&logits));
  const Tensor per_row = record(kOp, losses, {&logits}, {slopes}, [](BackwardStep& step) {
    const Array gradient = Array::empty_like(step.saved(0));
    const Array column = kernels::reshape(step.grad(), {gradient.size(0), 1});
    kernels::map({functors::Mul{}}, gradient.dtype(), {step.saved(0), column}, gradient);
    step.give(0, gradient);
  });
  return reduce(per_row, options.reduction);
}

Tensor mse_loss(const Tensor& input, const Tensor& target, const MseLossOptions& options) {
  const Array& predicted = array_of("mse_loss", input);
  const Array& wanted = array_of("mse_loss", target);
  kernels::require_same_device("mse_loss", predicted, wanted);
  if (predicted.shape() != wanted.shape()) {
    fail("[mse_loss] the input has shape {} and the target {}; reshape one so that they are equal",
         predicted.shape(), wanted.shape());
  }
  if (!is_floating_point(predicted.dtype())) {
    fail("[mse_loss] the input is {}; it must be floating-point", predicted.dtype());
  }
  return reduce(square(input - target), options.reduction);
}

}  // namespace lockstep
