// The CUDA kernels that gather and scatter by index.

#include <lockstep/core/cuda/launch.cuh>
#include <lockstep/core/kernels/joint_layout.hpp>

namespace lockstep::detail::cuda {
namespace {

template <class T>
__global__ void gather_rows_kernel(JointLayout row_layout, const T* in, std::int64_t in_rows,
                                   std::int64_t pitch, const std::int64_t* rows, T* out,
                                   std::int64_t count, BadIndex::Kind op, BadIndex* bad) {
  for (std::int64_t i = first_item(); i < count; i += item_step()) {
    const std::int64_t position = i / row_layout.count;
    const std::int64_t row = rows[position];
    if (row >= 0 && row < in_rows) {
      out[i] = in[row * pitch + row_layout.offsets_of(i % row_layout.count)[0]];
    } else {
      out[i] = T{};
      report(bad, op, position, row, in_rows);
    }
  }
}

/// A strided index array of shape [outer, count, inner], whose values must lie in [0, limit).
struct Index {
  Index(const Array& index, std::int64_t limit)
      : values(index.data<std::int64_t>()),
        outer(index.size(0)),
        count(index.size(1)),
        inner(index.size(2)),
        limit(limit),
        strides{index.strides()[0], index.strides()[1], index.strides()[2]} {}

  __device__ std::int64_t at(std::int64_t o, std::int64_t j, std::int64_t i) const {
    return values[o * strides[0] + j * strides[1] + i * strides[2]];
  }

  const std::int64_t* values;
  std::int64_t outer, count, inner, limit;
  std::int64_t strides[3];
};

template <class T>
__global__ void gather_kernel(Index index, const T* in, T* out, BadIndex* bad) {
  for (std::int64_t item = first_item(); item < index.outer * index.count * index.inner;
       item += item_step()) {
    const std::int64_t i = item % index.inner;
    const std::int64_t j = item / index.inner % index.count;
    const std::int64_t o = item / index.inner / index.count;
    const std::int64_t chosen = index.at(o, j, i);
    const bool good = chosen >= 0 && chosen < index.limit;
    out[item] = good ? in[(o * index.limit + chosen) * index.inner + i] : T{};
    if (!good) report(bad, BadIndex::kGather, j, chosen, index.limit);
  }
}

/// Each element of `out` is written by only one thread, which adds its terms in order of j. That
/// needs no atomics, so every run gives the same bits.
///
/// `shares` threads, a power of two, work on each (o, i). Each scans all the indices, and handles
/// those that equal its own number modulo `shares`. An index out of range is skipped, since the
/// forward pass has reported it.
template <class T>
__global__ void scatter_add_kernel(Index index, std::int64_t shares, const T* in, T* out) {
  for (std::int64_t item = first_item(); item < index.outer * shares * index.inner;
       item += item_step()) {
    const std::int64_t i = item % index.inner;
    const std::int64_t share = item / index.inner % shares;
    const std::int64_t o = item / index.inner / shares;
    for (std::int64_t j = 0; j < index.count; ++j) {
      const std::int64_t chosen = index.at(o, j, i);
      if (chosen < 0 || chosen >= index.limit || (chosen & (shares - 1)) != share) continue;
      out[(o * index.limit + chosen) * index.inner + i] +=
          in[(o * index.count + j) * index.inner + i];
    }
  }
}

}  // namespace

void CudaBackend::gather_rows(const Array& in, const Array& rows, const Array& out,
                              BadIndex::Kind op) {
  const Array first_row = in.select(0, 0);
  with_type(in.dtype(), [&]<class T>(T /*zero*/) {
    launch_for_items(*this, out.numel(), gather_rows_kernel<T>, JointLayout{&first_row},
                     in.data<T>(), in.size(0), in.strides()[0], rows.data<std::int64_t>(),
                     out.data<T>(), out.numel(), op, errors_.slot());
  });
}

void CudaBackend::gather(const Array& in, const Array& index, const Array& out) {
  with_type(in.dtype(), [&]<class T>(T /*zero*/) {
    launch_for_items(*this, out.numel(), gather_kernel<T>, Index(index, in.size(1)), in.data<T>(),
                     out.data<T>(), errors_.slot());
  });
}

void CudaBackend::scatter_add(const Array& in, const Array& index, const Array& out) {
  const std::int64_t columns = index.size(0) * index.size(2);
  std::int64_t shares = 1;
  while (2 * shares <= out.size(1) && 2 * shares * columns <= max_blocks() * kBlockThreads)
    shares *= 2;
  with_float_type(in.dtype(), [&]<class T>(T /*zero*/) {
    launch_for_items(*this, columns * shares, scatter_add_kernel<T>, Index(index, out.size(1)),
                     shares, in.data<T>(), out.data<T>());
  });
}

}  // namespace lockstep::detail::cuda
