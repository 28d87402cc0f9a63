#include <cmath>

#include <lockstep/autograd/in_place.hpp>
#include <lockstep/autograd/shard_spec.hpp>
#include <lockstep/core/generator.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/nn/init.hpp>

namespace lockstep::nn::init {

using namespace detail;

namespace {

/// Returns the dtype to draw the values in: the tensor's own, or float32 for bfloat16.
DType drawn_dtype(const char* op, const Tensor& tensor) {
  const DType dtype = array_of(op, tensor).dtype();
  if (!is_floating_point(dtype)) fail("[{}] needs a floating-point dtype, not {}", op, dtype);
  return widened(dtype);
}

/// Returns the weight's fan-in if `dim` is 0, and its fan-out if `dim` is 1.
double fan(const char* op, const Tensor& weight, std::size_t dim) {
  const Shape shape = whole_shape(weight);
  if (shape.size() < 2) fail("[{}] shape {} has fewer than two dimensions", op, shape);
  return static_cast<double>(std::max<std::int64_t>(product(remove_dim(shape, dim)), 1));
}

double xavier_std(const char* op, const Tensor& weight, double gain) {
  return gain * std::sqrt(2 / (fan(op, weight, 0) + fan(op, weight, 1)));
}

double kaiming_std(const char* op, const Tensor& weight, double slope) {
  return std::sqrt(2 / (1 + slope * slope)) / std::sqrt(fan(op, weight, 0));
}

/// Copies `whole` into the tensor, or only this rank's part of it if the tensor is a shard. Every
/// rank draws the whole tensor, so the values do not depend on the number of ranks.
void overwrite(const char* op, const Tensor& tensor, const Array& whole) {
  kernels::copy(shard_spec_of(tensor) ? shard_spec_of(tensor)->local_shard(whole) : whole,
                writable(op, tensor));
}

void uniform_with_std(const Tensor& weight, double std) {
  uniform_(weight, -std::sqrt(3.0) * std, std::sqrt(3.0) * std);
}

}  // namespace

void constant_(const Tensor& tensor, Scalar value) {
  kernels::require_fits("constant_", value, tensor.dtype());
  kernels::fill(value, writable("constant_", tensor));
}

void uniform_(const Tensor& tensor, double low, double high) {
  const DType dtype = drawn_dtype("uniform_", tensor);
  if (!(low <= high) || !std::isfinite(high - low))
    fail("[uniform_] {} to {} is not a range", low, high);
  overwrite("uniform_", tensor, default_generator().uniform(whole_shape(tensor), dtype, low, high));
}

void normal_(const Tensor& tensor, double mean, double std) {
  const DType dtype = drawn_dtype("normal_", tensor);
  if (!(std >= 0) || !std::isfinite(mean + std))
    fail("[normal_] mean is {} and std is {}; both must be finite, and std 0 or more", mean, std);
  const Array values = default_generator().normal(whole_shape(tensor), dtype);
  kernels::update<functors::Mul>(values, Scalar(std));
  kernels::update<functors::Add>(values, Scalar(mean));
  overwrite("normal_", tensor, values);
}

void xavier_uniform_(const Tensor& weight, double gain) {
  uniform_with_std(weight, xavier_std("xavier_uniform_", weight, gain));
}

void xavier_normal_(const Tensor& weight, double gain) {
  normal_(weight, 0, xavier_std("xavier_normal_", weight, gain));
}

void kaiming_uniform_(const Tensor& weight, double negative_slope) {
  uniform_with_std(weight, kaiming_std("kaiming_uniform_", weight, negative_slope));
}

void kaiming_normal_(const Tensor& weight, double negative_slope) {
  normal_(weight, 0, kaiming_std("kaiming_normal_", weight, negative_slope));
}

}  // namespace lockstep::nn::init
