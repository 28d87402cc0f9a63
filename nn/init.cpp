#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include <lockstep/autograd/batch_noise.hpp>
#include <lockstep/autograd/in_place.hpp>
#include <lockstep/autograd/masked_rows.hpp>
#include <lockstep/autograd/shard_spec.hpp>
#include <lockstep/core/generator.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/nn/init.hpp>

namespace lockstep::nn {
namespace {

thread_local bool is_init_skipped = false;

}  // namespace

SkipInit::SkipInit() : was_active_(std::exchange(is_init_skipped, true)) {}
SkipInit::~SkipInit() { is_init_skipped = was_active_; }
bool SkipInit::is_active() { return is_init_skipped; }

}  // namespace lockstep::nn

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

/// Fills an array of the given shape with random numbers, in row-major order.
using DrawValues = std::function<Array(Generator&, const Shape&)>;

/// Draws values of that shape with their dimensions in the order that they have in the memory of
/// `target`, as PyTorch does.
Array draw_in_memory_order(Generator& generator, const Shape& shape, const Array& target,
                           const DrawValues& draw) {
  std::vector<std::int64_t> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  // A dimension of size 1 has the stride of the next one outside it.
  std::ranges::stable_sort(order, std::greater(), [&](std::int64_t d) {
    return std::pair(target.strides()[d], target.size(d));
  });
  Shape in_memory = shape;
  Dims inverse = order;
  for (std::size_t d = 0; d < shape.size(); ++d) {
    in_memory[d] = shape[order[d]];
    inverse[order[d]] = static_cast<std::int64_t>(d);
  }
  return draw(generator, in_memory).permute(inverse);
}

/// Overwrites the tensor with random values. Every rank draws the whole tensor, or the whole batch,
/// and keeps its own part. So the values do not depend on the number of ranks.
void overwrite(const char* op, const Tensor& tensor, bool is_weight, const DrawValues& draw) {
  const Array target = writable(op, tensor);
  if (!tensor.requires_grad()) impl_of(op, tensor).may_lack_values = SkipInit::is_active();
  if (SkipInit::is_active()) return kernels::fill(NAN, target);
  const Shape shape = whole_shape(tensor);
  const auto& shard = shard_spec_of(tensor);
  const auto draw_rows = [&](Generator& generator, const Generator::Rows& rows) {
    if (shard) return shard->local_shard(draw(generator, shape));
    if (!rows) return draw_in_memory_order(generator, shape, target, draw);
    const Shape global = insert_dim(remove_dim(shape, 0), 0, rows->whole);
    return draw_in_memory_order(generator, global, target, draw)
        .slice(0, std::min(rows->first, rows->whole), shape[0], rows->stride);
  };
  std::optional<bool> per_sample;
  if (is_weight || shard || tensor.requires_grad()) per_sample = false;
  kernels::copy(draw_noise(op, shape, per_sample, draw_rows), target);
  const DimMarks before = dim_marks_of(&tensor);
  note_noise(tensor, per_sample);
  require_noise_apart(op, before | dim_marks_of(&tensor));
}

void fill_uniform(const Tensor& tensor, double low, double high, bool is_weight) {
  const DType dtype = drawn_dtype("uniform_", tensor);
  if (!(low <= high) || !std::isfinite(high - low))
    fail("[uniform_] {} to {} is not a range", low, high);
  overwrite("uniform_", tensor, is_weight, [&](Generator& generator, const Shape& shape) {
    return generator.uniform(shape, dtype, low, high);
  });
}

void fill_normal(const Tensor& tensor, double mean, double std, bool is_weight) {
  const DType dtype = drawn_dtype("normal_", tensor);
  if (!(std >= 0) || !std::isfinite(mean + std))
    fail("[normal_] mean is {} and std is {}; both must be finite, and std 0 or more", mean, std);
  const bool is_serial = !shard_spec_of(tensor) && !array_of("normal_", tensor).is_contiguous();
  overwrite("normal_", tensor, is_weight, [&](Generator& generator, const Shape& shape) {
    Array values =
        is_serial ? generator.serial_normal(shape, dtype) : generator.normal(shape, dtype);
    kernels::update<functors::Mul>(values, Scalar(std));
    kernels::update<functors::Add>(values, Scalar(mean));
    return values;
  });
}

void uniform_with_std(const Tensor& weight, double std) {
  fill_uniform(weight, -std::sqrt(3.0) * std, std::sqrt(3.0) * std, true);
}

}  // namespace

void constant_(const Tensor& tensor, Scalar value) {
  kernels::require_fits("constant_", value, tensor.dtype());
  kernels::fill(value, writable("constant_", tensor));
}

void uniform_(const Tensor& tensor, double low, double high) {
  fill_uniform(tensor, low, high, false);
}

void normal_(const Tensor& tensor, double mean, double std) {
  fill_normal(tensor, mean, std, false);
}

void xavier_uniform_(const Tensor& weight, double gain) {
  uniform_with_std(weight, xavier_std("xavier_uniform_", weight, gain));
}

void xavier_normal_(const Tensor& weight, double gain) {
  fill_normal(weight, 0, xavier_std("xavier_normal_", weight, gain), true);
}

void kaiming_uniform_(const Tensor& weight, double negative_slope) {
  uniform_with_std(weight, kaiming_std("kaiming_uniform_", weight, negative_slope));
}

void kaiming_normal_(const Tensor& weight, double negative_slope) {
  fill_normal(weight, 0, kaiming_std("kaiming_normal_", weight, negative_slope), true);
}

}  // namespace lockstep::nn::init
