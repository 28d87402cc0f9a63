// The CUDA kernels that fill and copy arrays.

#include <optional>

#include <lockstep/core/cuda/walk.cuh>
#include <lockstep/core/cuda/warp.cuh>

namespace lockstep::detail::cuda {
namespace {

template <class T, int length>
__global__ void fill_kernel(Walk<1> walk, T value, T* out) {
  for (std::int64_t i = first_item(); i < walk.packs; i += item_step())
    store_pack(out + walk.offsets_of(i)[0], repeat<length>(value));
  if (const std::int64_t i = walk.leftover(length); i < walk.elements) out[i] = value;
}

template <class To, class From, int length>
__global__ void copy_kernel(Walk<2> walk, const From* in, To* out) {
  for (std::int64_t i = first_item(); i < walk.packs; i += item_step()) {
    const auto at = walk.offsets_of(i);
    store_pack(out + at[0], convert_pack<To>(load_pack<length>(in + at[1])));
  }
  if (const std::int64_t i = walk.leftover(length); i < walk.elements) out[i] = convert<To>(in[i]);
}

/// A copy of long rows that cannot be moved in packs, such as rows of an odd length. They are cut
/// into segments, so that a warp finds its offsets only once for many elements.
struct RowSegments {
  static constexpr int kThreadElements = 8, kLength = kThreadElements * kWarpLanes;

  static std::optional<RowSegments> of(const JointLayout& layout) {
    if (layout.sizes[0] < kLength) return std::nullopt;
    JointLayout segments = layout;
    segments.sizes[0] = divide_up(layout.sizes[0], kLength);
    segments.count = layout.count / layout.sizes[0] * segments.sizes[0];
    segments.strides[0].values[2] = 1;
    for (std::int64_t& stride : segments.strides[0].values) stride *= kLength;
    return RowSegments{Walk<3>(segments), layout.sizes[0], layout.strides[0][0],
                       layout.strides[0][1]};
  }

  /// Gives a segment's offset in the output and in the input, and its first column.
  Walk<3> segments;
  std::int64_t columns, out_stride, in_stride;
};

template <class T>
__global__ void copy_segments_kernel(RowSegments copy, const T* in, T* out) {
  for (std::int64_t s = first_item() / kWarpLanes; s < copy.segments.elements;
       s += item_step() / kWarpLanes) {
    const auto at = copy.segments.offsets_of(s);
    const std::int64_t left = copy.columns - at[2];
    for_each_loaded<RowSegments::kThreadElements>(
        own_lane(), left < RowSegments::kLength ? static_cast<int>(left) : RowSegments::kLength,
        kWarpLanes, [&](int i) { return in[at[1] + i * copy.in_stride]; },
        [&](int i, T value) { out[at[0] + i * copy.out_stride] = value; });
  }
}

/// A copy whose output is contiguous along one dimension, its columns, and whose input is along
/// another, its rows. Those two dimensions are cut into square tiles.
struct Transposition {
  static constexpr int kSide = 32;

  /// Returns nothing if the copy is not of that kind, or if its tiles would be nearly empty.
  static std::optional<Transposition> of(const JointLayout& layout) {
    const auto contiguous_dim = [&](int array) {
      int d = layout.dims - 1;
      while (d >= 0 && (layout.strides[d][array] != 1 || layout.sizes[d] < kSide / 2)) --d;
      return d;
    };
    const int across = contiguous_dim(0);
    const int down = contiguous_dim(1);
    if (across < 0 || down < 0 || across == down) return std::nullopt;
    JointLayout tiles = layout;
    tiles.strides[down].values[2] = tiles.strides[across].values[3] = 1;
    for (const int d : {down, across}) {
      tiles.sizes[d] = divide_up(layout.sizes[d], kSide);
      tiles.count = tiles.count / layout.sizes[d] * tiles.sizes[d];
      for (std::int64_t& stride : tiles.strides[d].values) stride *= kSide;
    }
    return Transposition{Walk<4>(tiles), layout.sizes[down], layout.sizes[across],
                         layout.strides[down][0], layout.strides[across][1]};
  }

  /// Gives a tile's offset in the output and in the input, its first row, and its first column.
  Walk<4> tiles;
  std::int64_t rows, columns;
  std::int64_t out_row_stride, in_column_stride;
};

/// A block reads a tile down its columns into shared memory, and writes it along its rows. So a
/// warp's reads and its writes are both coalesced.
template <class To, class From>
__global__ void transpose_kernel(Transposition copy, const From* in, To* out) {
  constexpr int kSide = Transposition::kSide;
  // The extra column spreads the elements of a column over all the banks of shared memory.
  __shared__ To tile[kSide][kSide + 1];
  const int lane = static_cast<int>(threadIdx.x % kSide);
  const int warp = static_cast<int>(threadIdx.x / kSide);
  for (std::int64_t t = blockIdx.x; t < copy.tiles.elements; t += gridDim.x) {
    const auto at = copy.tiles.offsets_of(t);
    const std::int64_t rows = copy.rows - at[2];
    const std::int64_t columns = copy.columns - at[3];
#pragma unroll
    for (int first = 0; first < kSide; first += kBlockThreads / kSide) {
      if (const int column = first + warp; lane < rows && column < columns)
        tile[lane][column] = convert<To>(in[at[1] + column * copy.in_column_stride + lane]);
    }
    __syncthreads();
#pragma unroll
    for (int first = 0; first < kSide; first += kBlockThreads / kSide) {
      if (const int row = first + warp; row < rows && lane < columns)
        out[at[0] + row * copy.out_row_stride + lane] = tile[row][lane];
    }
    __syncthreads();
  }
}

template <class To, class From>
void launch_copy(CudaBackend& backend, const Array& in, const Array& out) {
  constexpr int kLength = std::min(kPackLength<To>, kPackLength<From>);
  const JointLayout layout{&out, &in};
  if (const auto copy = Transposition::of(layout)) {
    return launch_for_tiles(backend, copy->tiles.elements, transpose_kernel<To, From>, *copy,
                            in.data<From>(), out.data<To>());
  }
  const bool takes_packs =
      lies_in_packs(layout, 0, out, kLength) && lies_in_packs(layout, 1, in, kLength);
  // Only the common case has this kernel, since every pair of dtypes would take long to compile.
  if constexpr (std::is_same_v<To, From>) {
    if (const auto copy = takes_packs ? std::nullopt : RowSegments::of(layout)) {
      return launch_for_items(backend, copy->segments.elements * kWarpLanes,
                              copy_segments_kernel<To>, *copy, in.data<To>(), out.data<To>());
    }
  }
  const int length = takes_packs ? kLength : 1;
  launch_for_items(backend, divide_up(layout.count, length),
                   takes_packs ? copy_kernel<To, From, kLength> : copy_kernel<To, From, 1>,
                   Walk<2>(layout, length), in.data<From>(), out.data<To>());
}

__global__ void iota_kernel(std::int64_t count, std::int64_t* out) {
  for (std::int64_t i = first_item(); i < count; i += item_step()) out[i] = i;
}

}  // namespace

void CudaBackend::fill(Scalar value, const Array& out) {
  const JointLayout layout{&out};
  with_type(out.dtype(), [&]<class T>(T /*zero*/) {
    const int length = lies_in_packs(layout, 0, out, kPackLength<T>) ? kPackLength<T> : 1;
    launch_for_items(*this, divide_up(layout.count, length),
                     length > 1 ? fill_kernel<T, kPackLength<T>> : fill_kernel<T, 1>,
                     Walk<1>(layout, length), convert<T>(value), out.data<T>());
  });
}

void CudaBackend::copy(const Array& in, const Array& out) {
  if (in.dtype() == out.dtype() && in.is_contiguous() && out.is_contiguous()) {
    return check(cudaMemcpyAsync(out.data(), in.data(), out.bytes(), cudaMemcpyDeviceToDevice,
                                 compute_stream().use()));
  }
  with_type(out.dtype(), [&]<class To>(To /*zero*/) {
    with_type(in.dtype(),
              [&]<class From>(From /*zero*/) { launch_copy<To, From>(*this, in, out); });
  });
}

void CudaBackend::iota(const Array& out) {
  launch_for_items(*this, out.numel(), iota_kernel, out.numel(), out.data<std::int64_t>());
}

}  // namespace lockstep::detail::cuda
