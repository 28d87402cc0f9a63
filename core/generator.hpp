#pragma once

#include <cstdint>
#include <optional>
#include <random>
#include <vector>

#include <lockstep/core/array.hpp>

namespace lockstep::detail {

/// Random numbers equal to those of PyTorch's CPU generator; docs/pytorch.md gives the recipes.
/// They are drawn on the host for every device, so that CPU and GPU runs agree.
class Generator {
 public:
  explicit Generator(std::uint64_t seed) : seed_(seed) {}

  std::uint64_t seed() const { return seed_; }

  // `dtype` is float32 or float64. The arrays are on the CPU.
  Array uniform(const Shape& shape, DType dtype, double low, double high);
  Array normal(const Shape& shape, DType dtype);
  Array integers(const Shape& shape, std::int64_t low, std::int64_t high);
  std::vector<std::int64_t> permutation(std::int64_t count);

  /// Dropout draws nothing from the sequence above. Its keys count the training batches and the
  /// calls since the last one, so a rank that sits a batch out stays in step with the others.
  std::uint64_t next_dropout_key();
  void begin_training_batch();
  /// For a batch that is worked through in parts, each of which must count the same calls.
  std::uint64_t& dropout_calls() { return dropout_calls_; }

  std::vector<std::int64_t> state() const;
  /// Throws if `state` is not one.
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
  std::optional<std::mt19937> bits_;  ///< Seeding takes microseconds, so it waits for a draw.
  std::uint64_t batches_ = 0;
  std::uint64_t dropout_calls_ = 0;
  std::optional<double> spare_normal_;
};

/// The calling thread's generator, which `manual_seed` resets.
Generator& default_generator();

/// Gives the calling thread another default generator while it lives.
class GeneratorScope {
 public:
  explicit GeneratorScope(std::uint64_t seed);
  GeneratorScope(const GeneratorScope&) = delete;
  GeneratorScope& operator=(const GeneratorScope&) = delete;
  ~GeneratorScope();

  static bool is_active();

 private:
  Generator own_;
  Generator* outer_;
};

}  // namespace lockstep::detail
