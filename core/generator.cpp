#include <cmath>
#include <numbers>
#include <numeric>
#include <utility>

#include <lockstep/core/generator.hpp>

namespace lockstep::detail {
namespace {

constexpr std::int64_t kNormalBlock = 16;

/// Box-Muller: turns a block of uniform numbers into normal ones, pairing j with j + 8.
template <class T>
void make_block_normal(T* block) {
  constexpr std::int64_t kHalf = kNormalBlock / 2;
  for (std::int64_t j = 0; j < kHalf; ++j) {
    const T radius = std::sqrt(-2 * std::log(1 - block[j]));
    const T angle = 2 * std::numbers::pi_v<T> * block[j + kHalf];
    block[j] = radius * std::cos(angle);
    block[j + kHalf] = radius * std::sin(angle);
  }
}

}  // namespace

std::uint64_t Generator::draw64() {
  const std::uint64_t high = bits_();
  return high << 32 | bits_();
}

template <class T>
T Generator::draw_uniform() {
  constexpr std::uint64_t kSteps = std::uint64_t{1} << std::numeric_limits<T>::digits;
  const std::uint64_t bits = std::is_same_v<T, float> ? bits_() : draw64();
  return static_cast<T>(bits % kSteps) / static_cast<T>(kSteps);
}

double Generator::draw_normal() {
  if (spare_normal_) {
    const double spare = *spare_normal_;
    spare_normal_.reset();
    return spare;
  }
  const double angle = 2 * std::numbers::pi * draw_uniform<double>();
  const double radius = std::sqrt(-2 * std::log1p(-draw_uniform<double>()));
  spare_normal_ = radius * std::sin(angle);
  return radius * std::cos(angle);
}

template <class T>
void Generator::fill_normal(T* values, std::int64_t count) {
  if (count < kNormalBlock) {
    std::generate_n(values, count, [this] { return static_cast<T>(draw_normal()); });
    return;
  }
  const auto uniform = [this] { return draw_uniform<T>(); };
  std::generate_n(values, count, uniform);
  for (std::int64_t i = 0; i + kNormalBlock <= count; i += kNormalBlock) {
    make_block_normal(values + i);
  }
  if (count % kNormalBlock != 0) {
    T* last_block = values + count - kNormalBlock;
    std::generate_n(last_block, kNormalBlock, uniform);
    make_block_normal(last_block);
  }
}

Array Generator::uniform(const Shape& shape, DType dtype, double low, double high) {
  Array out = Array::empty(shape, dtype);
  with_float_type(dtype, [&]<class T>(T /*zero*/) {
    const auto from = static_cast<T>(low);
    const T width = static_cast<T>(high) - from;
    // One rounding, not two, as in PyTorch's builds for CPUs with fused multiply-add.
    std::generate_n(out.data<T>(), out.numel(),
                    [&] { return std::fma(draw_uniform<T>(), width, from); });
  });
  return out;
}

Array Generator::normal(const Shape& shape, DType dtype) {
  Array out = Array::empty(shape, dtype);
  with_float_type(dtype, [&]<class T>(T /*zero*/) { fill_normal(out.data<T>(), out.numel()); });
  return out;
}

std::vector<std::int64_t> Generator::permutation(std::int64_t count) {
  std::vector<std::int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  // From this length on, the remainder of a 32-bit draw would be noticeably uneven.
  const bool wide_draws = count >= std::int64_t{UINT32_MAX / 20};
  for (std::int64_t i = 0; i + 1 < count; ++i) {
    const std::uint64_t draw = wide_draws ? draw64() : bits_();
    std::swap(order[i], order[i + draw % (count - i)]);
  }
  return order;
}

Generator& default_generator() {
  thread_local Generator generator(0);
  return generator;
}

}  // namespace lockstep::detail
