// The CUDA kernels that fill and copy arrays.

#include <lockstep/core/cuda/launch.cuh>
#include <lockstep/core/kernels/joint_layout.hpp>

namespace lockstep::detail::cuda {
namespace {

template <class T>
__global__ void fill_kernel(JointLayout layout, T value, T* out) {
  for (std::int64_t i = first_item(); i < layout.count; i += item_step()) {
    out[layout.offsets_of(i)[0]] = value;
  }
}

template <class To, class From>
__global__ void copy_kernel(JointLayout layout, const From* in, To* out) {
  for (std::int64_t i = first_item(); i < layout.count; i += item_step()) {
    const JointLayout::PerArray at = layout.offsets_of(i);
    out[at[0]] = convert<To>(in[at[1]]);
  }
}

__global__ void iota_kernel(std::int64_t count, std::int64_t* out) {
  for (std::int64_t i = first_item(); i < count; i += item_step()) out[i] = i;
}

}  // namespace

void CudaBackend::fill(Scalar value, const Array& out) {
  with_type(out.dtype(), [&]<class T>(T /*zero*/) {
    launch_for_items(*this, out.numel(), fill_kernel<T>, JointLayout{&out}, convert<T>(value),
                     out.data<T>());
  });
}

void CudaBackend::copy(const Array& in, const Array& out) {
  if (in.dtype() == out.dtype() && in.is_contiguous() && out.is_contiguous()) {
    return check(cudaMemcpyAsync(out.data(), in.data(), out.bytes(), cudaMemcpyDeviceToDevice,
                                 compute_stream().use()));
  }
  with_type(out.dtype(), [&]<class To>(To /*zero*/) {
    with_type(in.dtype(), [&]<class From>(From /*zero*/) {
      launch_for_items(*this, out.numel(), copy_kernel<To, From>, JointLayout{&out, &in},
                       in.data<From>(), out.data<To>());
    });
  });
}

void CudaBackend::iota(const Array& out) {
  launch_for_items(*this, out.numel(), iota_kernel, out.numel(), out.data<std::int64_t>());
}

}  // namespace lockstep::detail::cuda
