#include <algorithm>

#include <lockstep/autograd/autocast.hpp>
#include <lockstep/autograd/ops/convolution_rules.hpp>
#include <lockstep/autograd/placement.hpp>
#include <lockstep/core/kernels/convolve.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep::detail {
namespace {

/// Returns the result's height if `along` is the height, and else its width.
std::int64_t convolved_size(const Convolution& convolution, std::int64_t Size2::* along,
                            std::int64_t pixels, std::int64_t kernel) {
  const char* op = convolution.op;
  const auto option = [&](const char* name, const Size2& size, std::int64_t least) {
    if (size.*along < least || size.*along > INT32_MAX)
      fail("[{}] the {} is {}; it must be from {} to {}", op, name, size.*along, least, INT32_MAX);
    return size.*along;
  };
  const std::int64_t stride = option("stride", convolution.stride, 1);
  const std::int64_t padding = option("padding", convolution.padding, 0);
  const std::int64_t dilation = option("dilation", convolution.dilation, 1);
  const std::int64_t extra = option("output_padding", convolution.output_padding, 0);
  const std::int64_t span = dilation * (kernel - 1) + 1;
  const char* side = along == &Size2::height         ? "height"
                     : convolution.spatial_dims == 2 ? "width"
                                                     : "length";

  if (!convolution.transposed) {
    if (span > pixels + 2 * padding) {
      fail(
          "[{}] the kernel spans {}, but the input's {} is only {} with its padding; use a larger "
          "input or more padding",
          op, span, side, pixels + 2 * padding);
    }
    return kernels::kernel_places(pixels, kernel, stride, padding, dilation);
  }
  if (extra >= stride && extra >= dilation) {
    fail("[{}] the output_padding is {}; it must be less than the stride, {}, or the dilation, {}",
         op, extra, stride, dilation);
  }
  const std::int64_t size = (pixels - 1) * stride + span + extra - 2 * padding;
  if (size < 1)
    fail("[{}] the result's {} would be {}; use a larger input or less padding", op, side, size);
  return size;
}

/// Returns the number of the result's channels. `x` has a batch dimension.
std::int64_t convolved_channels(const Convolution& convolution, const Shape& x, const Shape& w) {
  const std::int64_t groups = convolution.groups;
  if (groups < 1 || w[0] % groups != 0) {
    fail("[{}] groups is {}; it must be positive, and divide the first size of the weight, {}",
         convolution.op, groups, w);
  }
  const std::int64_t expected = convolution.transposed ? w[0] : w[1] * groups;
  if (x[1] != expected) {
    fail(
        "[{}] the input has {} channels, as its shape is {}, but a weight of shape {} with groups "
        "= {} needs {}; the channels come right after the batch dimension",
        convolution.op, x[1], x, w, groups, expected);
  }
  return convolution.transposed ? w[1] * groups : w[0];
}

}  // namespace

DType convolution_dtype(const char* op, const Tensor& input, const Tensor& weight,
                        const Tensor& bias) {
  const auto read_as = [](const Array& operand) {
    const bool is_rounded = is_autocast_enabled() && operand.dtype() == DType::Float32;
    return is_rounded ? DType::BFloat16 : operand.dtype();
  };
  const Array& w = array_of(op, weight);
  const auto require_like_weight = [&](const char* name, const Array& operand) {
    kernels::require_same_device(op, operand, w);
    if (read_as(operand) != read_as(w) || !is_floating_point(w.dtype())) {
      fail(
          "[{}] the {} is {} and the weight {}; convert them to one floating-point dtype with to()",
          op, name, operand.dtype(), w.dtype());
    }
  };
  require_like_weight("input", array_of(op, input));
  if (bias.defined()) require_like_weight("bias", array_of(op, bias));
  return read_as(w);
}

Shape convolved_shape(const Convolution& convolution, const Tensor& input, const Tensor& weight,
                      const Tensor& bias) {
  const char* op = convolution.op;
  const bool is_image = convolution.spatial_dims == 2;
  const std::size_t dims = convolution.spatial_dims + 2;
  const Shape& w = weight.shape();
  if (w.size() != dims || weight.numel() == 0) {
    fail("[{}] the weight has shape {}; it must be [{} / groups, {}], with no size of 0", op, w,
         convolution.transposed ? "in, out" : "out, in", is_image ? "height, width" : "length");
  }
  const Shape& given = input.shape();
  const Shape x = given.size() == dims - 1 ? insert_dim(given, 0, 1) : given;
  if (x.size() != dims) {
    fail("[{}] the input has shape {}; it must be {}", op, given,
         is_image ? "[N, C, H, W] or [C, H, W]" : "[N, C, L] or [C, L]");
  }

  Shape shape{x[0], convolved_channels(convolution, x, w)};
  if (x[0] > 0 && input.numel() == 0)
    fail("[{}] the input has shape {}; only its batch dimension may be 0", op, given);
  if (bias.defined() && bias.shape() != Shape{shape[1]}) {
    fail("[{}] the bias has shape {}, but the result has {} channels, so it needs [{}]", op,
         bias.shape(), shape[1], shape[1]);
  }
  if (is_image) shape.push_back(convolved_size(convolution, &Size2::height, x[2], w[2]));
  shape.push_back(convolved_size(convolution, &Size2::width, x[dims - 1], w[dims - 1]));
  return shape;
}

// A convolution can be split as a linear layer can: by its batch, by the result's channels, or by
// the channels that it sums over. Any other split would need pixels or groups of other ranks.
Tensor place_convolved(const Convolution& convolution, Tensor result, const Tensor& input,
                       const Tensor& weight) {
  const Placement* x = placement_of(input);
  const Placement* w = placement_of(weight);
  if (x == nullptr && w == nullptr) return result;
  const auto is_split_by = [](const Placement* placement, std::size_t dim) {
    return has_split_dim(placement) && placement->dim == dim;
  };
  const std::size_t out_dim = convolution.transposed ? 1 : 0;
  const bool has_one_group = convolution.groups == 1;

  Placement placed = x != nullptr ? *x : *w;
  if (w == nullptr && is_split_by(x, 0)) return with_placement(std::move(result), x);
  if (x == nullptr && has_one_group && is_split_by(w, out_dim)) {
    placed.dim = 1;
    return with_placement(std::move(result), &placed);
  }
  if (placed.is_ambiguous) return with_placement(std::move(result), nullptr);
  if (placed.kind == Placement::Kind::Split) placed.op = convolution.op;
  if (has_one_group && (x == nullptr || is_split_by(x, 1)) &&
      (w == nullptr || is_split_by(w, 1 - out_dim))) {
    placed.kind = Placement::Kind::Partial;
  } else if (has_split_dim(x) || has_split_dim(w)) {
    placed.kind = Placement::Kind::Mixed;
  } else {
    placed.kind = std::max(placed.kind, Placement::Kind::Local);
  }
  return with_placement(std::move(result), &placed);
}

}  // namespace lockstep::detail
