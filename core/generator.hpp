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
  explicit Generator(std::uint64_t seed) : bits_(static_cast<std::uint32_t>(seed)) {}

  // `dtype` is float32 or float64. The arrays are on the CPU.
  Array uniform(const Shape& shape, DType dtype, double low, double high);
  Array normal(const Shape& shape, DType dtype);
  std::vector<std::int64_t> permutation(std::int64_t count);

 private:
  std::uint64_t draw64();
  template <class T>
  T draw_uniform();
  double draw_normal();
  template <class T>
  void fill_normal(T* values, std::int64_t count);

  std::mt19937 bits_;
  std::optional<double> spare_normal_;
};

/// The calling thread's generator, which `manual_seed` resets.
Generator& default_generator();

}  // namespace lockstep::detail
