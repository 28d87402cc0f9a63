#include <cmath>

#include <lockstep/autograd/batch_noise.hpp>
#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/graph.hpp>
#include <lockstep/autograd/masked_rows.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/core/generator.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep {

using namespace detail;

namespace {

/// Makes a tensor of `values`, with the dtype, device and gradient setting of `options`.
Tensor make_leaf(const Array& values, DType default_dtype, const TensorOptions& options) {
  return wrap(kernels::to(values, options.dtype.value_or(default_dtype), options.device))
      .requires_grad_(options.requires_grad);
}

Tensor filled(const char* op, const Shape& shape, Scalar value, const TensorOptions& options) {
  require_valid(op, shape);
  const DType dtype =
      options.dtype.value_or(is_floating_point(value.dtype()) ? DType::Float32 : value.dtype());
  kernels::require_fits(op, value, dtype);
  return make_leaf(kernels::full(shape, value, dtype, options.device), dtype, options);
}

/// Notes that `result` has the shape of `like`, which a mask may have set, and returns it.
Tensor sized_by(const Tensor& like, Tensor result) {
  DimMarks marks = dim_marks_of(&like);
  marks.noise = 0;
  set_dim_marks(result, marks);
  return result;
}

/// Draws a random tensor, and marks it as noise.
Tensor random_leaf(const char* op, const Shape& shape, DType dtype, const TensorOptions& options,
                   const DrawNoise& draw) {
  Tensor noise = make_leaf(draw_noise(op, shape, options.per_sample, draw), dtype, options);
  note_noise(noise, options.per_sample);
  return noise;
}

DType random_dtype(const char* op, const Shape& shape, const TensorOptions& options) {
  require_valid(op, shape);
  const DType dtype = options.dtype.value_or(DType::Float32);
  if (dtype < DType::Float32)
    fail("[{}] needs a floating-point dtype, float32 or float64, not {}", op, dtype);
  return dtype;
}

}  // namespace

Tensor detail::copy_from_host(const void* values, std::int64_t count, DType dtype,
                              const Shape& shape) {
  return wrap(kernels::from_host(values, resolve_shape("tensor", shape, {count}), dtype));
}

Tensor empty(const Shape& shape, const TensorOptions& options) {
  const DType dtype = options.dtype.value_or(DType::Float32);
  return make_leaf(Array::empty(shape, dtype, options.device), dtype, options);
}

Tensor zeros(const Shape& shape, const TensorOptions& options) {
  return filled("zeros", shape, 0.0, options);
}

Tensor ones(const Shape& shape, const TensorOptions& options) {
  return filled("ones", shape, 1.0, options);
}

Tensor full(const Shape& shape, Scalar value, const TensorOptions& options) {
  return filled("full", shape, value, options);
}

Tensor empty_like(const Tensor& like) {
  return sized_by(like, empty(like.shape(), {like.dtype(), like.device()}));
}
Tensor zeros_like(const Tensor& like) {
  return sized_by(like, zeros(like.shape(), {like.dtype(), like.device()}));
}
Tensor ones_like(const Tensor& like) {
  return sized_by(like, ones(like.shape(), {like.dtype(), like.device()}));
}

Tensor full_like(const Tensor& like, Scalar value) {
  return sized_by(like, full(like.shape(), value, {like.dtype(), like.device()}));
}

Tensor eye(std::int64_t size, const TensorOptions& options) {
  require_valid("eye", {size, size});
  const Array flat =
      kernels::full({size * size}, 0, options.dtype.value_or(DType::Float32), options.device);
  kernels::fill(1, flat.slice(0, 0, size, size + 1));
  return make_leaf(flat.with_shape({size, size}), DType::Float32, options);
}

Tensor arange(Scalar start, Scalar end, Scalar step, const TensorOptions& options) {
  const bool integral = !is_floating_point(start.dtype()) && !is_floating_point(end.dtype()) &&
                        !is_floating_point(step.dtype());
  // Integer bounds are subtracted as long double, which holds every int64 exactly.
  const double steps =
      integral ? static_cast<double>(std::ceil(
                     (static_cast<long double>(end.whole()) - start.whole()) / step.whole()))
               : std::ceil((end.real() - start.real()) / step.real());
  if (!(steps >= 0 && steps < 0x1p56)) {
    fail("[arange] steps of {} do not lead from {} to {}", step.real(), start.real(), end.real());
  }
  const auto count = static_cast<std::int64_t>(steps);
  if (count > 0 && !(integral && options.dtype.value_or(DType::Int64) == DType::Int64)) {
    for (const double value : {start.real(), start.real() + (steps - 1) * step.real()})
      kernels::require_fits("arange", value, options.dtype.value_or(DType::Float32));
  }
  const Array values =
      kernels::to(kernels::iota(count, options.device), integral ? DType::Int64 : DType::Float64);
  if (step.real() != 1) kernels::update<functors::Mul>(values, step);
  if (start.real() != 0) kernels::update<functors::Add>(values, start);
  return make_leaf(values, integral ? DType::Int64 : DType::Float32, options);
}

Tensor arange(Scalar end, const TensorOptions& options) { return arange(0, end, 1, options); }

void manual_seed(std::uint64_t seed) {
  note_new_generator();
  seed_default_generator(seed);
}

Tensor get_rng_state() {
  default_generator().seed_if_new_thread();
  return tensor(default_generator().state());
}

void set_rng_state(const Tensor& state) {
  const Generator restored =
      Generator::from_state(wrap(array_of("set_rng_state", state)).to_vector<std::int64_t>());
  note_new_generator(&restored);
  default_generator() = restored;
}

Tensor randint(std::int64_t low, std::int64_t high, const Shape& shape,
               const TensorOptions& options) {
  require_valid("randint", shape);
  if (low >= high) fail("[randint] there is no whole number from {} up to {}", low, high);
  for (const std::int64_t value : {low, high - 1})
    kernels::require_fits("randint", value, options.dtype.value_or(DType::Int64));
  const auto draw = [&](Generator& generator, const Generator::Rows& rows) {
    return generator.integers(shape, low, high, rows);
  };
  return random_leaf("randint", shape, DType::Int64, options, draw);
}

Tensor rand(const Shape& shape, const TensorOptions& options) {
  const DType dtype = random_dtype("rand", shape, options);
  const auto draw = [&](Generator& generator, const Generator::Rows& rows) {
    return generator.uniform(shape, dtype, 0, 1, rows);
  };
  return random_leaf("rand", shape, dtype, options, draw);
}

Tensor randn(const Shape& shape, const TensorOptions& options) {
  const DType dtype = random_dtype("randn", shape, options);
  const auto draw = [&](Generator& generator, const Generator::Rows& rows) {
    return generator.normal(shape, dtype, rows);
  };
  return random_leaf("randn", shape, dtype, options, draw);
}

Tensor randperm(std::int64_t count, const TensorOptions& options) {
  require_valid("randperm", {count});
  if (count > 0) kernels::require_fits("randperm", count - 1, options.dtype.value_or(DType::Int64));
  const auto draw = [&](Generator& generator, const Generator::Rows& /*rows*/) {
    return kernels::from_host(generator.permutation(count).data(), {count}, DType::Int64);
  };
  // A permutation cannot be divided into rows, so it counts as a single draw.
  return make_leaf(draw_noise("randperm", {}, options.per_sample, draw), DType::Int64, options);
}

}  // namespace lockstep
