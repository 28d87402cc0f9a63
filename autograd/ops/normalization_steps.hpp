#pragma once

// What the ops of all four normalisations share. core/kernels/normalization.hpp has the formulas.

#include <lockstep/autograd/record.hpp>
#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/kernels/normalization.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep::detail {

using NormStep = NormalizationJob::Step;

/// Checks a normalisation's arguments. `parameters` are its weight and the like, which have the
/// given `shape` or are undefined. Returns `input`, converted to float64 if one of them is that.
inline Tensor checked_norm_input(const char* op, const Tensor& input, const Shape& shape,
                                 std::initializer_list<const Tensor*> parameters, double eps) {
  const Array& x = array_of(op, input);
  if (!is_floating_point(x.dtype()))
    fail("[{}] the tensor is {}; convert it with to(DType::Float32) first", op, x.dtype());
  if (!(eps >= 0)) fail("[{}] eps is {}; it must be 0 or more", op, eps);
  DType dtype = x.dtype();
  for (const Tensor* parameter : parameters) {
    if (!parameter->defined()) continue;
    if (parameter->shape() != shape)
      fail("[{}] the weight or bias has shape {}, not {}", op, parameter->shape(), shape);
    kernels::require_same_device(op, x, array_of(op, *parameter));
    if (parameter->dtype() == DType::Float64) dtype = DType::Float64;
  }
  return input.to(dtype);
}

/// Returns a weight or the like as the kernels take it beside `x`. An undefined one stays so.
inline Array norm_parameter(const Tensor& parameter, const Array& x) {
  if (!parameter.defined()) return {};
  return kernels::contiguous(kernels::to(array_of("norm", parameter), widened(x.dtype())));
}

/// Like `norm_parameter`, but an undefined one becomes `missing` for each channel of `x`, which has
/// the shape of a `ChannelLayout`.
inline Array norm_parameter_or(const Tensor& parameter, double missing, const Array& x) {
  if (parameter.defined()) return norm_parameter(parameter, x);
  return kernels::full({x.size(2)}, missing, widened(x.dtype()), x.device());
}

/// Runs `job` unless it has nothing to write, and returns its `out`.
inline Array run_norm_step(const NormalizationJob& job) {
  if (job.out.numel() > 0) backend(job.out.device()).normalize(job);
  return job.out;
}

/// Runs a job that finds the sums of g and of g z. Returns them as float64 [samples, channels, 2].
inline Array norm_gradient_sums(NormalizationJob job) {
  const ChannelLayout layout(job.x.shape());
  job.out = Array::empty({layout.samples, layout.channels, layout.chunks, 2}, DType::Float64,
                         job.x.device());
  return kernels::sum_to(run_norm_step(job), {layout.samples, layout.channels, 1, 2}).select(2, 0);
}

/// Gives the weight and the bias, which are inputs 1 and 2, their gradients from those `sums`.
inline void give_affine_gradients(BackwardStep& step, const Array& sums) {
  if (!step.wants(1) && !step.wants(2)) return;
  const Array totals = kernels::sum_to(sums, {1, sums.size(1), 2}).select(0, 0);
  for (const std::size_t input : {1, 2}) {
    if (!step.wants(input)) continue;
    Array gradient =
        kernels::reshape(totals.select(1, input == 1 ? 1 : 0), step.input_shape(input));
    if (const Array destination = step.destination(input); destination.defined()) {
      kernels::copy(gradient, destination);
      gradient = destination;
    }
    step.give(input, wrap(gradient));
  }
}

}  // namespace lockstep::detail
