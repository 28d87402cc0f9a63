#include <algorithm>

#include <lockstep/core/batch_record.hpp>
#include <lockstep/core/generator.hpp>
#include <lockstep/core/kernels/dropout_mask.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep::detail {
namespace {

/// The batch that this rank has `size` rows of, or else the one whose rows were flattened to that
/// size. Loaders deal out their rows alike, so any with the right number gives the same mask.
std::optional<BatchRecord> batch_of_dropout_input(std::int64_t size) {
  std::vector<BatchRecord> batches = candidate_batches();
  if (batches.size() > 1) {
    const auto exact = std::ranges::find(batches, size, &BatchRecord::rows);
    if (exact != batches.end()) return *exact;
    // On one rank, every batch gives the same mask.
    if (batches[0].replicas == 1) return BatchRecord{.id = {}, .global_rows = size, .rows = size};
    std::erase_if(batches, [&](const auto& batch) { return batch.rows == 0 || size % batch.rows; });
  }
  for (const BatchRecord& batch : batches) {
    if (batch.rows == batches[0].rows) continue;
    fail(
        "[dropout] the input's {} rows could come from a loader's batch of {} or another's of {}; "
        "say which with a data::BatchScope",
        size, batches[0].rows, batch.rows);
  }
  return batches.empty() ? std::nullopt : std::optional(batches[0]);
}

}  // namespace

DropoutMask DropoutMask::next(std::int64_t elements, std::int64_t first_size, double p) {
  DropoutMask mask{.key = default_generator().next_dropout_key(),
                   .threshold = static_cast<std::int64_t>(p * 0x1p53),
                   .scale = p < 1 ? 1 / (1 - p) : 0,
                   .sample_elements = std::max<std::int64_t>(elements, 1),
                   .first = 0,
                   .stride = 0};
  // While a loader fetches a sample, the generator is seeded for that sample, so the key is enough.
  const GeneratorScope* fetch = GeneratorScope::innermost();
  if (fetch != nullptr && (!fetch->batch || fetch->batch->replicas == 1)) return mask;

  BatchFrame current;
  if (fetch != nullptr) {
    current.batch = fetch->batch;
    current.replica = ThreadRole{fetch->batch->rank, fetch->batch->replicas};
  } else {
    current = current_batch();
    current.batch = batch_of_dropout_input(current.rows ? current.rows->whole : first_size);
  }
  const std::optional<BatchRecord>& batch = current.batch;
  const auto [rank, ranks] = current.replica.value_or(thread_role());
  const IndexRange rows = current.rows.value_or(IndexRange{0, batch ? batch->rows : 0, 0});
  const std::int64_t width = rows.length > 0 ? elements / rows.length : 0;
  if (!batch || elements == 0 || elements != rows.length * width) {
    // The elements' positions in the global batch are unknown. Give each rank and micro-batch its
    // own key, so that at least their masks are independent.
    mask.key = mix(mask.key, rank);
    if (rows.first > 0) mask.key = mix(mix(mask.key, rows.first), 0);
    return mask;
  }
  mask.sample_elements = width;
  mask.stride = batch->row_stride * width;
  mask.first = batch->first_row * width + rows.first * mask.stride;
  // If only a subgroup of the ranks shares this batch, the other subgroups have the same positions
  // in batches of their own. Give each subgroup its own key.
  if (batch->replicas != ranks && batch->rank != rank) mask.key = mix(mask.key, rank - batch->rank);
  return mask;
}

}  // namespace lockstep::detail
