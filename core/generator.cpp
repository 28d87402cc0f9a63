#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <iterator>
#include <mutex>
#include <numbers>
#include <numeric>
#include <sstream>
#include <utility>

#include <unistd.h>

#include <lockstep/core/generator.hpp>
#include <lockstep/core/hash.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/thread_state.hpp>

namespace lockstep::detail {
namespace {

constexpr std::int64_t kNormalBlock = 16;

thread_local GeneratorScope* innermost_scope = nullptr;

/// The draws of 32 bits that one uniform number of type `T` uses.
template <class T>
constexpr std::int64_t kWordsPerNumber = std::is_same_v<T, float> ? 1 : 2;

/// What the seeds of new threads are made from.
struct ThreadSeeds {
  std::uint64_t main_seed = 0;
  std::uint64_t threads = 0;  ///< The number of threads that have taken a seed since.
  pid_t last_thread = 0;
};
std::mutex thread_seeds_mutex;
ThreadSeeds thread_seeds;

/// The number of elements in the array that `out` holds some rows of.
std::int64_t whole_numel(const Array& out, const Generator::Rows& rows) {
  return rows ? rows->whole * product(remove_dim(out.shape(), 0)) : out.numel();
}

/// Sets each element of `out` to `value_at(position)`, where the position counts in the whole
/// array. The positions come in rising order.
template <class ValueAt>
void fill_by_position(const Array& out, const Generator::Rows& rows, const ValueAt& value_at) {
  auto* next = out.data<decltype(value_at(0))>();
  const std::int64_t count = rows ? out.size(0) : 1;
  const std::int64_t width = count > 0 ? out.numel() / count : 0;
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t start = rows ? (rows->first + i * rows->stride) * width : 0;
    for (std::int64_t j = 0; j < width; ++j) *next++ = value_at(start + j);
  }
}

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

// New threads are numbered in the order of their first draws. That order repeats in a rerun if it
// is the order in which they were started, and Linux hands out thread ids in that order too.
void Generator::seed_if_new_thread() {
  if (new_thread_ != std::this_thread::get_id()) return;
  constexpr pid_t kWrapAround = 4096;  // An id that is lower by more comes from a new round of ids.
  const std::scoped_lock lock(thread_seeds_mutex);
  if (const pid_t lag = thread_seeds.last_thread - gettid(); lag > 0 && lag < kWrapAround) {
    fail(
        "[Generator] several threads draw random numbers without a seed of their own, so their "
        "numbers would depend on timing; call manual_seed in each, with a different seed");
  }
  thread_seeds.last_thread = gettid();
  seed_ = mix(thread_seeds.main_seed, thread_seeds.threads++);
  new_thread_ = {};
}

Generator::Engine& Generator::engine() {
  if (engine_) return *engine_;
  seed_if_new_thread();
  return engine_.emplace(static_cast<std::uint32_t>(seed_));
}

void Generator::skip(std::int64_t words) {
  if (words > 0) engine().discard(words);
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

template <class Draw>
void Generator::fill(const Array& out, const Rows& rows, std::int64_t words, const Draw& draw) {
  if (!rows) return fill_by_position(out, rows, [&](std::int64_t /*position*/) { return draw(); });
  std::int64_t passed = 0;
  fill_by_position(out, rows, [&](std::int64_t position) {
    skip((position - std::exchange(passed, position + 1)) * words);
    return draw();
  });
  skip((whole_numel(out, rows) - passed) * words);
}

template <class T>
void Generator::fill_normal(const Array& out, const Rows& rows) {
  const std::int64_t count = whole_numel(out, rows);
  std::array<T, kNormalBlock> block{};
  if (count < kNormalBlock) {
    std::generate_n(block.begin(), count, [this] { return static_cast<T>(draw_normal()); });
    return fill_by_position(out, rows, [&](std::int64_t position) { return block[position]; });
  }
  // If blocks do not fill the array, its last 16 elements come from a block that follows it.
  const std::int64_t tail = count % kNormalBlock != 0 ? kNormalBlock : 0;
  std::int64_t passed = 0;
  fill_by_position(out, rows, [&](std::int64_t position) {
    const bool in_tail = position >= count - tail;
    const std::int64_t start = in_tail ? count : position - position % kNormalBlock;
    if (start >= passed) {
      skip((start - std::exchange(passed, start + kNormalBlock)) * kWordsPerNumber<T>);
      std::ranges::generate(block, [this] { return draw_uniform<T>(); });
      make_block_normal(block.data());
    }
    return block[position - start + (in_tail ? tail : 0)];
  });
  skip((count + tail - passed) * kWordsPerNumber<T>);
}

Array Generator::uniform(const Shape& shape, DType dtype, double low, double high,
                         const Rows& rows) {
  Array out = Array::empty(shape, dtype);
  with_float_type(dtype, [&]<class T>(T /*zero*/) {
    const auto from = static_cast<T>(low);
    const T width = static_cast<T>(high) - from;
    if (low == 0)
      return fill(out, rows, kWordsPerNumber<T>, [&] { return draw_uniform<T>() * width; });
    // `fma` rounds once, as PyTorch does when it is built for a CPU with fused multiply-add.
    fill(out, rows, kWordsPerNumber<T>, [&] { return std::fma(draw_uniform<T>(), width, from); });
  });
  return out;
}

Array Generator::normal(const Shape& shape, DType dtype, const Rows& rows) {
  Array out = Array::empty(shape, dtype);
  with_float_type(dtype, [&]<class T>(T /*zero*/) { fill_normal<T>(out, rows); });
  return out;
}

Array Generator::serial_normal(const Shape& shape, DType dtype) {
  Array out = Array::empty(shape, dtype);
  with_float_type(dtype, [&]<class T>(T /*zero*/) {
    std::generate_n(out.data<T>(), out.numel(), [this] { return static_cast<T>(draw_normal()); });
  });
  return out;
}

Array Generator::integers(const Shape& shape, std::int64_t low, std::int64_t high,
                          const Rows& rows) {
  const std::uint64_t range = static_cast<std::uint64_t>(high) - low;
  const bool wide_draws = range >= 1U << 28;
  Array out = Array::empty(shape, DType::Int64);
  fill(out, rows, wide_draws ? 2 : 1,
       [&] { return static_cast<std::int64_t>((wide_draws ? draw64() : draw32()) % range + low); });
  return out;
}

template <class Index>
std::vector<Index> Generator::permutation(std::int64_t count) {
  std::vector<Index> order(count);
  std::iota(order.begin(), order.end(), Index{0});
  // Long permutations use 64-bit draws, since a 32-bit draw modulo `count` would be biased.
  const bool wide_draws = count >= std::int64_t{UINT32_MAX / 20};
  for (std::int64_t i = 0; i + 1 < count; ++i) {
    const std::uint64_t draw = wide_draws ? draw64() : draw32();
    std::swap(order[i], order[i + draw % (count - i)]);
  }
  return order;
}

template std::vector<std::int64_t> Generator::permutation(std::int64_t);
template std::vector<std::uint32_t> Generator::permutation(std::int64_t);

std::uint64_t Generator::digest() const {
  Generator copy = *this;
  copy.new_thread_ = {};
  return mix(copy.draw64(), std::bit_cast<std::uint64_t>(spare_normal_.value_or(0)));
}

void Generator::continue_from(const Generator& other) {
  engine_ = other.engine_;
  spare_normal_ = other.spare_normal_;
}

std::uint64_t Generator::next_dropout_key() {
  seed_if_new_thread();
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
  constexpr std::size_t kWords = Engine::state_size;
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
  thread_local Generator generator = [] {
    const std::scoped_lock lock(thread_seeds_mutex);
    Generator first(thread_seeds.main_seed);
    if (!is_main_thread()) first.new_thread_ = std::this_thread::get_id();
    return first;
  }();
  return innermost_scope != nullptr ? innermost_scope->generator : generator;
}

void seed_default_generator(std::uint64_t seed) {
  default_generator() = Generator(seed);
  if (innermost_scope != nullptr || !is_main_thread()) return;
  const std::scoped_lock lock(thread_seeds_mutex);
  thread_seeds = {.main_seed = seed};
}

GeneratorScope::GeneratorScope(std::uint64_t seed, std::uint64_t sample_key)
    : generator(seed), sample_key(sample_key), outer_(std::exchange(innermost_scope, this)) {}
GeneratorScope::~GeneratorScope() { innermost_scope = outer_; }
GeneratorScope* GeneratorScope::innermost() { return innermost_scope; }

}  // namespace lockstep::detail
