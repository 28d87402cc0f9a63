#include <cmath>

#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/graph.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/core/generator.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/nn/init.hpp>
#include <lockstep/nn/linear.hpp>

namespace lockstep::nn {

using namespace detail;

namespace {

Tensor initial_values(const Shape& shape, std::int64_t in_features, const LinearOptions& options) {
  require_valid("Linear", shape);
  if (!is_floating_point(options.dtype)) {
    fail("[Linear] needs a floating-point dtype, not {}", options.dtype);
  }
  if (SkipInit::is_active()) return full(shape, NAN, {options.dtype, options.device});
  const double bound = in_features > 0 ? 1 / std::sqrt(in_features) : 0;
  return wrap(default_generator().uniform(shape, widened(options.dtype), -bound, bound))
      .to(options.device, options.dtype);
}

}  // namespace

Linear::Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options)
    : weight(add_parameter("weight",
                           initial_values({out_features, in_features}, in_features, options))),
      bias(options.bias
               ? add_parameter("bias", initial_values({out_features}, in_features, options))
               : Tensor()) {}

Linear::Linear(const Tensor& shared_weight, const Tensor& shared_bias)
    : weight(add_parameter("weight", shared_weight)),
      bias(shared_bias.defined() ? add_parameter("bias", shared_bias) : Tensor()) {}

Tensor Linear::forward(const Tensor& input) { return linear(input, weight, bias); }

}  // namespace lockstep::nn
