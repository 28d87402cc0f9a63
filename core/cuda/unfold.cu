// The CUDA kernel of im2col, with one thread for each element of the result.

#include <lockstep/core/cuda/launch.cuh>
#include <lockstep/core/kernels/unfold.hpp>

namespace lockstep::detail::cuda {
namespace {

template <class T>
__global__ void unfold_kernel(Unfolding formulas, bool fold, const T* in, T* out,
                              std::int64_t count, std::int64_t width) {
  for (std::int64_t i = first_item(); i < count; i += item_step()) {
    if (fold) {
      formulas.fold(in, out, i / width, i % width);
    } else {
      formulas.unfold(in, out, i / width, i % width);
    }
  }
}

}  // namespace

void CudaBackend::unfold(const UnfoldJob& job) {
  const Array& out = job.out();
  with_float_type(out.dtype(), [&]<class T>(T /*zero*/) {
    launch_for_items(*this, out.numel(), unfold_kernel<T>, Unfolding(job), job.fold,
                     job.in().data<T>(), out.data<T>(), out.numel(), out.size(out.dim() - 1));
  });
}

}  // namespace lockstep::detail::cuda
