#include <lockstep/core/cuda/row_team.cuh>
#include <lockstep/core/kernels/attention_rows.hpp>

namespace lockstep::detail::cuda {

void CudaBackend::attend(const AttentionJob& job) {
  const auto launch = [&]<class T>(T /*zero*/) {
    const AttentionRows<T> all(job);
    launch_for_rows(*this, all.count, all.first.width, all);
  };
  if (job.weights.dtype() == DType::BFloat16) return launch(BFloat16{});
  with_float_type(job.weights.dtype(), launch);
}

}  // namespace lockstep::detail::cuda
