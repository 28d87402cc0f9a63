// The CPU's loops over the formulas of im2col.

#include <lockstep/core/cpu/cpu_backend.hpp>
#include <lockstep/core/cpu/parallel.hpp>
#include <lockstep/core/kernels/unfold.hpp>

namespace lockstep::detail::cpu {

void CpuBackend::unfold(const UnfoldJob& job) {
  const std::int64_t width = job.out().size(job.out().dim() - 1);
  const std::int64_t lines = job.out().numel() / width;
  with_float_type(job.images.dtype(), [&]<class T>(T /*zero*/) {
    const T* in = job.in().data<T>();
    T* out = job.out().data<T>();
    parallel_for(lines, job.columns.numel() / lines, [&](std::int64_t begin, std::int64_t end) {
      const Unfolding formulas(job);
      for (std::int64_t line = begin; line < end; ++line) {
        if (job.fold) {
          for (std::int64_t i = 0; i < width; ++i) formulas.fold(in, out, line, i);
        } else {
          for (std::int64_t i = 0; i < width; ++i) formulas.unfold(in, out, line, i);
        }
      }
    });
  });
}

}  // namespace lockstep::detail::cpu
