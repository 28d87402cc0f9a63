// Draws positions by their weights, with the two methods that PyTorch uses on the CPU. Like all
// random numbers, they are drawn on the host, so every device gets the same ones.

#include <algorithm>
#include <cmath>
#include <numeric>

#include <lockstep/autograd/batch_noise.hpp>
#include <lockstep/autograd/grad_mode.hpp>
#include <lockstep/autograd/masked_rows.hpp>
#include <lockstep/autograd/ops/precision.hpp>
#include <lockstep/core/batch_record.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/kernels/sorting.hpp>

namespace lockstep {

using namespace detail;

namespace {

constexpr const char* kMultinomial = "multinomial";

/// Throws unless each row of the matrix has only valid weights, and `needed` of them above 0.
template <class T>
void require_weights(const Array& weights, std::int64_t needed) {
  const T* next = weights.data<T>();
  for (std::int64_t row = 0; row < weights.size(0); ++row) {
    std::int64_t positive = 0;
    for (std::int64_t i = 0; i < weights.size(1); ++i, ++next) {
      if (!(*next >= 0) || std::isinf(*next)) {
        fail("[{}] weight {} of row {} is {}; it must be finite and 0 or more, as softmax gives",
             kMultinomial, i, row, *next);
      }
      positive += *next > 0 ? 1 : 0;
    }
    if (positive < needed) {
      fail("[{}] row {} has {} weights above 0, but the draws need {}", kMultinomial, row, positive,
           needed);
    }
  }
}

/// Draws without replacement, by the exponential race. Each position waits for an exponential time
/// divided by its weight, and the first `count` to finish win. `uniform` has a number for each
/// weight, and is overwritten.
template <class T>
Array draw_by_race(const Array& weights, const Array& uniform, std::int64_t count) {
  const T* weight = weights.data<T>();
  auto* speed = uniform.data<double>();
  for (std::int64_t i = 0, n = weights.numel(); i < n; ++i)
    speed[i] = weight[i] > 0 ? weight[i] / -std::log1p(-speed[i]) : -1;
  return kernels::sorted_order(uniform, 1, count, /*descending=*/true);
}

/// Draws with replacement, by finding each uniform number among its row's cumulative probabilities.
template <class T>
Array draw_by_search(const Array& weights, const Array& uniform) {
  Array drawn = Array::empty(uniform.shape(), DType::Int64);
  if (drawn.numel() == 0) return drawn;
  const std::int64_t count = uniform.size(1);
  std::vector<T> cumulative(weights.size(1));
  for (std::int64_t row = 0; row < weights.size(0); ++row) {
    const T* first = weights.select(0, row).data<T>();
    std::partial_sum(first, first + weights.size(1), cumulative.begin());
    const T total = cumulative.back();
    if (std::isinf(total)) fail("[{}] the sum of row {} overflows; scale it", kMultinomial, row);
    for (T& sum : cumulative) sum /= total;
    const double* numbers = uniform.data<double>() + row * count;
    std::transform(numbers, numbers + count, drawn.data<std::int64_t>() + row * count,
                   [&](double number) {
                     return std::lower_bound(cumulative.begin(), cumulative.end(), number) -
                            cumulative.begin();
                   });
  }
  return drawn;
}

Array draw_uniform(Generator& generator, const Shape& shape, const Generator::Rows& rows = {}) {
  return generator.uniform(shape, DType::Float64, 0, 1, rows);
}

/// Returns how many rows of the matrix belong to each sample of the batch. That is more than one if
/// [samples, tokens, classes] has been flattened to [samples * tokens, classes].
std::int64_t rows_per_sample(const Tensor& weights) {
  if (rows_of(&weights) < BatchRows::All || impl_of(kMultinomial, weights).is_masked) return 1;
  const std::optional<IndexRange> part = current_batch().rows;
  // An empty micro-batch must move the generator as far as the ones before it did. Its own shape
  // does not say how far that is.
  thread_local std::int64_t latest = 1;
  if (part && part->length == 0 && part->first > 0) return latest;
  const std::vector<BatchRecord> batches = candidate_batches(!is_grad_enabled());
  const std::int64_t samples = part ? part->length : batches.size() == 1 ? batches[0].rows : 0;
  const std::int64_t rows = weights.size(0);
  latest = samples > 0 && rows > samples && rows % samples == 0 ? rows / samples : 1;
  return latest;
}

/// Draws from each row of a matrix. Each sample of a batch may have `per_sample` of its rows.
template <class T>
Array draw_from_rows(const Array& weights, std::int64_t per_sample, std::int64_t count,
                     bool replacement) {
  const bool races = !replacement || count == 1;
  const std::int64_t per_row = races ? weights.size(1) : count;
  const Shape shape{weights.size(0) / per_sample, per_sample * per_row};
  const auto draw = [&](Generator& generator, const Generator::Rows& rows) {
    return draw_uniform(generator, shape, rows);
  };
  const Array uniform =
      draw_noise(kMultinomial, shape, {}, draw).with_shape({weights.size(0), per_row});
  return races ? draw_by_race<T>(weights, uniform, count) : draw_by_search<T>(weights, uniform);
}

/// Draws from a matrix of one row. With replacement, there may be a draw for each sample of a
/// batch. Without, the draws depend on each other, and count as one.
template <class T>
Array draw_from_vector(const Array& weights, std::int64_t count, bool replacement) {
  const auto draw = [&](Generator& generator, const Generator::Rows& rows) {
    if (!replacement || (rows ? rows->whole : count) == 1)
      return draw_by_race<T>(weights, draw_uniform(generator, weights.shape()), count);
    return draw_by_search<T>(weights,
                             draw_uniform(generator, {count}, rows).with_shape({1, count}));
  };
  return draw_noise(kMultinomial, replacement ? Shape{count} : Shape{}, {}, draw)
      .with_shape({count});
}

}  // namespace

Tensor Tensor::multinomial(std::int64_t count, bool replacement) const {
  const Array given = array_of(kMultinomial, precise(kMultinomial, *this));
  if (dim() != 1 && dim() != 2)
    fail("[{}] the weights have shape {}; they must be a vector or a matrix", kMultinomial,
         shape());
  if (count < 0 || (!replacement && count > size(-1))) {
    fail("[{}] cannot draw {} of {} positions{}", kMultinomial, count, size(-1),
         replacement ? "" : " without replacement");
  }
  if (placement_of(*this) != nullptr) {
    fail("[{}] the weights are split over the ranks; gather them first", kMultinomial);
  }
  if (DimMarks marks = dim_marks_of(this); dim() == 2 && marks.chosen != 0) {
    // Each row gets its own random numbers.
    marks.noise = dim_set(0);
    marks.is_shared = marks.entries_per_sample != 1;
    require_noise_apart(kMultinomial, marks);
  }
  const Array weights = kernels::contiguous(kernels::to(given, given.dtype(), Device::cpu()))
                            .with_shape({dim() == 2 ? size(0) : 1, size(-1)});
  const Array drawn = with_float_type(weights.dtype(), [&]<class T>(T /*zero*/) {
    require_weights<T>(weights, replacement ? 1 : count);
    return dim() == 2 ? draw_from_rows<T>(weights, rows_per_sample(*this), count, replacement)
                      : draw_from_vector<T>(weights, count, replacement);
  });
  Tensor result = wrap(kernels::to(drawn, DType::Int64, device()));
  if (dim() == 2) {
    inherit_rows(result, this);
    set_dim_marks(result, dim_marks_of(this).without(1));
  }
  return result;
}

}  // namespace lockstep
