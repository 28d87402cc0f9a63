// The GPU's running sums. Each column is cut into chunks, and one thread takes each chunk. It first
// adds up its chunk. The running sums of those totals then tell it what to start from. The order of
// the additions depends only on the shape, so every run gives the same bits.

#include <lockstep/core/cuda/launch.cuh>
#include <lockstep/core/kernels/scan.hpp>

namespace lockstep::detail::cuda {
namespace {

/// Cuts [outer, n, inner] into chunks along n. They are numbered as in [outer, chunks, inner].
struct ScanChunks {
  static constexpr std::int64_t kLength = 32;

  explicit ScanChunks(const ScanJob& job)
      : n(job.in.size(1)),
        inner(job.in.size(2)),
        per_column(divide_up(n, kLength)),
        count(job.in.size(0) * per_column * inner),
        reverse(job.reverse) {}

  /// Returns how many chunks of its column come before this one.
  __device__ std::int64_t earlier(std::int64_t chunk) const { return chunk / inner % per_column; }

  /// Calls `visit` with the offset of each element of the chunk, in the order of the sums.
  template <class Visit>
  __device__ void for_each(std::int64_t chunk, Visit visit) const {
    const std::int64_t column = chunk / inner / per_column * n * inner + chunk % inner;
    const std::int64_t first = earlier(chunk) * kLength;
    for (std::int64_t j = first; j < n && j < first + kLength; ++j)
      visit(column + (reverse ? n - 1 - j : j) * inner);
  }

  std::int64_t n, inner, per_column, count;
  bool reverse;
};

template <class T>
__global__ void chunk_totals_kernel(ScanChunks chunks, const T* in, SumAccumulator<T>* totals) {
  for (std::int64_t chunk = first_item(); chunk < chunks.count; chunk += item_step()) {
    SumAccumulator<T> total = 0;
    chunks.for_each(chunk, [&](std::int64_t at) { total += in[at]; });
    totals[chunk] = total;
  }
}

/// `ends` holds the running sum at the end of each chunk.
template <class T>
__global__ void scan_chunks_kernel(ScanChunks chunks, const T* in, const SumAccumulator<T>* ends,
                                   T* out) {
  for (std::int64_t chunk = first_item(); chunk < chunks.count; chunk += item_step()) {
    SumAccumulator<T> total = chunks.earlier(chunk) > 0 ? ends[chunk - chunks.inner] : 0;
    chunks.for_each(chunk, [&](std::int64_t at) {
      total += in[at];
      out[at] = static_cast<T>(total);
    });
  }
}

}  // namespace

void CudaBackend::scan(const ScanJob& job) {
  const ScanChunks chunks(job);
  with_scan_type(job.in.dtype(), [&]<class T>(T /*zero*/) {
    using Total = SumAccumulator<T>;
    Array ends;
    if (chunks.per_column > 1) {
      const Array totals = Array::empty({job.in.size(0), chunks.per_column, chunks.inner},
                                        dtype_for<Total>(), job.in.device());
      launch_for_items(*this, chunks.count, chunk_totals_kernel<T>, chunks, job.in.data<T>(),
                       totals.data<Total>());
      ends = Array::empty_like(totals);
      scan({totals, false, ends});
    }
    launch_for_items(*this, chunks.count, scan_chunks_kernel<T>, chunks, job.in.data<T>(),
                     ends.data<Total>(), job.out.data<T>());
  });
}

}  // namespace lockstep::detail::cuda
