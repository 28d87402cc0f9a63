// Attention on the CPU. The fused kernel follows kernels/attention.cpp step by step. But a thread
// takes one head at a time, with blocks of queries so small that the scores never leave its cache.

#include <array>

#include <lockstep/core/cpu/cpu_backend.hpp>
#include <lockstep/core/cpu/parallel.hpp>
#include <lockstep/core/cpu/simd.hpp>
#include <lockstep/core/cpu/small_gemm.hpp>
#include <lockstep/core/kernels/attention_rows.hpp>

namespace lockstep::detail::cpu {
namespace {

constexpr std::int64_t kQueriesInCache = 32;

/// A team of SIMD lanes that is as wide as the padding of the fused kernel's rows.
struct ScoreLanes : OneThread {
  static constexpr int kLanes = PaddedMatrix::kColumns;

  template <class T, class Term, class Function>
  static T fold(std::int64_t count, T start, Term term, Function op) {
    std::array<T, kLanes> partial;
    partial.fill(start);
    std::int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes) {
#pragma omp simd
      for (int lane = 0; lane < kLanes; ++lane) partial[lane] = op(partial[lane], term(i + lane));
    }
    for (; i < count; ++i) start = op(start, term(i));
    const auto four = [&](int lane) {
      return op(op(partial[lane], partial[lane + 8]), op(partial[lane + 4], partial[lane + 12]));
    };
    std::array<T, 4> quarter;
#pragma omp simd
    for (int lane = 0; lane < 4; ++lane) quarter[lane] = four(lane);
    return op(start, op(op(quarter[0], quarter[2]), op(quarter[1], quarter[3])));
  }

  template <class T, class Value>
  static void fill(T* out, std::int64_t count, Value value) {
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i) out[i] = T(value(i));
  }
};

/// Finds the rows of an array of shape [batch, heads, rows, columns], which may be undefined.
class HeadRows {
 public:
  explicit HeadRows(const Array& array) : data_(array.data<float>()), layout_(array.layout()) {}

  bool defined() const { return data_ != nullptr; }

  /// Copies `count` rows of a head, from row `first` on, and pads them with zeros.
  void read(std::int64_t head, std::int64_t first, std::int64_t count, PaddedMatrix to) const {
    vectorized([=, from = row(head, first), pitch = layout_.strides[2], step = layout_.strides[3],
                columns = layout_.shape[3]] {
      for (std::int64_t i = 0; i < count; ++i) {
        copy_row(from + i * pitch, step, to.row(i), 1, columns);
        std::fill(to.row(i) + columns, to.row(i) + PaddedMatrix::padded(columns), 0.0F);
      }
    });
  }

  /// Copies the first `count` rows of a head into the columns of `to`.
  void read_transposed(std::int64_t head, std::int64_t count, PaddedMatrix to) const {
    vectorized([=, from = row(head, 0), pitch = layout_.strides[2], step = layout_.strides[3],
                columns = layout_.shape[3]] {
      constexpr std::int64_t kRows = PaddedMatrix::kColumns;
      for (std::int64_t top = 0; top < count; top += kRows) {
        // The padding repeats the last row.
        std::array<const float*, kRows> rows;
        for (int i = 0; i < kRows; ++i) rows[i] = from + std::min(top + i, count - 1) * pitch;
        for (std::int64_t j = 0; j < columns; ++j) {
          float* out = to.row(j) + top;
          for (int i = 0; i < kRows; ++i) out[i] = rows[i][j * step];
        }
      }
    });
  }

  /// The opposite of `read`.
  void write(std::int64_t head, std::int64_t first, std::int64_t count, PaddedMatrix from) const {
    vectorized([=, to = row(head, first), pitch = layout_.strides[2], step = layout_.strides[3],
                columns = layout_.shape[3]] {
      for (std::int64_t i = 0; i < count; ++i)
        copy_row(from.row(i), 1, to + i * pitch, step, columns);
    });
  }

 private:
  static void copy_row(const float* from, std::int64_t from_step, float* to, std::int64_t to_step,
                       std::int64_t count) {
    if (from_step == 1 && to_step == 1) {
#pragma omp simd
      for (std::int64_t j = 0; j < count; ++j) to[j] = from[j];
    } else {
      for (std::int64_t j = 0; j < count; ++j) to[j * to_step] = from[j * from_step];
    }
  }

  /// `head` counts the heads of all samples.
  float* row(std::int64_t head, std::int64_t index) const {
    const auto& [shape, strides, offset] = layout_;
    return data_ + head / shape[1] * strides[0] + head % shape[1] * strides[1] + index * strides[2];
  }

  float* data_;
  Layout layout_;
};

/// A thread's own matrix.
struct ScratchMatrix : PaddedMatrix {
  ScratchMatrix(std::int64_t rows, std::int64_t columns)
      : PaddedMatrix{nullptr, pitch_for(columns)},
        memory(Array::empty({rows, pitch}, DType::Float32)) {
    data = memory.data<float>();
  }
  /// Rows that are a large power of two apart would compete for the same places in the cache.
  static std::int64_t pitch_for(std::int64_t columns) {
    return padded(columns) + (padded(columns) % 128 == 0 ? kColumns : 0);
  }
  void clear() const { std::fill_n(data, memory.numel(), 0.0F); }

  Array memory;
};

/// What forward and backward share.
struct FusedAttention {
  explicit FusedAttention(const Attention& in)
      : in(in),
        formula(in.settings, in.mask, in.queries(), in.keys()),
        query(in.query),
        key(in.key),
        value(in.value),
        width(in.query.size(3)),
        value_width(in.value.size(3)),
        keys(in.keys_seen_before(in.queries())) {}

  /// The work of one head, in the unit of `parallel_for`.
  std::int64_t work() const { return (in.queries() + 16) * keys * (width + value_width + 32) / 32; }

  /// Turns a block's scores into weights, and in backward their gradients into those of the scores.
  void apply_formula(std::int64_t head, std::int64_t first, std::int64_t rows, PaddedMatrix scores,
                     PaddedMatrix grads = {}) const {
    vectorized([=, formula = formula, seen = in.keys_seen_before(first + rows)] {
      for (std::int64_t i = 0; i < rows; ++i) {
        formula.apply<ScoreLanes>(AttentionRow<float>{head, first + i, seen, scores.row(i),
                                                      scores.row(i), grads.row(i), grads.row(i)});
      }
    });
  }

  const Attention& in;
  AttentionFormula<float> formula;
  HeadRows query, key, value;
  std::int64_t width, value_width;
  std::int64_t keys;  ///< The number of keys that any query sees.
};

void attend_heads(const FusedAttention& all, const HeadRows& output, std::int64_t begin,
                  std::int64_t end) {
  const Attention& in = all.in;
  const ScratchMatrix key_columns(all.width, all.keys);
  const ScratchMatrix value(all.keys, all.value_width);
  const ScratchMatrix query(kQueriesInCache, all.width);
  const ScratchMatrix scores(kQueriesInCache, all.keys);
  const ScratchMatrix result(kQueriesInCache, all.value_width);
  for (std::int64_t head = begin; head < end; ++head) {
    if (head == begin || head % in.group_size() == 0) {
      all.key.read_transposed(head / in.group_size(), all.keys, key_columns);
      all.value.read(head / in.group_size(), 0, all.keys, value);
    }
    for (std::int64_t first = 0; first < in.queries(); first += kQueriesInCache) {
      const std::int64_t rows = std::min(kQueriesInCache, in.queries() - first);
      const std::int64_t seen = in.keys_seen_before(first + rows);
      all.query.read(head, first, rows, query);
      small_gemm({rows, seen, all.width, query, key_columns, scores});
      all.apply_formula(head, first, rows, scores);
      small_gemm({rows, all.value_width, seen, scores, value, result});
      output.write(head, first, rows, result);
    }
  }
}

struct HeadGrads {
  HeadRows output, query, key, value;
};

/// One thread handles all the query heads that share a key head, so it alone adds to its gradient.
void attend_key_heads_backward(const FusedAttention& all, const HeadGrads& grads,
                               std::int64_t begin, std::int64_t end) {
  const Attention& in = all.in;
  const ScratchMatrix key(all.keys, all.width);
  const ScratchMatrix key_columns(all.width, all.keys);
  const ScratchMatrix value_columns(all.value_width, all.keys);
  const ScratchMatrix query(kQueriesInCache, all.width);
  const ScratchMatrix scores(kQueriesInCache, all.keys);
  const ScratchMatrix d_output(kQueriesInCache, all.value_width);
  const ScratchMatrix d_scores(kQueriesInCache, all.keys);
  const ScratchMatrix d_query(kQueriesInCache, all.width);
  const ScratchMatrix d_key(in.keys(), all.width);
  const ScratchMatrix d_value(in.keys(), all.value_width);
  const auto add_block = [&](std::int64_t head, std::int64_t first) {
    const std::int64_t rows = std::min(kQueriesInCache, in.queries() - first);
    const std::int64_t seen = in.keys_seen_before(first + rows);
    all.query.read(head, first, rows, query);
    grads.output.read(head, first, rows, d_output);
    small_gemm({rows, seen, all.width, query, key_columns, scores});
    small_gemm({rows, seen, all.value_width, d_output, value_columns, d_scores});
    all.apply_formula(head, first, rows, scores, d_scores);
    if (grads.query.defined()) {
      small_gemm({rows, all.width, seen, d_scores, key, d_query});
      grads.query.write(head, first, rows, d_query);
    }
    const auto add_to = [&](PaddedMatrix out, std::int64_t width, PaddedMatrix a, PaddedMatrix b) {
      small_gemm({seen, width, rows, a, b, out, /*transpose_a=*/true, /*accumulate=*/true});
    };
    if (grads.key.defined()) add_to(d_key, all.width, d_scores, query);
    if (grads.value.defined()) add_to(d_value, all.value_width, scores, d_output);
  };
  for (std::int64_t key_head = begin; key_head < end; ++key_head) {
    all.key.read(key_head, 0, all.keys, key);
    all.key.read_transposed(key_head, all.keys, key_columns);
    all.value.read_transposed(key_head, all.keys, value_columns);
    d_key.clear();
    d_value.clear();
    for (std::int64_t member = 0; member < in.group_size(); ++member) {
      for (std::int64_t first = 0; first < in.queries(); first += kQueriesInCache)
        add_block(key_head * in.group_size() + member, first);
    }
    if (grads.key.defined()) grads.key.write(key_head, 0, in.keys(), d_key);
    if (grads.value.defined()) grads.value.write(key_head, 0, in.keys(), d_value);
  }
}

template <class T>
void attend_rows(const AttentionJob& job) {
  const AttentionRows<T> all(job);
  parallel_for(all.count, all.first.width, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t row = begin; row < end; ++row) all.template run<OneThread>(row);
  });
}

}  // namespace

void fused_attention(const Attention& inputs, const Array& output) {
  const FusedAttention all(inputs);
  const HeadRows rows(output);
  parallel_for(output.size(0) * output.size(1), all.work(),
               [&](std::int64_t begin, std::int64_t end) { attend_heads(all, rows, begin, end); });
}

void fused_attention_backward(const Attention& inputs, const Array& output_grad,
                              const AttentionGrads& grads) {
  const FusedAttention all(inputs);
  const HeadGrads rows{HeadRows(output_grad), HeadRows(grads.query), HeadRows(grads.key),
                       HeadRows(grads.value)};
  parallel_for(inputs.key.size(0) * inputs.key.size(1), 2 * inputs.group_size() * all.work(),
               [&](std::int64_t begin, std::int64_t end) {
                 attend_key_heads_backward(all, rows, begin, end);
               });
}

void CpuBackend::attend_fused(const FusedAttentionJob& job) {
  if (job.output.defined()) return fused_attention(job.inputs, job.output);
  fused_attention_backward(job.inputs, job.output_grad, job.grads);
}

void CpuBackend::attend(const AttentionJob& job) {
  if (job.weights.dtype() == DType::BFloat16) return attend_rows<BFloat16>(job);
  with_float_type(job.weights.dtype(), [&]<class T>(T /*zero*/) { attend_rows<T>(job); });
}

}  // namespace lockstep::detail::cpu
