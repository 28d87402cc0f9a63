#pragma once

#include <cstdint>
#include <optional>
#include <random>
#include <vector>

#include <lockstep/core/array.hpp>

namespace lockstep::detail {

/// Draws the same random numbers as PyTorch's CPU generator; docs/pytorch.md gives the algorithms.
/// The numbers are drawn on the host for every device, so that CPU and GPU runs agree.
class Generator {
 public:
  explicit Generator(std::uint64_t seed) : seed_(seed) {}

  std::uint64_t seed() const { return seed_; }

  // These return arrays on the CPU. `dtype` must be float32 or float64.
  Array uniform(const Shape& shape, DType dtype, double low, double high);
  Array normal(const Shape& shape, DType dtype);
  Array integers(const Shape& shape, std::int64_t low, std::int64_t high);
  std::vector<std::int64_t> permutation(std::int64_t count);

  /// The key for the next dropout mask. It is a hash of the seed, the number of training batches so
  /// far and the number of dropout calls in this batch, and uses up no random numbers. So a rank
  /// that skips the forward pass of one batch has the same keys as the others in the next.
  std::uint64_t next_dropout_key();
  /// Counts one more training batch, and restarts the count of dropout calls.
  void begin_training_batch();
  /// The number of dropout calls in this batch. Micro-batches and pipeline stages set it, so that a
  /// layer gets the same key as it would in one pass over the whole batch and the whole model.
  std::uint64_t& dropout_calls() { return dropout_calls_; }

  /// The generator's whole state, in the layout that checkpoints store.
  std::vector<std::int64_t> state() const;
  /// The generator that had this state. Throws if the numbers do not have the layout of `state()`.
  static Generator from_state(const std::vector<std::int64_t>& state);

 private:
  std::uint32_t draw32();
  std::uint64_t draw64();
  template <class T>
  T draw_uniform();
  double draw_normal();
  template <class T>
  void fill_normal(T* values, std::int64_t count);

  std::uint64_t seed_;
  std::optional<std::mt19937> engine_;  ///< Made at the first draw, as seeding takes microseconds.
  std::uint64_t batches_ = 0;
  std::uint64_t dropout_calls_ = 0;
  std::optional<double> spare_normal_;  ///< Box-Muller makes two numbers. This is the unused one.
};

/// The calling thread's generator, which `manual_seed` resets.
Generator& default_generator();

/// Replaces the calling thread's default generator for as long as it lives. A loader fetches each
/// batch inside one, so that what a dataset draws does not disturb the program's own numbers.
class GeneratorScope : NonCopyable {
 public:
  GeneratorScope(std::uint64_t seed, std::uint64_t sample_key);
  ~GeneratorScope();

  /// The calling thread's innermost scope, or null if it has none.
  static GeneratorScope* innermost();

  Generator generator;
  const std::uint64_t sample_key;  ///< Each sample's seed is a hash of this and the sample's index.

 private:
  GeneratorScope* outer_;
};

}  // namespace lockstep::detail
