// Attention on any device, as batched matrix products around `Backend::attend`. Inputs that suit a
// device's fused kernel go to that instead.

#include <lockstep/core/kernels/attention.hpp>
#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/os/environment.hpp>

namespace lockstep::detail::kernels {
namespace {

/// With this many queries, a block of scores is about as large as the keys and values.
constexpr std::int64_t kQueriesPerBlock = 128;

/// Returns [batch, heads, rows, columns] as one batch of matrices, with each head `copies` times.
Array as_matrices(const Array& x, std::int64_t copies = 1) {
  Layout repeated = x.layout();
  repeated.shape = insert_dim(x.shape(), 2, copies);
  repeated.strides = insert_dim(x.strides(), 2, 0);
  return reshape(x.with_layout(repeated), {x.size(0) * x.size(1) * copies, x.size(2), x.size(3)});
}

/// The queries, keys and values, each as a batch with one matrix for every query head.
struct HeadMatrices {
  explicit HeadMatrices(const Attention& in)
      : query(as_matrices(in.query)),
        key(as_matrices(in.key, in.group_size())),
        value(as_matrices(in.value, in.group_size())) {}

  Array query, key, value;
};

/// A block of queries, and the keys and values that it sees.
struct QueryBlock {
  QueryBlock(const Attention& in, const HeadMatrices& all, std::int64_t first)
      : in(in),
        first(first),
        rows(std::min(kQueriesPerBlock, in.queries() - first)),
        seen(in.keys_seen_before(first + rows)),
        query(all.query.slice(1, first, rows)),
        key(all.key.slice(1, 0, seen)),
        value(all.value.slice(1, 0, seen)) {}

  /// Gives a batch of matrices its dimensions for samples and heads back.
  Array by_head(const Array& x) const {
    return x.with_shape({in.query.size(0), in.query.size(1), x.size(1), x.size(2)});
  }

  /// Returns a new array, whose dimension `key_dim` has the keys that the block sees. It has room
  /// for all keys, so that the allocator can give every block the same memory.
  Array scratch(const Shape& shape, std::size_t key_dim, DType dtype) const {
    Shape room = shape;
    room[key_dim] = in.keys_seen_before(in.queries());
    return Array::empty(room, dtype, query.device()).with_shape(shape);
  }

  /// Multiplies two batches of matrices, and does not round the result to bfloat16.
  Array product(const Array& a, const Array& b, std::size_t key_dim) const {
    return matmul(a, b, {}, scratch({a.size(0), a.size(1), b.size(2)}, key_dim, wide_dtype()));
  }

  /// Computes the scores, and returns the forward job that turns them into weights.
  AttentionJob job() const {
    const Array scores = by_head(product(query, key.transpose(1, 2), 2));
    const Array weights =
        query.dtype() == wide_dtype() ? scores : scratch(scores.shape(), 3, query.dtype());
    return {in.settings, first, in.queries(), in.keys(), in.mask, scores, weights};
  }

  /// Adds aᵀ b to the gradient of the keys or of the values. The query heads of a group all add to
  /// the same head, so their rows are stacked in both a and b.
  void add_product(const Array& grad, const Array& a, const Array& b) const {
    const auto stacked = [&](const Array& x) {
      return reshape(x, {grad.size(0) * grad.size(1), in.group_size() * rows, x.size(2)});
    };
    const Array total = grad.slice(2, 0, seen);
    const Array part = product(stacked(a).transpose(1, 2), stacked(b), 1);
    update<functors::Add>(total, part.with_shape(total.shape()));
  }

  /// Adds the block's part to the gradient of the mask.
  void add_to_mask(const Array& grad, const Array& part) const {
    const Array own_rows = grad.size(2) == 1 ? grad : grad.slice(2, first, rows);
    const Array total = own_rows.slice(3, 0, std::min(seen, grad.size(3)));
    update<functors::Add>(total, sum_to(part, total.shape()));
  }

  DType wide_dtype() const { return widened(query.dtype()); }

  const Attention& in;
  std::int64_t first, rows, seen;
  Array query, key, value;
};

/// The elements in the 16 bytes that a GPU's fused kernel loads at a time.
constexpr std::int64_t kFusedPackLength = 8;

bool suits_fused_kernel(const Attention& in) {
  if (in.query.numel() == 0) return false;
  if (in.query.device().is_cpu()) return in.query.dtype() != DType::Float64;
  // The kernel pads rows to 64 elements, which would waste most of its work on short ones. It
  // counts the rows in 32 bits.
  const auto fits = [](const Array& x) {
    return x.size(2) <= 1 << 30 && x.size(3) >= 32 && x.size(3) <= 64 &&
           x.size(3) % kFusedPackLength == 0;
  };
  return in.query.dtype() == DType::BFloat16 && !in.mask.defined() && fits(in.query) &&
         fits(in.value) && !os::get_env_flag("LOCKSTEP_NO_FUSED_ATTENTION");
}

/// Returns an array as the fused kernel takes it. The CPU computes bfloat16 in float32, as it does
/// for matrix products.
Array fused_operand(const Array& x) {
  if (x.device().is_cpu()) return to(x, DType::Float32);
  const Strides& strides = x.strides();
  const bool has_packs =
      strides[3] == 1 &&
      (x.layout().offset | strides[0] | strides[1] | strides[2]) % kFusedPackLength == 0;
  return has_packs ? x : clone(x);
}

Attention fused_inputs(Attention in) {
  for (Array* array : {&in.query, &in.key, &in.value}) *array = fused_operand(*array);
  return in;
}

}  // namespace

void attention(const Attention& inputs, const Array& output) {
  if (output.numel() == 0 || inputs.keys() == 0) return fill(0, output);
  if (suits_fused_kernel(inputs)) {
    FusedAttentionJob job{fused_inputs(inputs), output};
    if (output.dtype() != job.inputs.query.dtype())
      job.output = Array::empty(output.shape(), DType::Float32);
    backend(output.device()).attend_fused(job);
    return copy(job.output, output);
  }
  const HeadMatrices all(inputs);
  for (std::int64_t first = 0; first < inputs.queries(); first += kQueriesPerBlock) {
    const QueryBlock block(inputs, all, first);
    const AttentionJob job = block.job();
    backend(output.device()).attend(job);
    copy(block.by_head(matmul(as_matrices(job.weights), block.value)),
         output.slice(2, first, block.rows));
  }
}

DType attention_grad_dtype(const Attention& inputs) {
  const bool is_rounded = !inputs.query.device().is_cpu() && suits_fused_kernel(inputs);
  return is_rounded ? DType::BFloat16 : widened(inputs.query.dtype());
}

// With weights P and scores S = q kᵀ, the output is P v. So dP = dO vᵀ and dv = Pᵀ dO. The job
// turns dP into dS, and then dq = dS k and dk = dSᵀ q.
void attention_backward(const Attention& inputs, const Array& output_grad,
                        const AttentionGrads& grads) {
  const bool is_empty = output_grad.numel() == 0 || inputs.keys() == 0;
  if (!is_empty && suits_fused_kernel(inputs) && !grads.mask.defined()) {
    return backend(output_grad.device())
        .attend_fused({fused_inputs(inputs), {}, fused_operand(output_grad), grads});
  }
  for (const Array& grad : {is_empty ? grads.query : Array{}, grads.key, grads.value, grads.mask}) {
    if (grad.defined()) fill(0, grad);
  }
  if (is_empty) return;

  const HeadMatrices all(inputs);
  const Array all_output_grads = as_matrices(to(output_grad, inputs.query.dtype()));
  for (std::int64_t first = 0; first < inputs.queries(); first += kQueriesPerBlock) {
    const QueryBlock block(inputs, all, first);
    const Array d_output = all_output_grads.slice(1, first, block.rows);
    AttentionJob job = block.job();
    job.weight_grads = block.by_head(block.product(d_output, block.value.transpose(1, 2), 2));
    job.score_grads = block.scratch(job.scores.shape(), 3, inputs.query.dtype());
    backend(output_grad.device()).attend(job);

    const Array d_scores = as_matrices(job.score_grads);
    if (grads.query.defined()) {
      const Array d_query =
          Array::empty(block.query.shape(), block.wide_dtype(), d_output.device());
      copy(block.by_head(matmul(d_scores, block.key, {}, d_query)),
           grads.query.slice(2, first, block.rows));
    }
    if (grads.key.defined()) block.add_product(grads.key, d_scores, block.query);
    if (grads.value.defined()) block.add_product(grads.value, as_matrices(job.weights), d_output);
    if (grads.mask.defined()) block.add_to_mask(grads.mask, job.weight_grads);
  }
}

}  // namespace lockstep::detail::kernels
