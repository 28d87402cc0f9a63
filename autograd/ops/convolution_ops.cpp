// Convolutions. A convolution relates three tensors: its input, its weight and its output. Each of
// its three passes computes one of them from the other two, and is linear in both. So the gradients
// of any pass are the other two passes, and one backward rule serves for all of them.
//
// A transposed convolution is the pass that computes the input.

#include <array>

#include <lockstep/autograd/convolution.hpp>
#include <lockstep/autograd/ops/convolution_rules.hpp>
#include <lockstep/autograd/record.hpp>
#include <lockstep/core/kernels/channels_last.hpp>
#include <lockstep/core/kernels/convolve.hpp>
#include <lockstep/core/kernels/kernels.hpp>

namespace lockstep {

using namespace detail;

namespace {

/// The positions of a convolution's tensors among the inputs of its node.
enum ConvolutionRole : std::uint8_t { kConvInput, kConvWeight, kConvOutput, kConvBias };
using ConvolutionTensors = std::array<Tensor, 4>;

/// Views [N, C, L] as [N, C, 1, L]. A sequence is an image with one row.
Array as_images(const Array& array) {
  return array.dim() == 4 ? array : *array.view(insert_dim(array.shape(), 2, 1));
}

/// Returns the order of dimensions that moves the channels to the end.
Dims channels_to_end(const Shape& shape) {
  return shape.size() == 4 ? Dims{0, 2, 3, 1} : Dims{0, 2, 1};
}

Array empty_feature_maps(const Shape& shape, DType dtype, Device device) {
  if (shape.size() == 4) return empty_channels_last(shape, dtype, device);
  return empty_channels_last(insert_dim(shape, 2, 1), dtype, device).select(2, 0);
}

/// Converts an operand to `dtype`. cuDNN reads images and weights channels-last, so on a GPU the
/// copy gets that order at once. Otherwise every pass would make another.
Array convolution_operand(const Array& array, DType dtype) {
  if (array.dtype() == dtype || array.dim() != 4 || array.device().is_cpu())
    return kernels::to(array, dtype);
  Array converted = empty_channels_last(array.shape(), dtype, array.device());
  kernels::copy(array, converted);
  return converted;
}

/// Returns the bias's gradient from each image, as [N, C]. Summing each image by itself first lets
/// threads share the work, even if there are few channels.
Tensor sum_over_pixels(const Tensor& pixels) {
  const Shape rows{pixels.size(0), pixels.size(1) * (pixels.dim() == 4 ? pixels.size(2) : 1),
                   pixels.size(-1)};
  const Shape sums{rows[0], 1, rows[2]};
  return record_linear(
      "sum", pixels.reshape(rows), [sums](const Array& x) { return kernels::sum_to(x, sums); },
      [rows](const Array& x) { return x.expand(rows); });
}

Tensor convolution_pass(const Convolution& convolution, ConvolutionRole role,
                        const ConvolutionTensors& tensors, Array result);

/// The rule of a pass that computed the tensor in `role`. The result's gradient takes that tensor's
/// place, and each of the other two is then computed in turn.
void convolution_backward(BackwardStep& step, const Convolution& convolution, ConvolutionRole role,
                          DType weight_dtype) {
  Tensor grad = step.grad();
  if (role != kConvWeight) {
    // Everything below reads the gradient channels-last, so convert it only once.
    const Tensor pixels = grad.permute(channels_to_end(grad.shape())).contiguous();
    if (step.wants(kConvBias)) step.give(kConvBias, sum_over_pixels(pixels));
    grad = pixels.permute(grad.dim() == 4 ? Dims{0, 3, 1, 2} : Dims{0, 2, 1});
  }
  for (const ConvolutionRole wanted : {kConvWeight, kConvInput, kConvOutput}) {
    if (!step.wants(wanted)) continue;
    // Of the three tensors, this is the one that is neither `role` nor `wanted`.
    const std::size_t other = kConvInput + kConvWeight + kConvOutput - role - wanted;
    ConvolutionTensors tensors;
    tensors[role] = grad;
    tensors[other] = step.saved(other);

    const Shape& shape = step.input_shape(wanted);
    Array result;
    if (wanted == kConvWeight) {
      result = step.destination(wanted);
      if (!result.defined() || !result.is_contiguous() || result.dtype() != weight_dtype)
        result = Array::empty(shape, weight_dtype, grad.device());
    } else {
      result = empty_feature_maps(shape, convolution.dtype, grad.device());
    }
    step.give(wanted, convolution_pass(convolution, wanted, tensors, std::move(result)));
  }
}

/// Computes the tensor in `role` from the other `tensors`, and writes it to `result`.
Tensor convolution_pass(const Convolution& convolution, ConvolutionRole role,
                        const ConvolutionTensors& tensors, Array result) {
  std::array<Array, 4> arrays;
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    if (tensors[i].defined())
      arrays[i] = convolution_operand(array_of(convolution.op, tensors[i]), convolution.dtype);
  }
  const auto images = [&](ConvolutionRole of) {
    return as_images(of == role ? result : arrays[of]);
  };
  using Pass = ConvolutionJob::Pass;
  constexpr std::array kPasses{Pass::InputGradient, Pass::WeightGradient, Pass::Forward};
  kernels::convolve({.pass = kPasses[role],
                     .stride = convolution.stride,
                     .padding = convolution.padding,
                     .dilation = convolution.dilation,
                     .groups = convolution.groups,
                     .input = images(kConvInput),
                     .weight = images(kConvWeight),
                     .output = images(kConvOutput),
                     .bias = role == kConvOutput ? arrays[kConvBias] : Array{}});
  if (role == kConvInput && arrays[kConvBias].defined()) {
    kernels::update<functors::Add>(result.permute(channels_to_end(result.shape())),
                                   arrays[kConvBias]);
  }

  // Each operand is needed only for the gradient of the other one.
  const auto& [x, w, y, bias] = tensors;
  const DType weight_dtype = w.defined() ? w.dtype() : result.dtype();
  return record(convolution.op, std::move(result), {&x, &w, &y, &bias},
                {save_input(kConvInput, arrays[kConvInput], needs_grad(&w) || needs_grad(&y)),
                 save_input(kConvWeight, arrays[kConvWeight], needs_grad(&x) || needs_grad(&y)),
                 save_input(kConvOutput, arrays[kConvOutput], needs_grad(&x) || needs_grad(&w))},
                [convolution, role, weight_dtype](BackwardStep& step) {
                  convolution_backward(step, convolution, role, weight_dtype);
                });
}

Tensor apply_convolution(Convolution convolution, const Tensor& input, const Tensor& weight,
                         const Tensor& bias) {
  convolution.dtype = convolution_dtype(convolution.op, input, weight, bias);
  const Shape shape = convolved_shape(convolution, input, weight, bias);
  const bool is_batch = input.dim() == weight.dim();
  const Tensor batch = is_batch ? input : input.unsqueeze(0);
  Array out = empty_feature_maps(shape, convolution.dtype, input.device());
  Tensor result =
      convolution.transposed
          ? convolution_pass(convolution, kConvInput, {{{}, weight, batch, bias}}, std::move(out))
          : convolution_pass(convolution, kConvOutput, {{batch, weight, {}, bias}}, std::move(out));
  result = place_convolved(convolution, std::move(result), batch, weight);
  return is_batch ? result : result.squeeze(0);
}

}  // namespace

Tensor conv1d(const Tensor& input, const Tensor& weight, const Tensor& bias,
              const Conv1dOptions& options) {
  return apply_convolution({.op = "conv1d",
                            .spatial_dims = 1,
                            .stride = {1, options.stride},
                            .padding = {0, options.padding},
                            .dilation = {1, options.dilation},
                            .groups = options.groups},
                           input, weight, bias);
}

Tensor conv2d(const Tensor& input, const Tensor& weight, const Tensor& bias,
              const Conv2dOptions& options) {
  return apply_convolution({.op = "conv2d",
                            .stride = options.stride,
                            .padding = options.padding,
                            .dilation = options.dilation,
                            .groups = options.groups},
                           input, weight, bias);
}

Tensor conv_transpose2d(const Tensor& input, const Tensor& weight, const Tensor& bias,
                        const ConvTranspose2dOptions& options) {
  return apply_convolution({.op = "conv_transpose2d",
                            .transposed = true,
                            .stride = options.stride,
                            .padding = options.padding,
                            .dilation = options.dilation,
                            .output_padding = options.output_padding,
                            .groups = options.groups},
                           input, weight, bias);
}

}  // namespace lockstep
