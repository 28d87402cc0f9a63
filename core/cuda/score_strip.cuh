#pragma once

// What the kernels of fused attention share: their arguments, and the steps that turn a strip of
// scores into weights.

#include <lockstep/core/cuda/strips.cuh>
#include <lockstep/core/kernels/attention_rows.hpp>

namespace lockstep::detail::cuda {

/// An array of shape [batch, heads, rows, columns]. `data` is null if it is undefined.
template <class T>
struct Heads {
  explicit Heads(const Array& array) {
    if (!array.defined()) return;
    first = {array.data<T>(), array.strides()[2], static_cast<int>(array.size(2)),
             static_cast<int>(array.size(3))};
    count = array.size(1);
    sample_step = array.strides()[0];
    head_step = array.strides()[1];
  }

  /// `head` counts the heads of all samples.
  __device__ Matrix<T> operator[](std::int64_t head) const {
    return {first.data + head / count * sample_step + head % count * head_step, first.pitch,
            first.rows, first.columns};
  }

  Matrix<T> first = {};
  std::int64_t count = 1, sample_step = 0, head_step = 0;
};

/// What backward's first kernel tells the second about one query.
struct alignas(16) QuerySummary {
  float shift, factor;  ///< A score's weight is 2^(score - shift) factor.
  float dot;            ///< The sum of the weights times their gradients.
};

struct FusedArguments {
  explicit FusedArguments(const FusedAttentionJob& job)
      : query(job.inputs.query),
        key(job.inputs.key),
        value(job.inputs.value),
        output_grad(job.output_grad),
        output(job.output),
        query_grad(job.grads.query),
        key_grad(job.grads.key),
        value_grad(job.grads.value),
        settings(job.inputs.settings),
        heads(job.inputs.query.size(0) * job.inputs.query.size(1)),
        group_size(job.inputs.group_size()),
        queries(static_cast<int>(job.inputs.queries())),
        keys(static_cast<int>(job.inputs.keys())),
        scale(static_cast<float>(settings.scale)),
        scale_in_base_2(static_cast<float>(settings.scale * 1.4426950408889634)) {}

  /// The number of keys that the queries before number `end` can see.
  __device__ int keys_seen_before(int end) const {
    return settings.is_causal && end < keys ? end : keys;
  }

  Heads<BFloat16> query, key, value, output_grad, output, query_grad, key_grad, value_grad;
  AttentionSettings settings;
  std::int64_t heads, group_size;
  int queries, keys;  ///< 64 bits would take too many registers.
  float scale;
  float scale_in_base_2;  ///< Scores are scaled by log2(e) too, since a GPU computes powers of 2.
  QuerySummary* summaries = nullptr;
};

/// A strip of one head's scores. Its rows are queries, or else keys if it is `transposed`.
template <bool transposed, bool has_dropout>
class ScoreStrip {
 public:
  __device__ ScoreStrip(const FusedArguments& all, std::int64_t head, int first_query,
                        int first_key)
      : all_(all), first_query_(first_query), first_key_(first_key) {
    if (!has_dropout) return;
    const DropoutMask mask = all.settings.dropout.get();
    dropout_scale_ = static_cast<float>(mask.scale);
    // Finding a query's place in the mask takes divisions, so the lanes share that work.
    const auto start_of = [&](int query) {
      return dropout_start(all.settings, mask, head * all.queries + first_query + query, all.keys);
    };
    const std::int64_t low_start = start_of(own_lane());
    const std::int64_t high_start = transposed ? start_of(kWarpLanes + own_lane()) : 0;
#pragma unroll 1
    for (StripPlace at{0}; at.number < StripPlace::kCount; ++at.number) {
      const int query = query_of(at);
      const std::int64_t start =
          shuffle(query < kWarpLanes ? low_start : high_start, query % kWarpLanes);
      if (mask.apply(1.0F, start + first_key + key_of(at)) == 0) dropped_ |= 1U << at.number;
    }
  }

  /// Returns the scaled scores. A key that a query may not see gets -infinity.
  __device__ Strip scores(const NarrowStrip& rows, const Tile& columns) const {
    Strip result = times_transposed(rows, columns);
    for_each_place([&](StripPlace at) { result[at] *= all_.scale_in_base_2; });
    // Most strips lie away from the matrix's edges and its diagonal, and need no mask.
    const int key_end = first_key_ + (transposed ? kStripRows : kTileSide);
    if (first_query_ + (transposed ? kTileSide : kStripRows) <= all_.queries &&
        key_end <= all_.keys_seen_before(first_query_ + 1))
      return result;

    // Queries and keys count from the lane's first here, which saves many registers.
    const int queries = all_.queries - first_query_ - query_of({0});
    const int keys = all_.keys - first_key_ - key_of({0});
    const int lead = (all_.settings.is_causal ? first_query_ - first_key_ : kTileSide) +
                     query_of({0}) - key_of({0});
    for_each_place([&](StripPlace at) {
      const int query = transposed ? at.columns_across() : at.rows_down();
      const int key = transposed ? at.rows_down() : at.columns_across();
      const bool is_seen = query < queries && key < keys && key - query <= lead;
      result[at] = is_seen ? result[at] : -INFINITY;
    });
    return result;
  }

  /// Applies dropout to the weights, or to their gradients.
  __device__ Strip drop(Strip strip) const {
    if (has_dropout) {
      for_each_place([&](StripPlace at) {
        strip[at] *= (dropped_ >> at.number & 1) != 0 ? 0 : dropout_scale_;
      });
    }
    return strip;
  }

 private:
  __device__ static int query_of(StripPlace at) { return transposed ? at.column() : at.row(); }
  __device__ static int key_of(StripPlace at) { return transposed ? at.row() : at.column(); }

  const FusedArguments& all_;
  int first_query_, first_key_;
  std::uint32_t dropped_ = 0;  ///< One bit for each of the lane's elements.
  float dropout_scale_ = 1;
};

/// Returns 2^x. Unlike `exp2f`, it is one instruction, because it rounds a denormal result to 0.
__device__ inline float fast_exp2(float x) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return x < -126 ? 0 : exp2f(x);
#endif
}

__device__ inline float sum_along_row(float value) {
  return combine_along_row(value, [](float a, float b) { return a + b; });
}

/// The softmax of a lane's two rows, found from one tile of scores at a time. The exponentials are
/// relative to the largest score so far, so sums of earlier ones must shrink when that grows.
struct RunningSoftmax {
  /// Replaces the scores by their exponentials, and sets `shrink` for the earlier sums.
  __device__ void advance(Strip& scores) {
    float found[2] = {largest[0], largest[1]};
    for_each_place([&](StripPlace at) { found[at.half()] = fmaxf(found[at.half()], scores[at]); });
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float before = largest[half];
      largest[half] = combine_along_row(found[half], [](float a, float b) { return fmaxf(a, b); });
      shrink[half] = fast_exp2(before - shift(half));
      own_total[half] *= shrink[half];
    }
    for_each_place([&](StripPlace at) {
      scores[at] = fast_exp2(scores[at] - shift(at.half()));
      own_total[at.half()] += scores[at];
    });
  }

  __device__ float shift(int half) const { return largest[half] == -INFINITY ? 0 : largest[half]; }
  /// The factor that makes the exponentials add up to 1. It is 0 for a query that sees no key.
  __device__ float factor(int half) const {
    const float total = sum_along_row(own_total[half]);
    return total == 0 ? 0 : 1 / total;
  }

  float largest[2] = {-INFINITY, -INFINITY};
  float own_total[2] = {};
  float shrink[2] = {};
};

}  // namespace lockstep::detail::cuda
