#include <bit>
#include <cmath>
#include <iterator>
#include <numbers>
#include <numeric>
#include <sstream>
#include <utility>

#include <lockstep/core/generator.hpp>
#include <lockstep/core/hash.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep::detail {
namespace {

constexpr std::int64_t kNormalBlock = 16;

thread_local GeneratorScope* innermost_scope = nullptr;

/// Turns a block of 16 uniform numbers into normal ones with the Box-Muller transform. As in
/// PyTorch, number j is paired with number j + 8.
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

std::uint32_t Generator::draw32() {
  if (!engine_) engine_.emplace(static_cast<std::uint32_t>(seed_));
  return (*engine_)();
}

std::uint64_t Generator::draw64() {
  const std::uint64_t high = draw32();
  return high << 32 | draw32();
}

template <class T>
T Generator::draw_uniform() {
  constexpr std::uint64_t kSteps = std::uint64_t{1} << std::numeric_limits<T>::digits;
  const std::uint64_t bits = std::is_same_v<T, float> ? draw32() : draw64();
  return static_cast<T>(bits % kSteps) / static_cast<T>(kSteps);
}

double Generator::draw_normal() {
  if (spare_normal_) return *std::exchange(spare_normal_, std::nullopt);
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
    // `fma` rounds once, as PyTorch does when it is built for a CPU with fused multiply-add.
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

Array Generator::integers(const Shape& shape, std::int64_t low, std::int64_t high) {
  const std::uint64_t range = static_cast<std::uint64_t>(high) - low;
  Array out = Array::empty(shape, DType::Int64);
  std::generate_n(out.data<std::int64_t>(), out.numel(), [&] {
    return static_cast<std::int64_t>((range >= 1U << 28 ? draw64() : draw32()) % range + low);
  });
  return out;
}

std::vector<std::int64_t> Generator::permutation(std::int64_t count) {
  std::vector<std::int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  // Long permutations use 64-bit draws, since a 32-bit draw modulo `count` would be biased.
  const bool wide_draws = count >= std::int64_t{UINT32_MAX / 20};
  for (std::int64_t i = 0; i + 1 < count; ++i) {
    const std::uint64_t draw = wide_draws ? draw64() : draw32();
    std::swap(order[i], order[i + draw % (count - i)]);
  }
  return order;
}

std::uint64_t Generator::next_dropout_key() {
  return mix(mix(mix(0, seed_), batches_), dropout_calls_++);
}

void Generator::begin_training_batch() {
  ++batches_;
  dropout_calls_ = 0;
}

// Checkpoints store this layout, so it must not change. Five numbers come first. The state of the
// Mersenne Twister follows, if anything has been drawn from it.
std::vector<std::int64_t> Generator::state() const {
  std::vector<std::int64_t> numbers{
      static_cast<std::int64_t>(seed_), static_cast<std::int64_t>(batches_),
      static_cast<std::int64_t>(dropout_calls_), spare_normal_ ? 1 : 0,
      std::bit_cast<std::int64_t>(spare_normal_.value_or(0))};
  std::stringstream text;
  text.imbue(std::locale::classic());
  if (engine_) text << *engine_;
  numbers.insert(numbers.end(), std::istream_iterator<std::int64_t>(text), {});
  return numbers;
}

Generator Generator::from_state(const std::vector<std::int64_t>& state) {
  constexpr std::size_t kHeader = 5;
  constexpr std::size_t kWords = std::mt19937::state_size;
  const bool has_twister = state.size() == kHeader + kWords + 1 && state.back() >= 0 &&
                           state.back() <= std::int64_t{kWords};
  if (state.size() != kHeader && !has_twister)
    fail("[set_rng_state] these {} numbers are not a state that get_rng_state gave", state.size());
  Generator generator(state[0]);
  generator.batches_ = state[1];
  generator.dropout_calls_ = state[2];
  if (state[3] != 0) generator.spare_normal_ = std::bit_cast<double>(state[4]);
  std::stringstream text;
  text.imbue(std::locale::classic());
  for (std::size_t i = kHeader; i < state.size(); ++i) text << state[i] << ' ';
  if (has_twister) text >> generator.engine_.emplace();
  return generator;
}

Generator& default_generator() {
  thread_local Generator generator(0);
  return innermost_scope != nullptr ? innermost_scope->generator : generator;
}

GeneratorScope::GeneratorScope(std::uint64_t seed, std::uint64_t sample_key)
    : generator(seed), sample_key(sample_key), outer_(std::exchange(innermost_scope, this)) {}
GeneratorScope::~GeneratorScope() { innermost_scope = outer_; }
GeneratorScope* GeneratorScope::innermost() { return innermost_scope; }

}  // namespace lockstep::detail
