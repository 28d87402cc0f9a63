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

/// Tiles take turns in two buffers, so that the next one loads while the warps compute. The
/// barrier in `finish_copies` also ensures that all warps are done with the other buffer.
__device__ int buffer_of(int first_row) { return (first_row & kTileSide) != 0 ? 1 : 0; }

struct KeyTiles {
  Tile keys[2], values[2];
};

/// The calling warp's strip of queries. With a causal mask, later queries take longer, so the
/// blocks that start first get those.
template <bool has_dropout>
struct QueryStrip {
  __device__ QueryStrip(const FusedArguments& all, std::int64_t work)
      : head(work % all.heads),
        block_end(static_cast<int>(divide_up(all.queries, kBlockRows) - work / all.heads) *
                  kBlockRows),
        first(block_end - kBlockRows + own_warp() * kStripRows) {}

  /// Calls `body(score_strip, keys, values)` for each tile that the strip sees.
  template <class Body>
  __device__ void for_each_tile(const FusedArguments& all, KeyTiles& tiles,
                                const Body& body) const {
    Matrix<BFloat16> keys = all.key[head / all.group_size];
    Matrix<BFloat16> values = all.value[head / all.group_size];
    keys.rows = values.rows = all.keys_seen_before(block_end);
    const auto start_loading = [&](int key) {
      tiles.keys[buffer_of(key)].start_loading(keys, key);
      tiles.values[buffer_of(key)].start_loading(values, key);
    };
    __syncthreads();  // Slower warps may still be reading the last pass's tiles.
    start_loading(0);
    for (int key = 0; key < keys.rows; key += kTileSide) {
      finish_copies();
      if (key + kTileSide < keys.rows) start_loading(key + kTileSide);
      if (first < all.queries && key < all.keys_seen_before(first + kStripRows)) {
        body(ScoreStrip<false, has_dropout>(all, head, first, key), tiles.keys[buffer_of(key)],
             tiles.values[buffer_of(key)]);
      }
    }
  }

  std::int64_t head;
  int block_end, first;
};

/// Without dropout, it needs so few registers that two blocks fit on a multiprocessor.
template <bool has_dropout>
__global__ void __launch_bounds__(kBlockThreads, has_dropout ? 1 : 2)
    attention_kernel(std::int64_t blocks, FusedArguments all) {
  __shared__ KeyTiles tiles;
  for (std::int64_t work = blockIdx.x; work < blocks; work += gridDim.x) {
    const QueryStrip<has_dropout> own(all, work);
    const NarrowStrip queries(all.query[own.head], own.first);
    RunningSoftmax softmax;
    Strip output;
    own.for_each_tile(all, tiles, [&](const auto& strip, const Tile& keys, const Tile& values) {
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
template <bool has_dropout>
__global__ void query_grad_kernel(std::int64_t blocks, FusedArguments all) {
  __shared__ KeyTiles tiles;
  for (std::int64_t work = blockIdx.x; work < blocks; work += gridDim.x) {
    const QueryStrip<has_dropout> own(all, work);
    const NarrowStrip queries(all.query[own.head], own.first);
    const NarrowStrip output_grads(all.output_grad[own.head], own.first);
    RunningSoftmax softmax;
    float dots[2] = {};
    own.for_each_tile(all, tiles, [&](const auto& strip, const Tile& keys, const Tile& values) {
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
      const int query = own.first + StripPlace{2 * half}.row();
      if (own_member() == 0 && query < all.queries)
        all.summaries[own.head * all.queries + query] = rows[half];
    }
    if (all.query_grad.first.data == nullptr) continue;

    Strip query_grads;
    own.for_each_tile(all, tiles, [&](const auto& strip, const Tile& keys, const Tile& values) {
      const Strip scores = strip.scores(queries, keys);
      Strip grads = strip.drop(times_transposed(output_grads, values));
      for_each_place([&](StripPlace at) {
        const QuerySummary& row = rows[at.half()];
        grads[at] = fast_exp2(scores[at] - row.shift) * (grads[at] - row.dot);
      });
      add_product(query_grads, NarrowStrip(grads), keys);
    });
    for_each_place([&](StripPlace at) { query_grads[at] *= rows[at.half()].factor * all.scale; });
    query_grads.store(all.query_grad[own.head], own.first);
  }
}

template <bool has_dropout>
__global__ void key_grad_kernel(std::int64_t blocks, FusedArguments all) {
  __shared__ Tile queries[2], output_grads[2];
  __shared__ QuerySummary summaries[2][kTileSide];
  const std::int64_t key_heads = all.heads / all.group_size;
  for (std::int64_t work = blockIdx.x; work < blocks; work += gridDim.x) {
    const std::int64_t key_head = work % key_heads;
    const int block_first = static_cast<int>(work / key_heads) * kBlockRows;
    const int first = block_first + own_warp() * kStripRows;
    const NarrowStrip keys(all.key[key_head], first);
    const NarrowStrip values(all.value[key_head], first);
    Strip key_grads, value_grads;
    for (std::int64_t head = key_head * all.group_size; head < (key_head + 1) * all.group_size;
         ++head) {
      const Matrix<BFloat16> all_queries = all.query[head];
      const Matrix<BFloat16> all_output_grads = all.output_grad[head];
      const auto start_loading = [&](int query) {
        if (query >= all.queries) return;
        queries[buffer_of(query)].start_loading(all_queries, query);
        output_grads[buffer_of(query)].start_loading(all_output_grads, query);
        if (const int own = query + static_cast<int>(threadIdx.x); threadIdx.x < kTileSide) {
          start_copy(&summaries[buffer_of(query)][threadIdx.x],
                     all.summaries + (own < all.queries ? head * all.queries + own : 0),
                     own < all.queries);
        }
      };
      const int first_query = all.settings.is_causal ? block_first : 0;
      __syncthreads();  // Slower warps may still be reading the last pass's tiles.
      start_loading(first_query);
      for (int query = first_query; query < all.queries; query += kTileSide) {
        finish_copies();
        start_loading(query + kTileSide);
        if (first >= all.keys_seen_before(query + kTileSide)) continue;

        const int now = buffer_of(query);
        const ScoreStrip<true, has_dropout> strip(all, head, query, first);
        Strip weights = strip.scores(keys, queries[now]);
        Strip grads = strip.drop(times_transposed(values, output_grads[now]));
        for_each_place([&](StripPlace at) {
          const QuerySummary column = summaries[now][at.column()];
          weights[at] = fast_exp2(weights[at] - column.shift) * column.factor;
          grads[at] = weights[at] * (grads[at] - column.dot);
        });
        add_product(value_grads, NarrowStrip(strip.drop(weights)), output_grads[now]);
        add_product(key_grads, NarrowStrip(grads), queries[now]);
      }
    }
    for_each_place([&](StripPlace at) { key_grads[at] *= all.scale; });
    if (all.key_grad.first.data != nullptr) key_grads.store(all.key_grad[key_head], first);
    if (all.value_grad.first.data != nullptr) value_grads.store(all.value_grad[key_head], first);
  }
}

template <bool has_dropout>
void launch_attention(CudaBackend& backend, const FusedAttentionJob& job) {
  FusedArguments all(job);
  const auto launch = [&](auto kernel, std::int64_t heads, std::int64_t rows) {
    const std::int64_t blocks = heads * divide_up(rows, kBlockRows);
    launch_for_tiles(backend, blocks, kernel, blocks, all);
  };
  if (job.output.defined()) return launch(attention_kernel<has_dropout>, all.heads, all.queries);
  const Array summaries = Array::empty({all.heads, all.queries, sizeof(QuerySummary)}, DType::UInt8,
                                       job.output_grad.device());
  all.summaries = summaries.data<QuerySummary>();
  launch(query_grad_kernel<has_dropout>, all.heads, all.queries);
  if (job.grads.key.defined() || job.grads.value.defined())
    launch(key_grad_kernel<has_dropout>, all.heads / all.group_size, all.keys);
}

}  // namespace

void CudaBackend::attend_fused(const FusedAttentionJob& job) {
  if (job.inputs.settings.has_dropout) return launch_attention<true>(*this, job);
  launch_attention<false>(*this, job);
}

}  // namespace lockstep::detail::cuda
