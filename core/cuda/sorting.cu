// The GPU's sort is a merge sort. Each launch merges pairs of sorted runs into runs of twice the
// length, with one thread for each element. That is O(n log² n) work, in log n launches.

#include <utility>

#include <lockstep/core/cuda/launch.cuh>
#include <lockstep/core/kernels/sorting.hpp>

namespace lockstep::detail::cuda {
namespace {

/// An element's place in the merged run is the number of elements that come before it. It knows how
/// many of those are in its own run, and a binary search counts those in the other.
///
/// `from` and `to` hold positions within the rows of `values`. `from` is not read for runs of 1.
template <class T>
__global__ void merge_runs_kernel(const T* values, std::int64_t count, std::int64_t width,
                                  std::int64_t run, bool descending, const std::int64_t* from,
                                  std::int64_t* to) {
  for (std::int64_t item = first_item(); item < count; item += item_step()) {
    const std::int64_t i = item % width;
    const std::int64_t row_start = item - i;
    const auto key_at = [&](std::int64_t j) {
      const std::int64_t position = run == 1 ? j : from[row_start + j];
      return SortKey<Wide<T>>{widen(values[row_start + position]), position};
    };
    const auto key = key_at(i);
    const std::int64_t pair_start = i - i % (2 * run);
    const std::int64_t other_start = i - pair_start < run ? pair_start + run : pair_start;
    std::int64_t low = other_start;
    std::int64_t high = other_start + run < width ? other_start + run : width;
    while (low < high) {
      const std::int64_t middle = (low + high) / 2;
      if (comes_before(key_at(middle), key, descending)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    to[row_start + pair_start + i % run + (low - other_start)] = key.position;
  }
}

}  // namespace

void CudaBackend::sort(const SortJob& job) {
  const Array& values = job.values;
  const std::int64_t width = values.size(1);
  Array sorted = Array::empty(values.shape(), DType::Int64, values.device());
  Array merged = Array::empty_like(sorted);
  for (std::int64_t run = 1; run == 1 || run < width; run *= 2) {
    with_type(values.dtype(), [&]<class T>(T /*zero*/) {
      launch_for_items(*this, values.numel(), merge_runs_kernel<T>, values.data<T>(),
                       values.numel(), width, run, job.descending, sorted.data<std::int64_t>(),
                       merged.data<std::int64_t>());
    });
    std::swap(sorted, merged);
  }
  copy(sorted.slice(1, 0, job.order.size(1)), job.order);
}

}  // namespace lockstep::detail::cuda
