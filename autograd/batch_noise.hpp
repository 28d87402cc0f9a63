#pragma once

// Gives each sample of a batch the random numbers that it would get on one rank.
//
// A random tensor whose first dimension has this rank's rows is noise for those samples. The rank
// then moves its generator past the numbers of the whole global batch, and keeps its own rows. So
// ranks with one seed stay at the same place in one stream, and any other tensor is alike on all.
// Every micro-batch draws from the place at which the first one did.
//
// Ranks with different seeds draw only their own rows. distributed/ddp/seed_check.hpp finds out
// which is the case.

#include <functional>
#include <map>
#include <memory>
#include <optional>

#include <lockstep/core/generator.hpp>

namespace lockstep::detail {

/// Draws an array, or the given rows of a larger one.
using DrawNoise = std::function<Array(Generator&, const Generator::Rows&)>;

/// Calls `draw` for the array of that `shape` that the calling thread should get next.
/// `TensorOptions` describes `per_sample`.
Array draw_noise(const char* op, const Shape& shape, std::optional<bool> per_sample,
                 const DrawNoise& draw);

/// Notes that backward has given gradients to parameters of these shapes. Until the next batch, a
/// draw of such a shape is noise for a parameter, even if its first dimension equals the rows.
void expect_parameter_noise(const std::shared_ptr<const std::vector<Shape>>& shapes);
/// Notes that micro-batch number `index` of a batch starts.
void begin_micro_batch_noise(std::int64_t index);
/// Notes that the calling thread's generator is about to become `restored`, or else to be seeded.
void note_new_generator(const Generator* restored = nullptr);

/// Whether the calling thread's generator has moved since the last call. If so, a pipeline's stage
/// passes it on, so that the stages draw one after another, as the layers do on one rank.
bool take_generator_moved();
/// Goes on drawing where another stage has stopped, unless that one has another seed.
void continue_from_stage(const Generator& other);

/// What a rank knows about the other ranks' seeds, and what it has drawn since they were compared.
struct SeedStatus {
  std::optional<std::uint64_t> compared_seed = {};  ///< This rank's seed at the last comparison.
  bool was_shared = false;                          ///< Whether all ranks had that seed.
  /// If the rank has been seeded since, its generator's digest just before.
  std::optional<std::uint64_t> reseeded_at = {};
  bool drew_global_rows = false;  ///< Whether it took its rows from the global batch's noise.
  bool drew_own_rows = false;     ///< Whether it drew its rows of a shared batch by themselves.
  /// For each call of dropout on `x[mask]` in batch number `masked_batch`, the entries that the
  /// mask has chosen of every sample. See masked_rows.hpp.
  std::map<std::uint64_t, std::int64_t> masked_entries = {};
  std::uint64_t masked_batch = 0;

  /// Whether all ranks are known to have this rank's seed.
  bool is_shared() const { return was_shared && !reseeded_at; }
};

/// The calling thread's status.
SeedStatus& seed_status();

/// All that decides which random numbers and dropout masks a thread gets next.
struct NoiseState;
/// Returns a copy of the calling thread's state.
std::shared_ptr<const NoiseState> copy_noise_state();
/// Makes the calling thread draw what it would have drawn when `state` was copied.
void restore_noise_state(const NoiseState& state);

}  // namespace lockstep::detail
