// The CPU's running sums. Each is added up in order, by one thread.

#include <array>

#include <lockstep/core/cpu/cpu_backend.hpp>
#include <lockstep/core/cpu/parallel.hpp>
#include <lockstep/core/kernels/scan.hpp>

namespace lockstep::detail::cpu {
namespace {

/// The number of adjacent columns that are summed together, so that memory is read in order.
constexpr std::int64_t kScanBand = 64;

/// Sums `columns` adjacent columns of `n` elements, which lie `step` apart.
template <class T>
void scan_band(const T* in, T* out, std::int64_t n, std::int64_t step, std::int64_t columns) {
  if (columns == 1) {
    SumAccumulator<T> total = 0;  // A single total can stay in a register.
    for (std::int64_t j = 0; j < n; ++j) out[j * step] = static_cast<T>(total += in[j * step]);
    return;
  }
  std::array<SumAccumulator<T>, kScanBand> totals;
  std::fill_n(totals.begin(), columns, 0);
  for (std::int64_t j = 0; j < n; ++j) {
    for (std::int64_t i = 0; i < columns; ++i) {
      totals[i] += in[j * step + i];
      out[j * step + i] = static_cast<T>(totals[i]);
    }
  }
}

}  // namespace

void CpuBackend::scan(const ScanJob& job) {
  const std::int64_t n = job.in.size(1);
  const std::int64_t inner = job.in.size(2);
  const std::int64_t bands = divide_up(inner, kScanBand);
  with_scan_type(job.in.dtype(), [&]<class T>(T /*zero*/) {
    const T* in = job.in.data<T>();
    T* out = job.out.data<T>();
    const auto scan_bands = [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t item = begin; item < end; ++item) {
        const std::int64_t column = item % bands * kScanBand;
        const std::int64_t first = (item / bands * n + (job.reverse ? n - 1 : 0)) * inner + column;
        scan_band(in + first, out + first, n, job.reverse ? -inner : inner,
                  std::min(kScanBand, inner - column));
      }
    };
    parallel_for(job.in.size(0) * bands, n * std::min(kScanBand, inner), scan_bands);
  });
}

}  // namespace lockstep::detail::cpu
