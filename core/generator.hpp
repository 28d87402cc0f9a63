#pragma once

#include <cstdint>
#include <optional>
#include <random>
#include <thread>
#include <vector>

#include <lockstep/core/array.hpp>
#include <lockstep/core/batch_record.hpp>

namespace lockstep::detail {

/// Says that row i of an array is row `first + i * stride` of one that has `whole` rows.
struct GlobalRows {
  std::int64_t whole, first, stride;
};

/// Draws the same random numbers as PyTorch's CPU generator; docs/pytorch.md gives the algorithms.
/// The numbers are drawn on the host for every device, so that CPU and GPU runs agree.
class Generator {
 public:
  explicit Generator(std::uint64_t seed) : seed_(seed) {}

  std::uint64_t seed() const { return seed_; }

  // These return arrays on the CPU. `dtype` must be float32 or float64. With `rows`, they return
  // those rows of the larger array, and move the generator past all of it.
  using Rows = std::optional<GlobalRows>;
  Array uniform(const Shape& shape, DType dtype, double low, double high, const Rows& rows = {});
  Array normal(const Shape& shape, DType dtype, const Rows& rows = {});
  Array integers(const Shape& shape, std::int64_t low, std::int64_t high, const Rows& rows = {});
  /// Draws normal numbers one by one, as PyTorch does for a tensor that is not contiguous.
  Array serial_normal(const Shape& shape, DType dtype);
  /// `Index` is `std::int64_t` or `std::uint32_t`. Both give the same order.
  template <class Index = std::int64_t>
  std::vector<Index> permutation(std::int64_t count);

  /// A hash that is equal for generators that will draw the same numbers next.
  std::uint64_t digest() const;
  /// Makes the next numbers those that `other`, which has the same seed, would draw. Dropout's
  /// counts stay as they are.
  void continue_from(const Generator& other);
  /// If this is the generator of a new thread that has not seeded itself, gives it its seed. Every
  /// draw does this first. Throws if the seed would depend on timing.
  void seed_if_new_thread();

  /// The key for the next dropout mask. It is a hash of the seed, the number of training batches so
  /// far and the number of dropout calls in this batch, and uses up no random numbers. So a rank
  /// that skips the forward pass of one batch has the same keys as the others in the next.
  std::uint64_t next_dropout_key();
  /// Counts one more training batch, and restarts the count of dropout calls.
  void begin_training_batch();
  std::uint64_t training_batches() const { return batches_; }
  /// The number of dropout calls in this batch. Micro-batches and pipeline stages set it, so that a
  /// layer gets the same key as it would in one pass over the whole batch and the whole model.
  std::uint64_t& dropout_calls() { return dropout_calls_; }

  /// The generator's whole state, in the layout that checkpoints store.
  std::vector<std::int64_t> state() const;
  /// The generator that had this state. Throws if the numbers do not have the layout of `state()`.
  static Generator from_state(const std::vector<std::int64_t>& state);

 private:
  friend Generator& default_generator();

  /// This is `std::mt19937` with words of 32 bits and not 64, which makes it faster.
  using Engine =
      std::mersenne_twister_engine<std::uint32_t, 32, 624, 397, 31, 0x9908b0df, 11, 0xffffffff, 7,
                                   0x9d2c5680, 15, 0xefc60000, 18, 1812433253>;

  Engine& engine();
  std::uint32_t draw32() { return (engine_ ? *engine_ : engine())(); }
  /// Moves past `words` draws of 32 bits.
  void skip(std::int64_t words);
  std::uint64_t draw64();
  template <class T>
  T draw_uniform();
  double draw_normal();
  template <class T>
  void fill_normal(const Array& out, const Rows& rows);
  /// Sets each element to `draw()`, which must use `words` draws of 32 bits.
  template <class Draw>
  void fill(const Array& out, const Rows& rows, std::int64_t words, const Draw& draw);

  std::uint64_t seed_;
  std::optional<Engine> engine_;  ///< Made at the first draw, as seeding takes microseconds.
  std::uint64_t batches_ = 0;
  std::uint64_t dropout_calls_ = 0;
  std::optional<double> spare_normal_;  ///< Box-Muller makes two numbers. This is the unused one.
  std::thread::id new_thread_;          ///< The thread, if any, that has yet to get its own seed.
};

/// The calling thread's generator, which `manual_seed` resets.
Generator& default_generator();

/// Resets the calling thread's generator. New threads derive their seeds from the main thread's.
void seed_default_generator(std::uint64_t seed);

/// Replaces the calling thread's default generator for as long as it lives. A loader fetches each
/// batch inside one, so that what a dataset draws does not disturb the program's own numbers. Each
/// sample is read inside another.
class GeneratorScope : NonCopyable {
 public:
  GeneratorScope(std::uint64_t seed, std::uint64_t sample_key);
  ~GeneratorScope();

  /// The calling thread's innermost scope, or null if it has none.
  static GeneratorScope* innermost();

  Generator generator;
  std::uint64_t sample_key;  ///< Each sample's seed is a hash of this and the sample's index.
  std::optional<BatchRecord> batch;  ///< The batch that is being fetched. A sample has none.
  /// For each row, a number that tells the repeats of a sample apart, and is 0 when it first comes.
  /// Rows beyond the end have 0.
  std::vector<std::uint64_t> repeats;

 private:
  GeneratorScope* outer_;
};

}  // namespace lockstep::detail
