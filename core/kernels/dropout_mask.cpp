#include <algorithm>

#include <lockstep/core/batch_record.hpp>
#include <lockstep/core/generator.hpp>
#include <lockstep/core/kernels/dropout_mask.hpp>

namespace lockstep::detail {

DropoutMask DropoutMask::next(std::int64_t elements, double p) {
  DropoutMask mask{.key = default_generator().next_dropout_key(),
                   .threshold = static_cast<std::int64_t>(p * 0x1p53),
                   .scale = p < 1 ? 1 / (1 - p) : 0,
                   .sample_elements = std::max<std::int64_t>(elements, 1),
                   .first = 0,
                   .stride = 0};
  // While a loader fetches a sample, the generator is seeded for that sample, so the key is enough.
  if (GeneratorScope::innermost() != nullptr) return mask;

  const BatchFrame current = current_batch();
  const std::optional<BatchRecord>& batch = current.batch;
  const auto [rank, ranks] = current.replica.value_or(thread_role());
  const IndexRange rows = current.rows.value_or(IndexRange{0, batch ? batch->rows : 0, 0});
  const std::int64_t width = rows.length > 0 ? elements / rows.length : 0;
  const IndexRange columns = current.columns.value_or(IndexRange{0, width, width});
  if (!batch || elements == 0 || elements != rows.length * columns.length) {
    // The elements' positions in the global batch are unknown. Give each rank, micro-batch and
    // range of columns its own key, so that at least their masks are independent.
    mask.key = mix(mask.key, rank);
    if (rows.first > 0 || columns.first > 0)
      mask.key = mix(mix(mask.key, rows.first), columns.first);
    return mask;
  }
  mask.sample_elements = columns.length;
  mask.stride = batch->row_stride * columns.whole;
  mask.first = batch->first_row * columns.whole + rows.first * mask.stride + columns.first;
  // If only a subgroup of the ranks shares this batch, the other subgroups have the same positions
  // in batches of their own. Give each subgroup its own key.
  if (batch->replicas != ranks && batch->rank != rank) mask.key = mix(mask.key, rank - batch->rank);
  return mask;
}

}  // namespace lockstep::detail
