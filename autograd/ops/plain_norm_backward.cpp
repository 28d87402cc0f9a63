#include <lockstep/autograd/ops.hpp>
#include <lockstep/autograd/ops/plain_norm_backward.hpp>
#include <lockstep/autograd/ops/precision.hpp>

namespace lockstep::detail {

void plain_norm_backward(BackwardStep& step, const PlainNorm& norm) {
  const bool has_channels = !norm.channel_shape.empty();
  const auto saved_parameter = [&](std::size_t index) {
    const Tensor saved = step.saved(index);
    return has_channels && saved.defined() ? saved.reshape(norm.channel_shape) : saved;
  };
  // `give` sums over the leading dimensions, so the channels go last.
  const auto give_parameter = [&](std::size_t input, const Tensor& terms) {
    step.give(input, has_channels ? terms.transpose(1, -1) : terms);
  };

  const Tensor x = step.saved(0);
  Tensor z;
  Tensor rstd;
  if (norm.group_mean) {
    // The saved statistics have no history, so they are computed again.
    Tensor centered = precise("norm", x);
    if (norm.subtracts_mean) centered = centered - norm.group_mean(centered);
    rstd = pow(norm.group_mean(square(centered)) + norm.eps, -0.5);
    z = centered * rstd;
  } else {
    rstd = saved_parameter(3);
    if (step.wants(1)) z = (x - saved_parameter(2)) * rstd;
  }

  const Tensor g = precise("norm", step.grad());
  if (step.wants(1)) give_parameter(1, g * z);
  if (step.wants(2)) give_parameter(2, g);
  if (!step.wants(0)) return;
  const Tensor weight = saved_parameter(1);
  const Tensor weighted = weight.defined() ? g * weight : g;
  Tensor dx = weighted;
  if (norm.group_mean) dx = dx - z * norm.group_mean(weighted * z);
  if (norm.group_mean && norm.subtracts_mean) dx = dx - norm.group_mean(weighted);
  step.give(0, dx * rstd);
}

}  // namespace lockstep::detail
