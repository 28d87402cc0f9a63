// Turns the formulas of core/kernels/pooling.hpp into differentiable ops.

#include <limits>

#include <lockstep/autograd/ops/image_layout.hpp>
#include <lockstep/autograd/pooling.hpp>
#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/kernels/pooling.hpp>

namespace lockstep {

using namespace detail;

namespace {

/// The kernels number the positions of a window with 32 bits.
constexpr std::int64_t kLargestWindow = std::numeric_limits<std::int32_t>::max();

/// The windows of one call, and the layout of its images.
struct Pooling {
  /// Runs one pass on images, or on their gradient.
  Array run(PoolJob::Pass pass, const Array& images, const Array& argmax = {}) const {
    const auto kernel = [&](const Array& in, const Array& out) {
      backend(in.device()).pool({pass, rows, columns, in, out, argmax});
    };
    const bool is_forward =
        pass != PoolJob::Pass::MaxBackward && pass != PoolJob::Pass::AverageBackward;
    return is_forward ? layout.compute(images, rows.count, columns.count, kernel)
                      : layout.compute(images, rows.size, columns.size, kernel);
  }

  ImageLayout layout;
  PoolAxis rows, columns;
};

/// Checks the arguments for the images' `dimension`, which has `size` pixels, and counts the
/// windows along it.
PoolAxis sliding_windows(const char* op, const char* dimension, std::int64_t size,
                         std::int64_t kernel, std::int64_t stride, std::int64_t padding,
                         std::int64_t dilation, bool ceil_mode) {
  if (stride == 0) stride = kernel;
  for (const auto& [name, value] :
       {std::pair{"kernel size", kernel}, {"stride", stride}, {"dilation", dilation}}) {
    if (value < 1 || value > kLargestWindow)
      fail("[{}] the {} is {}; it must be from 1 to {}", op, name, value, kLargestWindow);
  }
  if (padding < 0 || padding > kernel / 2) {
    fail("[{}] the padding is {}; it must be from 0 to half the kernel size, which is {}", op,
         padding, kernel);
  }
  const std::int64_t extent = dilation * (kernel - 1) + 1;
  const std::int64_t room = size + 2 * padding - extent + (ceil_mode ? stride - 1 : 0);
  if (room < 0) {
    fail(
        "[{}] a window spans {} pixels, but the input's {} is only {}, with a padding of {}; use "
        "larger images or a smaller kernel",
        op, extent, dimension, size, padding);
  }
  std::int64_t count = room / stride + 1;
  // Rounding up must not add a window that starts past the image.
  if (ceil_mode && (count - 1) * stride - padding >= size) --count;
  return {size, count, extent, stride, padding, dilation};
}

Pooling sliding_pooling(const char* op, const Tensor& input, Size2 kernel,
                        const MaxPool2dOptions& options) {
  const ImageLayout layout(op, input);
  const auto& [stride, padding, dilation, ceil_mode] = options;
  return {layout,
          sliding_windows(op, "height", layout.height(), kernel.height, stride.height,
                          padding.height, dilation.height, ceil_mode),
          sliding_windows(op, "width", layout.width(), kernel.width, stride.width, padding.width,
                          dilation.width, ceil_mode)};
}

Pooling adaptive_pooling(const char* op, const Tensor& input, Size2 output_size) {
  const ImageLayout layout(op, input);
  const auto windows = [op](std::int64_t size, std::int64_t count) -> PoolAxis {
    if (count < 1) fail("[{}] the output size is {}; it must be at least 1", op, count);
    // Rounding outwards adds less than one pixel at each end.
    const std::int64_t extent = size / count + (size % count == 0 ? 0 : 2);
    return {.size = size, .count = count, .extent = extent, .is_adaptive = true};
  };
  return {layout, windows(layout.height(), output_size.height),
          windows(layout.width(), output_size.width)};
}

/// Once the maxima's positions are known, max pooling is linear: it selects those elements, and its
/// backward puts them back. Each of the two passes is the other's backward.
void max_pool_backward(BackwardStep& step, const char* op, const Pooling& pooling,
                       PoolJob::Pass pass) {
  using enum PoolJob::Pass;
  const Array argmax = array_of(op, step.saved(0));
  step.give(0, record(op, pooling.run(pass, array_of(op, step.grad()), argmax), {&step.grad()},
                      {argmax}, [=](BackwardStep& next) {
                        max_pool_backward(next, op, pooling,
                                          pass == MaxBackward ? MaxSelect : MaxBackward);
                      }));
}

/// Backward needs neither the input nor the result, but only where in its window each maximum was.
/// That takes one byte, unless the window has more than 256 positions.
Tensor max_over_windows(const char* op, const Tensor& input, const Pooling& pooling) {
  const auto& [layout, rows, columns] = pooling;
  if (rows.extent > kLargestWindow / columns.extent) {
    fail("[{}] a window spans {} by {} pixels; the limit is {} in all", op, rows.extent,
         columns.extent, kLargestWindow);
  }
  Array argmax;
  if (needs_grad(&input)) {
    const DType dtype = rows.extent * columns.extent <= 256 ? DType::UInt8 : DType::Int64;
    argmax = Array::empty(layout.pixel_shape(rows.count, columns.count), dtype, input.device());
  }
  const auto backward = [op, pooling](BackwardStep& step) {
    max_pool_backward(step, op, pooling, PoolJob::Pass::MaxBackward);
  };
  const Array result = pooling.run(PoolJob::Pass::Max, array_of(op, input), argmax);
  return layout.place(record(op, result, {&input}, {argmax}, backward), input);
}

Tensor average_over_windows(const char* op, const Tensor& input, const Pooling& pooling) {
  Tensor result = record_linear(
      op, input, [pooling](const Array& x) { return pooling.run(PoolJob::Pass::Average, x); },
      [pooling](const Array& g) { return pooling.run(PoolJob::Pass::AverageBackward, g); });
  return pooling.layout.place(std::move(result), input);
}

/// Global average pooling, which ends many networks. A sum is faster than one window that large.
Tensor average_of_each_channel(const char* op, const Tensor& input, const ImageLayout& layout) {
  const Array& images = array_of(op, input);
  const auto share_of = [pixels = layout.height() * layout.width(),
                         dtype = images.dtype()](const Array& totals) {
    const Array shares = Array::empty_like(totals);
    kernels::map({functors::Div{}}, totals.dtype(), {totals, Scalar(pixels)}, shares);
    return kernels::to(shares, dtype);
  };
  const auto average = [share_of](const Array& x) {
    Shape shape = x.shape();
    shape[x.dim() - 2] = shape[x.dim() - 1] = 1;
    return share_of(kernels::sum_to(x, shape));
  };
  const auto spread = [share_of, shape = images.shape(),
                       is_channels_last = has_adjacent_channels(images)](const Array& g) {
    Array out = is_channels_last ? empty_channels_last(shape, g.dtype(), g.device())
                                 : Array::empty(shape, g.dtype(), g.device());
    kernels::copy(share_of(g), out);
    return out;
  };
  return layout.place(record_linear(op, input, average, spread), input);
}

}  // namespace

Tensor max_pool2d(const Tensor& input, Size2 kernel_size, const MaxPool2dOptions& options) {
  constexpr const char* kOp = "max_pool2d";
  return max_over_windows(kOp, input, sliding_pooling(kOp, input, kernel_size, options));
}

Tensor avg_pool2d(const Tensor& input, Size2 kernel_size, const AvgPool2dOptions& options) {
  constexpr const char* kOp = "avg_pool2d";
  Pooling pooling = sliding_pooling(
      kOp, input, kernel_size,
      {.stride = options.stride, .padding = options.padding, .ceil_mode = options.ceil_mode});
  pooling.rows.counts_padding = pooling.columns.counts_padding = options.count_include_pad;
  return average_over_windows(kOp, input, pooling);
}

Tensor adaptive_max_pool2d(const Tensor& input, Size2 output_size) {
  constexpr const char* kOp = "adaptive_max_pool2d";
  return max_over_windows(kOp, input, adaptive_pooling(kOp, input, output_size));
}

Tensor adaptive_avg_pool2d(const Tensor& input, Size2 output_size) {
  constexpr const char* kOp = "adaptive_avg_pool2d";
  const Pooling pooling = adaptive_pooling(kOp, input, output_size);
  if (output_size.height == 1 && output_size.width == 1)
    return average_of_each_channel(kOp, input, pooling.layout);
  return average_over_windows(kOp, input, pooling);
}

}  // namespace lockstep
