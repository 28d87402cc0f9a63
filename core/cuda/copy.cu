#include <lockstep/core/cuda/launch.cuh>
#include <lockstep/core/joint_layout.hpp>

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
    out[at[0]] = functors::convert<To>(in[at[1]]);
  }
}

template <class T>
__global__ void gather_kernel(JointLayout row_layout, const T* in, std::int64_t in_rows,
                              std::int64_t pitch, const std::int64_t* rows, T* out,
                              std::int64_t count, BadIndex* bad) {
  for (std::int64_t i = first_item(); i < count; i += item_step()) {
    const std::int64_t position = i / row_layout.count;
    const std::int64_t row = rows[position];
    if (row >= 0 && row < in_rows) {
      out[i] = in[row * pitch + row_layout.offsets_of(i % row_layout.count)[0]];
    } else {
      out[i] = T{};
      report(bad, BadIndex::kRow, position, row, in_rows);
    }
  }
}

}  // namespace

void CudaBackend::fill(Scalar value, const Array& out) {
  with_type(out.dtype(), [&]<class T>(T /*zero*/) {
    launch_for_items(*this, out.numel(), fill_kernel<T>, JointLayout{&out},
                     functors::convert<T>(value), out.data<T>());
  });
}

void CudaBackend::copy(const Array& in, const Array& out) {
  if (in.dtype() == out.dtype() && in.is_contiguous() && out.is_contiguous()) {
    return check(cudaMemcpyAsync(out.data(), in.data(), out.bytes(), cudaMemcpyDeviceToDevice,
                                 compute_.use()));
  }
  with_type(out.dtype(), [&]<class To>(To /*zero*/) {
    with_type(in.dtype(), [&]<class From>(From /*zero*/) {
      launch_for_items(*this, out.numel(), copy_kernel<To, From>, JointLayout{&out, &in},
                       in.data<From>(), out.data<To>());
    });
  });
}

void CudaBackend::gather_rows(const Array& in, const Array& rows, const Array& out) {
  const Array first_row = in.select(0, 0);
  with_type(in.dtype(), [&]<class T>(T /*zero*/) {
    launch_for_items(*this, out.numel(), gather_kernel<T>, JointLayout{&first_row}, in.data<T>(),
                     in.size(0), in.strides()[0], rows.data<std::int64_t>(), out.data<T>(),
                     out.numel(), bad_index_);
  });
}

}  // namespace lockstep::detail::cuda
