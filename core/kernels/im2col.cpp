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

/// Runs the job on the `count` images that begin at `first`.
void convolve_images(const ConvolutionJob& job, std::int64_t first, std::int64_t count) {
  const Array input = job.input.slice(0, first, count);
  const Array output = job.output.slice(0, first, count);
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
      if (first == 0) {
        matmul(y, x.transpose(1, 2), {}, w);
      } else {
        update<functors::Add>(w, matmul(y, x.transpose(1, 2)));
      }
      break;
  }
}

}  // namespace

// The columns repeat each pixel once for every entry of the kernel. For a whole batch they could be
// larger than everything else in memory, so only a few images are unfolded at a time.
void convolve_by_im2col(const ConvolutionJob& job, std::int64_t max_bytes) {
  const std::int64_t patch_bytes = job.weight.bytes() / job.weight.size(0) * job.groups;
  const std::int64_t image_bytes = patch_bytes * job.output.size(2) * job.output.size(3);
  const std::int64_t step = std::max<std::int64_t>(max_bytes / image_bytes, 1);
  const std::int64_t batch = job.input.size(0);
  for (std::int64_t first = 0; first < batch; first += step)
    convolve_images(job, first, std::min(step, batch - first));
}

}  // namespace lockstep::detail::kernels
