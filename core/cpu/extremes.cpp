// The CPU's argmax and argmin. Both look for the first of the largest keys, and a NaN has the
// largest key of all.

#include <array>

#include <lockstep/core/cpu/cpu_backend.hpp>
#include <lockstep/core/cpu/order_key.hpp>
#include <lockstep/core/cpu/row_team.hpp>

namespace lockstep::detail::cpu {
namespace {

constexpr std::int64_t kSearchBlock = 256;

template <class T>
OrderKey<T> extreme_key(T value, bool largest) {
  return order_key(value, !largest, std::numeric_limits<OrderKey<T>>::max());
}

/// Finds the block that holds the extreme, and then its position in that block.
template <class T>
std::int64_t extreme_of_row(const T* row, std::int64_t n, bool largest) {
  using Key = OrderKey<T>;
  Key best = extreme_key(row[0], largest);
  std::int64_t block = 0;
  for (std::int64_t start = 0; start < n; start += kSearchBlock) {
    Key most = best;
    const std::int64_t end = std::min(start + kSearchBlock, n);
    for (std::int64_t i = start; i < end; ++i) {
      const Key key = extreme_key(row[i], largest);
      most = key > most ? key : most;
    }
    block = most > best ? start : block;
    best = most;
  }
  const auto length = static_cast<Key>(std::min(kSearchBlock, n - block));
  Key first = length;
  const T* const values = row + block;
  for (Key i = 0; i < length; ++i) {
    const Key position = extreme_key(values[i], largest) == best ? i : length;
    first = position < first ? position : first;
  }
  return block + first;
}

/// Searches `width` adjacent columns at once, whose `n` rows lie `pitch` elements apart.
template <class T>
void extremes_of_columns(const T* band, std::int64_t n, std::int64_t pitch, std::int64_t width,
                         bool largest, std::int64_t* positions) {
  std::array<OrderKey<T>, kSearchBlock> best;
  std::fill_n(best.begin(), width, std::numeric_limits<OrderKey<T>>::min());
  std::fill_n(positions, width, 0);
  for (std::int64_t row = 0; row < n; ++row) {
#pragma omp simd
    for (std::int64_t j = 0; j < width; ++j) {
      const OrderKey<T> key = extreme_key(band[row * pitch + j], largest);
      const OrderKey<T> before = best[j];
      const std::int64_t position = positions[j];
      positions[j] = key > before ? row : position;
      best[j] = key > before ? key : before;
    }
  }
}

}  // namespace

void CpuBackend::arg_extreme(const Array& in, bool largest, const Array& out) {
  const std::int64_t n = in.size(1);
  const std::int64_t inner = in.size(2);
  const std::int64_t bands = divide_up(inner, kSearchBlock);
  auto* positions = out.data<std::int64_t>();
  with_type(in.dtype(), [&]<class T>(T /*zero*/) {
    const T* values = in.data<T>();
    const auto search = [=](std::int64_t i) {
      if (inner == 1) {
        positions[i] = extreme_of_row(values + i * n, n, largest);
        return;
      }
      const std::int64_t start = i % bands * kSearchBlock;
      extremes_of_columns(values + i / bands * n * inner + start, n, inner,
                          std::min(kSearchBlock, inner - start), largest,
                          positions + i / bands * inner + start);
    };
    for_each_row(in.size(0) * bands, n * std::min(inner, kSearchBlock), search);
  });
}

}  // namespace lockstep::detail::cpu
