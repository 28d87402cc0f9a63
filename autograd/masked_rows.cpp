#include <map>
#include <set>
#include <utility>

#include <lockstep/autograd/batch_noise.hpp>
#include <lockstep/autograd/grad_mode.hpp>
#include <lockstep/autograd/graph.hpp>
#include <lockstep/autograd/masked_rows.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep::detail {
namespace {

/// What masks have chosen from the batch or micro-batch that a thread is working on.
struct MaskedCounts {
  std::pair<std::uint64_t, std::int64_t> part = {};  ///< The batch's number, and the first row.
  std::set<std::int64_t> counts = {};
  std::size_t draws = 0;  ///< The number of random tensors that have been drawn for this part.
  /// The draws whose first dimension was one of the counts, as the draw's number and that count.
  std::map<std::size_t, std::int64_t> matches = {};
  std::map<std::size_t, std::int64_t> previous_matches = {};  ///< Those of the part before.
};

MaskedCounts& masked_counts() {
  thread_local MaskedCounts masked;
  const std::optional<IndexRange> rows = current_batch().rows;
  const std::pair part(default_generator().training_batches(), rows ? rows->first : 0);
  if (part != masked.part) masked = {.part = part, .previous_matches = std::move(masked.matches)};
  return masked;
}

/// Returns the thread's number of rows, if it trains on a part of a batch and should get the random
/// numbers of one rank. Ranks that have different seeds do not expect those.
std::optional<std::int64_t> rows_in_part_of_batch() {
  const SeedStatus& seeds = seed_status();
  if (!is_grad_enabled() || (seeds.compared_seed && !seeds.was_shared)) return std::nullopt;
  const std::optional<IndexRange> part = current_batch().rows;
  if (part && part->length < part->whole) return part->length;
  const std::vector<BatchRecord> batches = candidate_batches();
  if (batches.empty() || batches[0].replicas == 1) return std::nullopt;
  return batches[0].rows;
}

}  // namespace

void note_masked_rows(const Tensor& x, const Tensor& mask, std::int64_t count) {
  if (rows_of(&x) < BatchRows::All && !is_share_of_batch(rows_of(&mask))) return;
  const std::optional<std::int64_t> rows = rows_in_part_of_batch();
  // A mask that keeps everything, or one entry of each sample, leaves the samples where they were.
  if (rows && count != *rows && count != mask.numel()) masked_counts().counts.insert(count);
}

void require_unmasked_rows(const char* op, const Tensor& input) {
  if (!impl_of(op, input).is_masked || input.dim() == 0) return;
  if (!is_share_of_batch(rows_of(&input)) || !rows_in_part_of_batch()) return;
  if (!masked_counts().counts.contains(input.size(0))) return;
  fail(
      "[{}] x[mask] has chosen the input's rows from a part of the batch, so their dropout would "
      "depend on the number of ranks or micro-batches; apply dropout before the mask, or keep all "
      "rows and use masked_fill or ignore_index",
      op);
}

void require_unmasked_noise(const char* op, const Shape& shape) {
  if (!is_grad_enabled()) return;
  MaskedCounts& masked = masked_counts();
  const std::size_t draw = masked.draws++;
  if (shape.empty() || !masked.counts.contains(shape[0])) return;
  masked.matches[draw] = shape[0];
  const auto previous = masked.previous_matches.find(draw);
  if (previous == masked.previous_matches.end() || previous->second == shape[0]) return;
  fail(
      "[{}] shape {} starts with the number of rows that x[mask] has chosen from a part of the "
      "batch, so their noise would depend on the number of ranks or micro-batches; draw it for all "
      "rows and apply the mask to it, as in randn(x.shape())[mask]",
      op, shape);
}

}  // namespace lockstep::detail
