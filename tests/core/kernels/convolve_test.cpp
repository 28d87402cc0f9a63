// The two ways to run a convolution: the device's library, and im2col.

#include <lockstep/autograd/graph.hpp>
#include <lockstep/core/kernels/channels_last.hpp>
#include <lockstep/core/kernels/convolve.hpp>
#include <lockstep/core/kernels/kernels.hpp>

#include "support/support.hpp"

using namespace lockstep;
using namespace lockstep::detail;
using namespace test;

namespace {

using ConvolvePass = ConvolutionJob::Pass;

struct LayerShape {
  std::int64_t in, out, kernel, stride, padding, dilation, groups;
};

// These are first layers, 3 by 3 and 1 by 1 layers with both strides, and layers with groups.
const std::vector<LayerShape> kLayerShapes{
    {1, 8, 3, 1, 1, 1, 1}, {3, 8, 7, 2, 3, 1, 1}, {8, 9, 3, 1, 1, 1, 1}, {8, 8, 3, 2, 1, 1, 1},
    {9, 8, 1, 1, 0, 1, 1}, {8, 8, 1, 2, 0, 1, 1}, {8, 8, 3, 1, 1, 1, 8}, {4, 6, 2, 1, 3, 2, 2}};

/// Returns a job on 3 images. Its arrays hold small whole numbers, so every sum is exact.
ConvolutionJob whole_number_job(const LayerShape& layer, ConvolvePass pass, DType dtype) {
  manual_seed(0);
  const auto draw = [&](const Shape& shape) {
    return array_of("test", randint(-1, 2, shape).to(device(), dtype));
  };
  const auto places = [&](std::int64_t pixels) {
    return kernels::kernel_places(pixels, layer.kernel, layer.stride, layer.padding,
                                  layer.dilation);
  };
  return {.pass = pass,
          .stride = layer.stride,
          .padding = layer.padding,
          .dilation = layer.dilation,
          .groups = layer.groups,
          .input = to_channels_last(draw({3, layer.in, 4, 5})),
          .weight = draw({layer.out, layer.in / layer.groups, layer.kernel, layer.kernel}),
          .output = to_channels_last(draw({3, layer.out, places(4), places(5)})),
          .bias = pass == ConvolvePass::Forward ? draw({layer.out}) : Array{}};
}

StateDict arrays_of(const ConvolutionJob& job) {
  StateDict all;
  all.insert("input", wrap(job.input));
  all.insert("weight", wrap(job.weight));
  all.insert("output", wrap(job.output));
  return all;
}

}  // namespace

TEST_CASE("the convolution library agrees with im2col, however much that unfolds at a time") {
  for (std::size_t i = 0; i < kLayerShapes.size(); ++i) {
    for (const ConvolvePass pass :
         {ConvolvePass::Forward, ConvolvePass::InputGradient, ConvolvePass::WeightGradient}) {
      INFO("layer ", i, ", pass ", static_cast<int>(pass));
      const auto job = [&](DType dtype) { return whole_number_job(kLayerShapes[i], pass, dtype); };
      const ConvolutionJob expected = job(DType::Float64);
      kernels::convolve_by_im2col(expected);

      // These are single rows of the output, bands of three, and two images at a time.
      for (const std::int64_t rows :
           {std::int64_t{0}, std::int64_t{3}, 2 * expected.output.size(2)}) {
        const ConvolutionJob in_parts = job(DType::Float32);
        const std::int64_t row_bytes = in_parts.weight.bytes() * in_parts.groups *
                                       in_parts.output.size(3) / in_parts.weight.size(0);
        kernels::convolve_by_im2col(in_parts, rows * row_bytes);
        CHECK(gap(arrays_of(in_parts), arrays_of(expected)) == 0);
      }

      for (const DType dtype : {DType::Float32, DType::BFloat16}) {
        const ConvolutionJob chosen = job(dtype);
        kernels::convolve(chosen);
        CHECK(gap(arrays_of(chosen), arrays_of(expected)) == 0);
      }
    }
  }
}
