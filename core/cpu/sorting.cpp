// The CPU's sort. Each thread takes whole rows.

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include <lockstep/core/cpu/cpu_backend.hpp>
#include <lockstep/core/cpu/order_key.hpp>
#include <lockstep/core/cpu/parallel.hpp>
#include <lockstep/core/kernels/sorting.hpp>

namespace lockstep::detail::cpu {
namespace {

/// Sorts by one byte of the value at a time, from the lowest up. Each pass keeps the order of equal
/// bytes, so the whole sort is stable. This is a least-significant-digit radix sort.
template <class Key>
void radix_sort(std::vector<SortKey<Key>>& keys, std::vector<SortKey<Key>>& spare) {
  spare.resize(keys.size());
  for (std::size_t byte = 0; byte < sizeof(Key); ++byte) {
    // Flipping the sign bit puts the negative values first.
    const auto digit = [byte](const SortKey<Key>& key) {
      return static_cast<std::uint8_t>((key.value ^ std::numeric_limits<Key>::min()) >> 8 * byte);
    };
    std::array<std::size_t, 256> starts{};
    for (const SortKey<Key>& key : keys) ++starts[digit(key)];
    if (starts[digit(keys[0])] == keys.size()) continue;
    std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), std::size_t{0});
    for (const SortKey<Key>& key : keys) spare[starts[digit(key)]++] = key;
    keys.swap(spare);
  }
}

/// Puts the first `count` keys in their sorted places, and leaves the others in any order.
template <class Key>
void sort_first_keys(std::vector<SortKey<Key>>& keys, std::vector<SortKey<Key>>& spare,
                     std::int64_t count) {
  const auto before = [](const SortKey<Key>& a, const SortKey<Key>& b) {
    return a.value < b.value || (a.value == b.value && a.position < b.position);
  };
  // A partial sort keeps a heap, which is slower than a whole sort unless it is small.
  if (count * 32 <= std::ssize(keys))
    return std::partial_sort(keys.begin(), keys.begin() + count, keys.end(), before);
  if (keys.size() < 64) return std::sort(keys.begin(), keys.end(), before);
  radix_sort(keys, spare);
}

}  // namespace

void CpuBackend::sort(const SortJob& job) {
  constexpr std::int64_t kWorkPerKey = 16;
  const std::int64_t width = job.values.size(1);
  const std::int64_t count = job.order.size(1);
  std::int64_t* order = job.order.data<std::int64_t>();
  with_type(job.values.dtype(), [&]<class T>(T /*zero*/) {
    using Key = OrderKey<T>;
    const auto sort_rows = [=, values = job.values.data<T>(), descending = job.descending](
                               std::int64_t begin, std::int64_t end) {
      const Key nan_key =
          descending ? std::numeric_limits<Key>::min() : std::numeric_limits<Key>::max();
      std::vector<SortKey<Key>> keys(width);
      std::vector<SortKey<Key>> spare;
      for (std::int64_t row = begin; row < end; ++row) {
        for (std::int64_t i = 0; i < width; ++i)
          keys[i] = {order_key(values[row * width + i], descending, nan_key), i};
        sort_first_keys(keys, spare, count);
        for (std::int64_t i = 0; i < count; ++i) order[row * count + i] = keys[i].position;
      }
    };
    parallel_for(job.values.size(0), width * kWorkPerKey, sort_rows);
  });
}

}  // namespace lockstep::detail::cpu
