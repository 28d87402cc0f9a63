// Attention in bfloat16 whose scores never leave the registers, as in FlashAttention (Dao et al.).
//
// A warp takes a strip of queries, and meets the keys and values one tile at a time. Backward has
// two kernels, so that no two warps add to the same gradient and no atomics are needed. The first
// is arranged like forward, and finds dq. In the second, a warp takes a strip of keys and meets the
// queries, and finds dk and dv. kernels/attention.cpp has the formulas.

#include <lockstep/core/cuda/score_strip.cuh>

namespace lockstep::detail::cuda {
namespace {

constexpr int kBlockRows = kBlockWarps * kStripRows;

/// The calling warp's strip of queries. With a causal mask, later queries take longer, so the
/// blocks that start first get those.
struct QueryStrip {
  __device__ QueryStrip(const FusedArguments& all, std::int64_t work)
      : head(work % all.heads),
        block_end((divide_up(all.queries, kBlockRows) - work / all.heads) * kBlockRows),
        first(block_end - kBlockRows + own_warp() * kStripRows) {}

  /// Calls `body(score_strip)` for each tile that the strip sees, with `keys` and `values` loaded.
  template <class Body>
  __device__ void for_each_tile(const FusedArguments& all, Tile& keys, Tile& values,
                                const Body& body) const {
    Matrix<BFloat16> seen_keys = all.key[head / all.group_size];
    Matrix<BFloat16> seen_values = all.value[head / all.group_size];
    seen_keys.rows = seen_values.rows = all.keys_seen_before(block_end);
    Tile::Share next_keys(seen_keys, 0), next_values(seen_values, 0);
    for (std::int64_t key = 0; key < seen_keys.rows; key += kTileSide) {
      keys.fill(next_keys);
      values.fill(next_values);
      // Start to load the next tiles, which arrive while the warp computes with these.
      next_keys = {seen_keys, key + kTileSide};
      next_values = {seen_values, key + kTileSide};
      __syncthreads();
      if (first < all.queries && key < all.keys_seen_before(first + kStripRows))
        body(ScoreStrip<false>(all, head, first, key));
      __syncthreads();
    }
  }

  std::int64_t head, block_end, first;
};

__global__ void attention_kernel(std::int64_t blocks, FusedArguments all) {
  __shared__ Tile keys, values;
  for (std::int64_t work = blockIdx.x; work < blocks; work += gridDim.x) {
    const QueryStrip own(all, work);
    const NarrowStrip queries(all.query[own.head], own.first);
    RunningSoftmax softmax;
    Strip output;
    own.for_each_tile(all, keys, values, [&](const ScoreStrip<false>& strip) {
      Strip weights = strip.scores(queries, keys);
      softmax.advance(weights);
      for_each_place([&](StripPlace at) { output[at] *= softmax.shrink[at.half()]; });
      add_product(output, NarrowStrip(strip.drop(weights)), values);
    });
    const float factors[2] = {softmax.factor(0), softmax.factor(1)};
    for_each_place([&](StripPlace at) { output[at] *= factors[at.half()]; });
    output.store(all.output[own.head], own.first);
  }
}

/// Passes over the keys twice: to find each query's summary, and then for the gradient.
__global__ void query_grad_kernel(std::int64_t blocks, FusedArguments all) {
  __shared__ Tile keys, values;
  for (std::int64_t work = blockIdx.x; work < blocks; work += gridDim.x) {
    const QueryStrip own(all, work);
    const NarrowStrip queries(all.query[own.head], own.first);
    const NarrowStrip output_grads(all.output_grad[own.head], own.first);
    RunningSoftmax softmax;
    float dots[2] = {};
    own.for_each_tile(all, keys, values, [&](const ScoreStrip<false>& strip) {
      Strip weights = strip.scores(queries, keys);
      softmax.advance(weights);
      const Strip grads = strip.drop(times_transposed(output_grads, values));
      dots[0] *= softmax.shrink[0];
      dots[1] *= softmax.shrink[1];
      for_each_place([&](StripPlace at) { dots[at.half()] += weights[at] * grads[at]; });
    });
    QuerySummary rows[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float factor = softmax.factor(half);
      rows[half] = {softmax.shift(half), factor, sum_along_row(dots[half]) * factor};
      const std::int64_t query = own.first + StripPlace{2 * half}.row();
      if (own_member() == 0 && query < all.queries)
        all.summaries[own.head * all.queries + query] = rows[half];
    }
    if (all.query_grad.first.data == nullptr) continue;

    Strip query_grads;
    own.for_each_tile(all, keys, values, [&](const ScoreStrip<false>& strip) {
      const Strip scores = strip.scores(queries, keys);
      Strip grads = strip.drop(times_transposed(output_grads, values));
      for_each_place([&](StripPlace at) {
        const QuerySummary& row = rows[at.half()];
        grads[at] = exp2f(scores[at] - row.shift) * row.factor * (grads[at] - row.dot) * all.scale;
      });
      add_product(query_grads, NarrowStrip(grads), keys);
    });
    query_grads.store(all.query_grad[own.head], own.first);
  }
}

__global__ void key_grad_kernel(std::int64_t blocks, FusedArguments all) {
  __shared__ Tile queries, output_grads;
  __shared__ Tile values[kBlockRows / kTileSide];  // The registers have no room for them.
  __shared__ float shifts[kTileSide], factors[kTileSide], dots[kTileSide];
  const std::int64_t key_heads = all.heads / all.group_size;
  for (std::int64_t work = blockIdx.x; work < blocks; work += gridDim.x) {
    const std::int64_t key_head = work % key_heads;
    const std::int64_t block_first = work / key_heads * kBlockRows;
    const std::int64_t first = block_first + own_warp() * kStripRows;
    const NarrowStrip keys(all.key[key_head], first);
    __syncthreads();
    for (int i = 0; i < kBlockRows / kTileSide; ++i)
      values[i].fill({all.value[key_head], block_first + std::int64_t{i} * kTileSide});
    Strip key_grads, value_grads;
    for (std::int64_t head = key_head * all.group_size; head < (key_head + 1) * all.group_size;
         ++head) {
      const Matrix<BFloat16> all_queries = all.query[head];
      const Matrix<BFloat16> all_output_grads = all.output_grad[head];
      for (std::int64_t query = all.settings.is_causal ? block_first : 0; query < all.queries;
           query += kTileSide) {
        __syncthreads();
        queries.fill({all_queries, query});
        output_grads.fill({all_output_grads, query});
        if (const std::int64_t own = query + threadIdx.x; threadIdx.x < kTileSide) {
          const QuerySummary summary =
              own < all.queries ? all.summaries[head * all.queries + own] : QuerySummary{};
          shifts[threadIdx.x] = summary.shift;
          factors[threadIdx.x] = summary.factor;
          dots[threadIdx.x] = summary.dot;
        }
        __syncthreads();
        if (first >= all.keys_seen_before(query + kTileSide)) continue;

        const ScoreStrip<true> strip(all, head, query, first);
        Strip weights = strip.scores(keys, queries);
        for_each_place([&](StripPlace at) {
          weights[at] = exp2f(weights[at] - shifts[at.column()]) * factors[at.column()];
        });
        add_product(value_grads, NarrowStrip(strip.drop(weights)), output_grads);
        const int row = own_warp() * kStripRows;
        const NarrowStrip own_values(values[row / kTileSide], row % kTileSide);
        Strip grads = strip.drop(times_transposed(own_values, output_grads));
        for_each_place([&](StripPlace at) {
          grads[at] = weights[at] * (grads[at] - dots[at.column()]) * all.scale;
        });
        add_product(key_grads, NarrowStrip(grads), queries);
      }
    }
    if (all.key_grad.first.data != nullptr) key_grads.store(all.key_grad[key_head], first);
    if (all.value_grad.first.data != nullptr) value_grads.store(all.value_grad[key_head], first);
  }
}

}  // namespace

void CudaBackend::attend_fused(const FusedAttentionJob& job) {
  FusedArguments all(job);
  const auto launch = [&](auto kernel, std::int64_t heads, std::int64_t rows) {
    const std::int64_t blocks = heads * divide_up(rows, kBlockRows);
    launch_for_tiles(*this, blocks, kernel, blocks, all);
  };
  if (job.output.defined()) return launch(attention_kernel, all.heads, all.queries);
  const Array summaries = Array::empty({all.heads, all.queries, sizeof(QuerySummary)}, DType::UInt8,
                                       job.output_grad.device());
  all.summaries = summaries.data<QuerySummary>();
  launch(query_grad_kernel, all.heads, all.queries);
  if (job.grads.key.defined() || job.grads.value.defined())
    launch(key_grad_kernel, all.heads / all.group_size, all.keys);
}

}  // namespace lockstep::detail::cuda
