#include <algorithm>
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
  std::set<std::int64_t> whole_sizes = {};  ///< The part's rows, and the masks' numbers of flags.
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

bool is_in_micro_batch() {
  const std::optional<IndexRange> part = current_batch().rows;
  return part && part->length < part->whole;
}

/// Returns the thread's number of rows, if it works on a part of a batch and should get the random
/// numbers of one rank. Ranks that have different seeds do not expect those. Among the batches of
/// several loaders, it prefers one of `size` rows.
std::optional<std::int64_t> rows_in_part_of_batch(std::int64_t size = 0) {
  const SeedStatus& seeds = seed_status();
  if (seeds.compared_seed && !seeds.was_shared) return std::nullopt;
  if (is_in_micro_batch()) return current_batch().rows->length;
  const std::vector<BatchRecord> batches = candidate_batches();
  if (batches.empty() || batches[0].replicas == 1) return std::nullopt;
  return std::ranges::count(batches, size, &BatchRecord::rows) > 0 ? size : batches[0].rows;
}

bool trains_on_part_of_batch() { return is_grad_enabled() && rows_in_part_of_batch(); }

/// Returns whether `flags` can be cut into `samples` pieces that have equally many flags set.
bool is_even(std::span<const std::uint8_t> flags, std::int64_t samples) {
  if (samples == 0 || std::ssize(flags) % samples != 0) return false;
  const std::int64_t width = std::ssize(flags) / samples;
  const auto unset = [&](std::int64_t i) {
    return std::ranges::count(flags.subspan(i * width, width), 0);
  };
  const std::int64_t first = unset(0);
  for (std::int64_t i = 1; i < samples; ++i) {
    if (unset(i) != first) return false;
  }
  return true;
}

/// Notes the entries per sample that the next call of dropout has, and returns whether the earlier
/// micro-batches had as many. The ranks compare theirs in backward.
bool agrees_with_other_parts(std::int64_t entries) {
  Generator& generator = default_generator();
  SeedStatus& status = seed_status();
  const std::uint64_t batch = generator.training_batches();
  if (std::exchange(status.masked_batch, batch) != batch) status.masked_entries.clear();
  return status.masked_entries.emplace(generator.dropout_calls(), entries).first->second == entries;
}

}  // namespace

void note_masked_rows(const Tensor& result, const Tensor& x, const Tensor& mask,
                      std::span<const std::uint8_t> flags) {
  const DimMarks paired = dim_marks_of(&x) | dim_marks_of(&mask);
  require_noise_apart("x[mask]", paired);
  // The mask's dimensions have become the first.
  DimMarks marks = paired.moved(
      [merged = mask.dim()](std::int64_t d) { return std::max<std::int64_t>(d + 1 - merged, 0); });
  marks.noise &= ~dim_set(0);
  const bool is_of_batch = rows_of(&x) >= BatchRows::All || is_share_of_batch(rows_of(&mask)) ||
                           ((marks.samples | marks.chosen) & dim_set(0)) != 0;
  const std::optional<std::int64_t> rows =
      is_of_batch && mask.dim() > 0 ? rows_in_part_of_batch(mask.size(0)) : std::nullopt;
  if (rows && *rows > 0) {
    const std::int64_t count = result.size(0);
    const bool has_samples_first = rows_of(&result) != BatchRows::Moved && rows_dim(mask) <= 0;
    marks.chosen |= dim_set(0);
    marks.is_uneven |= count != mask.numel() && !(has_samples_first && is_even(flags, *rows));
    marks.entries_per_sample = static_cast<std::int32_t>(count / *rows);
    masked_counts().whole_sizes.insert({*rows, mask.numel()});
    if (is_grad_enabled() && count != *rows && count != mask.numel())
      masked_counts().counts.insert(count);
  }
  set_dim_marks(result, marks);
}

DimMarks marks_after_index(const Tensor& x, std::int64_t dim, const Tensor& index,
                           std::int64_t count) {
  DimMarks marks = dim_marks_of(&x);
  // An index that comes from the batch brings its own marks. Of any other, only the size is known.
  const DimMarks own = dim_marks_of(&index);
  const bool is_of_batch = is_share_of_batch(rows_of(&index)) || (own.chosen | own.samples) != 0;
  const bool stays_chosen = (marks.chosen & dim_set(dim)) != 0 && !is_of_batch &&
                            !masked_counts().whole_sizes.contains(count);
  marks = marks.without(dim);
  return stays_chosen ? marks | DimMarks{.chosen = dim_set(dim), .is_uneven = true} : marks;
}

void note_noise(const Tensor& noise, std::optional<bool> per_sample) {
  if (per_sample == false || noise.dim() == 0 || GeneratorScope::innermost() != nullptr) return;
  // Ranks whose seeds have not been found equal draw their own noise.
  if (!seed_status().is_shared() && !is_in_micro_batch()) return;
  const std::optional<std::int64_t> rows = rows_in_part_of_batch(noise.size(0));
  if (!rows) return;
  DimMarks marks{.is_shared = noise.size(0) != *rows};
  // A dimension of size 1 is broadcast, so its numbers are for all entries alike.
  for (std::int64_t d = 0; d < noise.dim(); ++d) {
    if (noise.size(d) != 1) marks.noise |= dim_set(d);
  }
  set_dim_marks(noise, marks);
}

void require_unmasked_rows(const char* op, const Tensor& input) {
  const DimMarks marks = dim_marks_of(&input);
  if (marks.chosen == 0 || !trains_on_part_of_batch()) return;
  if (!marks.is_uneven && agrees_with_other_parts(marks.entries_per_sample)) return;
  fail(
      "[{}] x[mask] has chosen the input's rows from a part of the batch, so their dropout would "
      "depend on the number of ranks or micro-batches; apply dropout before the mask, or keep all "
      "rows and use masked_fill or ignore_index",
      op);
}

void require_noise_apart(const char* op, const DimMarks& paired) {
  if ((paired.chosen & paired.noise) == 0 || !trains_on_part_of_batch()) return;
  if (!paired.is_uneven && !paired.is_shared) return;
  fail(
      "[{}] random numbers were drawn for the rows that x[mask] has chosen from a part of the "
      "batch, so they would depend on the number of ranks or micro-batches; draw them for all rows "
      "and apply the mask to them, as in randn(x.shape())[mask]",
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
