// Turns the formulas of core/kernels/resampling.hpp into a differentiable op.

#include <lockstep/autograd/interpolate.hpp>
#include <lockstep/autograd/ops/image_layout.hpp>
#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/kernels/resampling.hpp>

namespace lockstep {

using namespace detail;

namespace {

/// Maps one dimension of `size` pixels to `count` pixels, or to `factor` times as many.
ResampleAxis resampled_axis(const InterpolateOptions& options, std::int64_t size,
                            std::int64_t count, double factor) {
  const bool is_scaled = options.size == Size2(0);
  if (is_scaled) {
    const double scaled = static_cast<double>(size) * factor;
    if (!(scaled >= 1 && scaled < 0x1p62)) {
      fail("[interpolate] a scale_factor of {} turns {} pixels into {}; that is not a valid size",
           factor, size, scaled);
    }
    count = static_cast<std::int64_t>(scaled);
  }
  if (count < 1) fail("[interpolate] the size is {}; it must be at least 1", count);

  using Rule = ResampleAxis::Rule;
  if (options.align_corners) {
    const double step = count > 1 ? static_cast<double>(size - 1) / (count - 1) : 0;
    return {Rule::AlignedCorners, size, count, step};
  }
  // As in PyTorch, a factor is used as it was given, even if the size had to be rounded.
  const double step = is_scaled ? 1 / factor : static_cast<double>(size) / count;
  return {options.mode == InterpolateMode::Nearest ? Rule::Nearest : Rule::AlignedEdges, size,
          count, step};
}

}  // namespace

Tensor interpolate(const Tensor& input, const InterpolateOptions& options) {
  constexpr const char* kOp = "interpolate";
  // PyTorch reads three dimensions as [N, C, length], so they must not pass for one image here.
  if (array_of(kOp, input).dim() != 4) {
    fail("[{}] the input has shape {}; it must be [N, C, H, W], so use unsqueeze(0) on one image",
         kOp, input.shape());
  }
  const ImageLayout layout(kOp, input);
  if ((options.size == Size2(0)) == (options.scale_factor == Scale2(0)))
    fail("[{}] set exactly one of size and scale_factor, to more than 0", kOp);
  if (options.align_corners && options.mode == InterpolateMode::Nearest)
    fail("[{}] align_corners needs InterpolateMode::Bilinear", kOp);
  const ResampleAxis rows =
      resampled_axis(options, layout.height(), options.size.height, options.scale_factor.height);
  const ResampleAxis columns =
      resampled_axis(options, layout.width(), options.size.width, options.scale_factor.width);

  const auto run = [=](bool is_backward, const Array& images) {
    const auto kernel = [&](const Array& in, const Array& out) {
      backend(in.device()).resample({is_backward, rows, columns, in, out});
    };
    return is_backward ? layout.compute(images, rows.size, columns.size, kernel)
                       : layout.compute(images, rows.count, columns.count, kernel);
  };
  Tensor result = record_linear(
      kOp, input, [run](const Array& x) { return run(/*is_backward=*/false, x); },
      [run](const Array& g) { return run(/*is_backward=*/true, g); });
  return layout.place(std::move(result), input);
}

}  // namespace lockstep
