// The CPU's sort. Each thread takes whole rows.

#include <algorithm>
#include <vector>

#include <lockstep/core/cpu/cpu_backend.hpp>
#include <lockstep/core/cpu/parallel.hpp>
#include <lockstep/core/kernels/sorting.hpp>

namespace lockstep::detail::cpu {
namespace {

/// Puts the first `count` keys in their sorted places, and leaves the others in any order.
template <class T>
void sort_first_keys(std::vector<SortKey<T>>& keys, std::int64_t count, bool descending) {
  const auto before = [descending](const SortKey<T>& a, const SortKey<T>& b) {
    return comes_before(a, b, descending);
  };
  // A partial sort keeps a heap, which is slower than a whole sort unless it is small.
  if (count * 8 > std::ssize(keys)) return std::sort(keys.begin(), keys.end(), before);
  std::partial_sort(keys.begin(), keys.begin() + count, keys.end(), before);
}

}  // namespace

void CpuBackend::sort(const SortJob& job) {
  constexpr std::int64_t kWorkPerKey = 16;
  const std::int64_t width = job.values.size(1);
  const std::int64_t count = job.order.size(1);
  std::int64_t* order = job.order.data<std::int64_t>();
  with_type(job.values.dtype(), [&]<class T>(T /*zero*/) {
    const T* values = job.values.data<T>();
    parallel_for(job.values.size(0), width * kWorkPerKey,
                 [&](std::int64_t begin, std::int64_t end) {
                   // int64 holds every integer type, so they can share one instance of the sort.
                   using Value = std::conditional_t<std::is_integral_v<T>, std::int64_t, Wide<T>>;
                   std::vector<SortKey<Value>> keys(width);
                   for (std::int64_t row = begin; row < end; ++row) {
                     for (std::int64_t i = 0; i < width; ++i)
                       keys[i] = {widen(values[row * width + i]), i};
                     sort_first_keys(keys, count, job.descending);
                     for (std::int64_t i = 0; i < count; ++i)
                       order[row * count + i] = keys[i].position;
                   }
                 });
  });
}

}  // namespace lockstep::detail::cpu
