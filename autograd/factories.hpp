#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <vector>

#include <lockstep/autograd/tensor.hpp>

namespace lockstep {

struct TensorOptions {
  std::optional<DType> dtype = {};  ///< float32, unless a function says otherwise.
  Device device = {};
  bool requires_grad = false;
};

namespace detail {
Tensor copy_from_host(const void* values, std::int64_t count, DType dtype, const Shape& shape);
}

/// Copies `values` into a CPU tensor of their type: float, double, bool, uint8_t, or any other
/// integer as int64. One size of `shape` may be -1.
template <class T>
  requires std::is_arithmetic_v<T>
Tensor tensor(const std::vector<T>& values, const Shape& shape = {-1}) {
  constexpr DType kDType = detail::dtype_for<T>();
  const auto copy = [&](const auto& stored) {
    return detail::copy_from_host(stored.data(), std::ssize(stored), kDType, shape);
  };
  if constexpr (kDType == DType::Bool) {
    return copy(std::vector<std::uint8_t>(values.begin(), values.end()));
  } else if constexpr (sizeof(T) == detail::element_size(kDType)) {
    return copy(values);
  } else {
    using Stored = std::conditional_t<kDType == DType::Int64, std::int64_t, double>;
    return copy(std::vector<Stored>(values.begin(), values.end()));
  }
}

template <class T>
  requires std::is_arithmetic_v<T>
Tensor tensor(std::initializer_list<T> values, const Shape& shape = {-1}) {
  return tensor(std::vector<T>(values), shape);
}

Tensor zeros(const Shape& shape, const TensorOptions& options = {});
Tensor ones(const Shape& shape, const TensorOptions& options = {});
/// The dtype follows the value: bool, int64 or float32.
Tensor full(const Shape& shape, Scalar value, const TensorOptions& options = {});
Tensor zeros_like(const Tensor& like);
Tensor ones_like(const Tensor& like);
Tensor full_like(const Tensor& like, Scalar value);
Tensor eye(std::int64_t size, const TensorOptions& options = {});

/// start, start + step, ... up to but not including `end`. int64 if all three are whole.
Tensor arange(Scalar start, Scalar end, Scalar step = 1, const TensorOptions& options = {});
Tensor arange(Scalar end, const TensorOptions& options = {});

/// Seeds the calling thread's generator, which then draws what PyTorch's does after
/// `torch.manual_seed(seed)`. A thread that never calls this has seed 0.
void manual_seed(std::uint64_t seed);
/// All that decides the calling thread's next random numbers, dropout's too, as int64.
Tensor get_rng_state();
void set_rng_state(const Tensor& state);
/// Uniform on [0, 1).
Tensor rand(const Shape& shape, const TensorOptions& options = {});
/// Standard normal.
Tensor randn(const Shape& shape, const TensorOptions& options = {});
/// Whole numbers from `low` up to but not including `high`, as int64.
Tensor randint(std::int64_t low, std::int64_t high, const Shape& shape,
               const TensorOptions& options = {});
/// 0 to count - 1 in a random order, as int64.
Tensor randperm(std::int64_t count, const TensorOptions& options = {});

}  // namespace lockstep
