// Prepares a convolution's arrays, and gives them to the device's library or else to im2col.

#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/kernels/channels_last.hpp>
#include <lockstep/core/kernels/convolve.hpp>
#include <lockstep/core/kernels/kernels.hpp>

namespace lockstep::detail::kernels {
namespace {

Array& written_by(ConvolutionJob& job) {
  if (job.pass == ConvolutionJob::Pass::Forward) return job.output;
  return job.pass == ConvolutionJob::Pass::InputGradient ? job.input : job.weight;
}

/// Returns an uninitialised array of `dtype` with the shape and the strides of a dense array.
Array empty_with_strides_of(const Array& like, DType dtype) {
  return Array::empty(like.shape(), dtype, like.device())
      .with_layout({like.shape(), like.strides()});
}

/// Whether the output has a pixel for every place of the kernel, as the libraries expect. A
/// transposed convolution has fewer if its output padding is as large as its stride.
bool uses_every_place(const ConvolutionJob& job) {
  return job.output.size(2) == kernel_places(job.input.size(2), job.weight.size(2),
                                             job.stride.height, job.padding.height,
                                             job.dilation.height) &&
         job.output.size(3) == kernel_places(job.input.size(3), job.weight.size(3),
                                             job.stride.width, job.padding.width,
                                             job.dilation.width);
}

/// Runs the job in `dtype`, and returns true. Returns false if there is no kernel for that dtype.
bool try_convolve_in(DType dtype, ConvolutionJob job) {
  const Array result = written_by(job);
  for (Array* array : {&job.input, &job.weight, &job.output, &job.bias}) {
    if (!array->defined() || array->dtype() == dtype) continue;
    const Array converted = empty_with_strides_of(*array, dtype);
    if (array != &written_by(job)) copy(*array, converted);
    *array = converted;
  }

  Backend& device = backend(result.device());
  const auto bytes = uses_every_place(job) ? device.convolution_workspace(job) : std::nullopt;
  if (bytes) {
    job.workspace = Array::empty({*bytes}, DType::UInt8, result.device());
    device.convolve(job);
  } else if (dtype != DType::BFloat16) {
    job.weight = contiguous(job.weight);
    convolve_by_im2col(job, result.device().is_cpu() ? kCpuColumnBytes : kGpuColumnBytes);
  } else {
    return false;
  }
  copy(written_by(job), result);  // This does nothing if they are the same array.
  return true;
}

}  // namespace

void convolve(ConvolutionJob job) {
  if (job.input.size(0) == 0) return fill(0, written_by(job));
  job.input = to_channels_last(job.input);
  job.output = to_channels_last(job.output);
  if (job.weight.device().is_cpu() || !is_channels_last(job.weight))
    job.weight = contiguous(job.weight);
  if (job.bias.defined()) job.bias = contiguous(job.bias);
  job.allow_tf32 = allow_tf32();

  // Without a kernel for bfloat16, the pass runs in float32 and its result is rounded.
  const DType dtype = (job.pass == ConvolutionJob::Pass::Forward ? job.input : job.output).dtype();
  if (!try_convolve_in(dtype, job)) try_convolve_in(DType::Float32, job);
}

}  // namespace lockstep::detail::kernels
