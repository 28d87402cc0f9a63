// Convolution as a matrix product. Each output pixel is the dot product of a filter with a patch of
// the input. So if the patches are the columns of a matrix X and the filters are the rows of W, the
// output is Y = W X. The gradients are those of any product: dX = Wᵀ dY, and dW = dY Xᵀ.
//
// Each group of channels has a product of its own, so every matrix here is a batch of `groups`.

#include <algorithm>

#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/kernels/convolve.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/kernels/unfold.hpp>

namespace lockstep::detail::kernels {
namespace {

/// Runs the job in one piece. A weight's gradient is added to what is there if `accumulates`.
void convolve_whole(const ConvolutionJob& job, bool accumulates) {
  const Array &input = job.input, &output = job.output;
  const std::int64_t count = input.size(0);
  const Array columns = Array::empty({input.size(1), job.weight.size(2), job.weight.size(3), count,
                                      output.size(2), output.size(3)},
                                     input.dtype(), input.device());
  const auto unfold = [&](bool fold) {
    backend(input.device()).unfold({fold, job.stride, job.padding, job.dilation, input, columns});
  };

  const std::int64_t filters = output.size(1) / job.groups;
  const std::int64_t patches = count * output.size(2) * output.size(3);
  const std::int64_t patch_size = job.weight.numel() / job.weight.size(0);
  const Array x = columns.with_shape({job.groups, patch_size, patches});
  const Array w = job.weight.with_shape({job.groups, filters, patch_size});
  // The output is channels-last, so its memory holds the transpose of Y.
  const Array y =
      output.permute({0, 2, 3, 1}).with_shape({patches, job.groups, filters}).permute({1, 2, 0});

  switch (job.pass) {
    case ConvolutionJob::Pass::Forward:
      unfold(/*fold=*/false);
      copy(matmul(w, x), y);
      if (job.bias.defined())
        update<functors::Add>(y, job.bias.with_shape({job.groups, filters, 1}));
      break;
    case ConvolutionJob::Pass::InputGradient:
      matmul(w.transpose(1, 2), y, {}, x);
      unfold(/*fold=*/true);
      break;
    case ConvolutionJob::Pass::WeightGradient:
      unfold(/*fold=*/false);
      if (!accumulates) {
        matmul(y, x.transpose(1, 2), {}, w);
      } else {
        update<functors::Add>(w, matmul(y, x.transpose(1, 2)));
      }
      break;
  }
}

/// Runs a job of one image on `step` rows of its output at a time.
void convolve_in_bands(const ConvolutionJob& job, std::int64_t step, bool accumulates) {
  const bool writes_input = job.pass == ConvolutionJob::Pass::InputGradient;
  const std::int64_t height = job.input.size(2);
  const std::int64_t extent = job.dilation.height * (job.weight.size(2) - 1) + 1;
  if (writes_input) fill(0, job.input);
  for (std::int64_t first = 0; first < job.output.size(2); first += step) {
    const std::int64_t rows = std::min(step, job.output.size(2) - first);
    // The band's first patch starts at row `top` of the input, which may be in the padding.
    const std::int64_t top = first * job.stride.height - job.padding.height;
    const std::int64_t begin = std::clamp<std::int64_t>(top, 0, height - 1);
    const std::int64_t end =
        std::clamp(top + (rows - 1) * job.stride.height + extent, begin + 1, height);
    const Array seen = job.input.slice(2, begin, end - begin);
    ConvolutionJob band = job;
    band.padding.height = begin - top;
    band.output = job.output.slice(2, first, rows);
    // Neighbouring bands see some of the same rows, so their gradients are added up.
    band.input = writes_input ? Array::empty_like(seen) : seen;
    convolve_whole(band, accumulates || first > 0);
    if (writes_input) update<functors::Add>(seen, band.input);
  }
}

}  // namespace

// The columns repeat each pixel once for every entry of the kernel. For a whole batch they could be
// larger than everything else in memory, so only a few images are unfolded at a time, or only a
// part of a large one.
void convolve_by_im2col(const ConvolutionJob& job, std::int64_t max_bytes) {
  const std::int64_t patch_bytes = job.weight.bytes() / job.weight.size(0) * job.groups;
  const std::int64_t rows =
      std::max<std::int64_t>(max_bytes / (patch_bytes * job.output.size(3)), 1);
  const std::int64_t step = std::max<std::int64_t>(rows / job.output.size(2), 1);
  const std::int64_t batch = job.input.size(0);
  for (std::int64_t first = 0; first < batch; first += step) {
    ConvolutionJob part = job;
    part.input = job.input.slice(0, first, std::min(step, batch - first));
    part.output = job.output.slice(0, first, part.input.size(0));
    if (rows < job.output.size(2)) {
      convolve_in_bands(part, rows, first > 0);
    } else {
      convolve_whole(part, first > 0);
    }
  }
}

}  // namespace lockstep::detail::kernels
