#include <algorithm>
#include <cmath>

#include <lockstep/autograd/graph.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/nn/convolution.hpp>
#include <lockstep/nn/init.hpp>

namespace lockstep::nn {

using namespace detail;

namespace {

/// Returns a new weight of shape [first, second / groups, kernel...].
template <class Options>
Tensor convolution_weight(const char* layer, std::int64_t first, std::int64_t second,
                          const Shape& kernel, const Options& options) {
  if (first < 1 || second < 1 || std::ranges::min(kernel) < 1) {
    fail("[{}] the numbers of channels are {} and {}, and the kernel is {}; all must be positive",
         layer, first, second, kernel);
  }
  if (options.groups < 1 || first % options.groups != 0 || second % options.groups != 0) {
    fail("[{}] groups is {}; it must be positive, and divide both numbers of channels, {} and {}",
         layer, options.groups, first, second);
  }
  if (!is_floating_point(options.dtype))
    fail("[{}] needs a floating-point dtype, not {}", layer, options.dtype);
  const Shape shape = insert_dim(insert_dim(kernel, 0, first), 1, second / options.groups);
  Tensor weight = wrap(Array::empty(shape, options.dtype, options.device));
  init::kaiming_uniform_(weight, std::sqrt(5.0));
  return weight;
}

Tensor convolution_bias(std::int64_t channels, const Tensor& weight) {
  const double bound = 1 / std::sqrt(product(remove_dim(weight.shape(), 0)));
  Tensor bias = wrap(Array::empty({channels}, weight.dtype(), weight.device()));
  // Requiring a gradient tells `uniform_` that this is a parameter. Otherwise, if its length equals
  // the batch's rows, it would be drawn as noise for the samples, which differs between ranks.
  init::uniform_(bias.requires_grad_(), -bound, bound);
  return bias;
}

}  // namespace

Conv1d::Conv1d(std::int64_t in_channels, std::int64_t out_channels, std::int64_t kernel_size,
               const Conv1dOptions& options)
    : weight(add_parameter("weight", convolution_weight("Conv1d", out_channels, in_channels,
                                                        {kernel_size}, options))),
      bias(options.bias ? add_parameter("bias", convolution_bias(out_channels, weight)) : Tensor()),
      options_{options.stride, options.padding, options.dilation, options.groups} {}

Tensor Conv1d::forward(const Tensor& input) { return conv1d(input, weight, bias, options_); }

Conv2d::Conv2d(std::int64_t in_channels, std::int64_t out_channels, Size2 kernel_size,
               const Conv2dOptions& options)
    : weight(add_parameter("weight",
                           convolution_weight("Conv2d", out_channels, in_channels,
                                              {kernel_size.height, kernel_size.width}, options))),
      bias(options.bias ? add_parameter("bias", convolution_bias(out_channels, weight)) : Tensor()),
      options_{options.stride, options.padding, options.dilation, options.groups} {}

Tensor Conv2d::forward(const Tensor& input) { return conv2d(input, weight, bias, options_); }

ConvTranspose2d::ConvTranspose2d(std::int64_t in_channels, std::int64_t out_channels,
                                 Size2 kernel_size, const ConvTranspose2dOptions& options)
    : weight(add_parameter("weight",
                           convolution_weight("ConvTranspose2d", in_channels, out_channels,
                                              {kernel_size.height, kernel_size.width}, options))),
      bias(options.bias ? add_parameter("bias", convolution_bias(out_channels, weight)) : Tensor()),
      options_{options.stride, options.padding, options.output_padding, options.groups,
               options.dilation} {}

Tensor ConvTranspose2d::forward(const Tensor& input) {
  return conv_transpose2d(input, weight, bias, options_);
}

}  // namespace lockstep::nn
