#include <algorithm>
#include <memory>
#include <utility>

#include <lockstep/autograd/batch_noise.hpp>
#include <lockstep/autograd/grad_mode.hpp>
#include <lockstep/autograd/masked_rows.hpp>
#include <lockstep/core/hash.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep::detail {
namespace {

/// Remembers which of a batch's draws lacked its rows. If the next batch's draw has the same shape
/// again, it lacks them too. So `rand({1})` is not taken for noise when a short batch has one row.
class DrawHistory {
 public:
  /// Notes the next draw, and returns whether it has the batch's rows. `fits` says if it could.
  bool has_rows(const Shape& shape, bool fits) {
    if (next >= kMaxDraws) return fits;
    fixed_shapes_.resize(std::max(fixed_shapes_.size(), next + 1));
    std::optional<Shape>& fixed = fixed_shapes_[next++];
    if (fixed != shape) fixed = fits ? std::nullopt : std::optional(shape);
    return !fixed;
  }

  /// Starts counting the draws again if `batch` is a new one.
  void move_to(std::uint64_t batch) {
    if (std::exchange(batch_, batch) != batch) next = 0;
  }

  std::size_t next = 0;  ///< The number of the next draw in this batch.

 private:
  static constexpr std::size_t kMaxDraws = 256;
  std::uint64_t batch_ = 0;
  std::vector<std::optional<Shape>> fixed_shapes_;
};

/// Where the micro-batches of one batch start drawing.
struct MicroBatchStart {
  std::int64_t index = -1;  ///< The latest micro-batch.
  bool has_drawn = false;   ///< Whether that one has.
  std::shared_ptr<const Generator> generator = {};
  std::size_t draw_number = 0;
};

thread_local DrawHistory draw_history;
thread_local MicroBatchStart micro_batch_start;
thread_local bool generator_moved = false;
thread_local std::shared_ptr<const std::vector<Shape>> stepped_shapes;
thread_local std::pair<std::uint64_t, std::optional<BatchRecord>> stepped_batch;

auto batch_in_use() {
  return std::pair(default_generator().training_batches(),
                   current_batch({.evaluation = true}).batch);
}

bool is_for_parameter(const Shape& shape) {
  return stepped_shapes && std::ranges::count(*stepped_shapes, shape) > 0 &&
         stepped_batch == batch_in_use();
}

/// The generator is rewound at a micro-batch's first draw, and not when the one before ends. So it
/// ends up in the right place even if the last micro-batch is empty, and skips its forward pass.
void rewind_for_micro_batch(Generator& generator) {
  MicroBatchStart& start = micro_batch_start;
  if (std::exchange(start.has_drawn, true)) return;
  if (start.generator) {
    generator.continue_from(*start.generator);
    draw_history.next = start.draw_number;
  } else {
    start.generator = std::make_shared<const Generator>(generator);
    start.draw_number = draw_history.next;
  }
}

[[noreturn]] void refuse_noise_shape(const char* op, const Shape& shape, std::int64_t rows) {
  fail("[{}] per_sample is set, but shape {} does not start with the batch's {} rows", op, shape,
       rows);
}

/// The rows to draw in an override of `get_batch`, where all ranks have one seed.
Generator::Rows rows_in_get_batch(const char* op, const Shape& shape,
                                  std::optional<bool> per_sample, const BatchRecord& batch) {
  if (batch.replicas == 1 || per_sample == false) return {};
  if (!shape.empty() && shape[0] == batch.rows)
    return GlobalRows{batch.global_rows, batch.first_row, batch.row_stride};
  if (per_sample) refuse_noise_shape(op, shape, batch.rows);
  fail(
      "[{}] a dataset's get_batch draws random numbers that would depend on the number of ranks; "
      "draw them in get and call Dataset::get_batch, or give them the {} samples as their first "
      "dimension, or pass {{.per_sample = false}} if they are for the whole batch",
      op, batch.rows);
}

/// Turns rows of this rank's share into rows of the global batch. `batches` are those that this
/// rank has that many rows of.
GlobalRows rows_in_global_batch(const char* op, const GlobalRows& own,
                                const std::vector<BatchRecord>& batches) {
  const BatchRecord& batch = batches[0];
  for (const BatchRecord& other : batches) {
    if (other.global_rows == batch.global_rows) continue;
    fail(
        "[{}] the {} rows could come from a loader's global batch of {} or another's of {}; say "
        "which with a data::BatchScope",
        op, own.whole, batch.global_rows, other.global_rows);
  }
  return {batch.global_rows, batch.first_row + own.first * batch.row_stride, batch.row_stride};
}

}  // namespace

Array draw_noise(const char* op, const Shape& shape, std::optional<bool> per_sample,
                 const DrawNoise& draw) {
  Generator& generator = default_generator();
  if (const GeneratorScope* fetch = GeneratorScope::innermost()) {
    if (!fetch->batch) return draw(generator, {});
    return draw(generator, rows_in_get_batch(op, shape, per_sample, *fetch->batch));
  }
  if (!per_sample) require_unmasked_noise(op, shape);
  generator_moved = true;
  draw_history.move_to(generator.training_batches());
  const std::optional<IndexRange> part = current_batch().rows;
  if (part) rewind_for_micro_batch(generator);
  std::vector<BatchRecord> batches = candidate_batches(!is_grad_enabled());
  const bool is_distributed = !batches.empty() && batches[0].replicas > 1;
  if (per_sample == false || (!part && !is_distributed)) return draw(generator, {});
  if (!per_sample && !part && is_for_parameter(shape)) return draw(generator, {});

  const std::int64_t size = shape.empty() ? -1 : shape[0];
  const std::int64_t expected = part ? part->length : batches[0].rows;
  const bool fits_part = part && size == part->length;
  GlobalRows rows{fits_part ? part->whole : size, fits_part ? part->first : 0, 1};
  std::erase_if(batches, [&](const BatchRecord& batch) { return batch.rows != rows.whole; });
  const bool fits = fits_part || !batches.empty();
  if (per_sample && !fits) refuse_noise_shape(op, shape, expected);

  if (!per_sample && !draw_history.has_rows(shape, fits)) {
    // The rows may still be in there, flattened or in a later dimension. Then each micro-batch must
    // not get the same numbers, so the later ones get independent ones.
    const std::int64_t elements = product(shape);
    if (!part || part->first == 0 || expected == 0 || elements < 2 || elements % expected != 0)
      return draw(generator, {});
    Generator independent(mix(generator.digest(), part->first));
    draw(generator, {});
    return draw(independent, {});
  }
  if (is_distributed && !batches.empty()) {
    SeedStatus& status = seed_status();
    const bool is_global = per_sample || status.is_shared();
    (is_global ? status.drew_global_rows : status.drew_own_rows) = true;
    if (is_global) rows = rows_in_global_batch(op, rows, batches);
  }
  return draw(generator, rows);
}

void expect_parameter_noise(const std::shared_ptr<const std::vector<Shape>>& shapes) {
  stepped_shapes = shapes;
  stepped_batch = batch_in_use();
}

void begin_micro_batch_noise(std::int64_t index) {
  if (index != micro_batch_start.index + 1) micro_batch_start.generator.reset();
  if (index == 0) seed_status().masked_entries.clear();
  micro_batch_start.index = index;
  micro_batch_start.has_drawn = false;
}

void note_new_generator(const Generator* restored) {
  if (GeneratorScope::innermost() != nullptr) return;
  micro_batch_start.generator.reset();
  micro_batch_start.has_drawn = false;
  SeedStatus& status = seed_status();
  if (!status.compared_seed) return;
  const bool keeps_seed = restored != nullptr && restored->seed() == status.compared_seed;
  if (!status.reseeded_at) {
    if (!keeps_seed) status.reseeded_at = default_generator().digest();
  } else if (keeps_seed && restored->digest() == status.reseeded_at) {
    // The rank had only put its generator aside, as when it alone draws some examples.
    status.reseeded_at.reset();
  }
  if (status.reseeded_at) status.drew_own_rows = false;
}

bool take_generator_moved() { return std::exchange(generator_moved, false); }

void continue_from_stage(const Generator& other) {
  Generator& generator = default_generator();
  if (other.seed() != generator.seed()) return;
  draw_history.move_to(generator.training_batches());
  if (current_batch().rows) rewind_for_micro_batch(generator);
  generator.continue_from(other);
  generator_moved = true;
}

SeedStatus& seed_status() {
  thread_local SeedStatus status;
  return status;
}

struct NoiseState {
  Generator generator = default_generator();
  SeedStatus status = seed_status();
  DrawHistory history = draw_history;
  MicroBatchStart micro_batch = micro_batch_start;
  bool moved = generator_moved;
  decltype(stepped_shapes) shapes = stepped_shapes;
  decltype(stepped_batch) batch = stepped_batch;
};

std::shared_ptr<const NoiseState> copy_noise_state() {
  default_generator().seed_if_new_thread();  // Otherwise each restored copy would take a new seed.
  return std::make_shared<const NoiseState>();
}

void restore_noise_state(const NoiseState& state) {
  default_generator() = state.generator;
  seed_status() = state.status;
  draw_history = state.history;
  micro_batch_start = state.micro_batch;
  generator_moved = state.moved;
  stepped_shapes = state.shapes;
  stepped_batch = state.batch;
}

}  // namespace lockstep::detail
