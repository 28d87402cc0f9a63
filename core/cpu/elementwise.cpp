// The CPU loop that runs every elementwise op, and every copy.
//
// Each functor is compiled only for contiguous rows. Other operands are copied through
// small buffers. So every case is vectorised, and a new functor adds little machine code.

#include <cstring>
#include <tuple>

#include <lockstep/core/cpu/cpu_backend.hpp>
#include <lockstep/core/cpu/simd.hpp>
#include <lockstep/core/cpu/strided_loop.hpp>
#include <lockstep/core/cpu/thread_room.hpp>

namespace lockstep::detail::cpu {
namespace {

/// Computes `length` adjacent results. The arrays are the output and the three inputs.
using DenseKernel = void (*)(const std::array<std::byte*, 4>& arrays, std::int64_t length);

template <class Function, class T, class Out>
void dense_kernel(const std::array<std::byte*, 4>& arrays, std::int64_t length) {
  const auto input = [&](int i) { return reinterpret_cast<const T*>(arrays[i]); };
  vectorized(
      [length, out = reinterpret_cast<Out*>(arrays[0]), x = input(1), y = input(2), z = input(3)] {
#pragma omp simd
        for (std::int64_t i = 0; i < length; ++i) out[i] = Function{}(x[i], y[i], z[i]);
      });
}

struct TileBuffers {
  alignas(64) std::array<std::array<std::byte, kTileBytes>, 4> of_array;
};

/// An elementwise job without its types, so that all functors and dtypes share this code.
struct TiledMap {
  /// Computes the tiles from `begin` up to `end`.
  void run(std::int64_t begin, std::int64_t end) const {
    auto& buffers = room_of_this_thread<TileBuffers>().of_array;
    // Where each buffer was filled from, and with how many elements.
    std::array<std::pair<std::byte*, std::int64_t>, 4> filled{};
    loop.for_each_tile(begin, end, [&](const StridedLoop::PerArray& at, TileSize size) {
      std::array<std::byte*, 4> rows{};
      std::array<std::int64_t, 4> pitch{};  // The bytes from one row to the next.
      bool is_one_run = true;
      for (int i = 0; i <= inputs; ++i) {
        const std::int64_t bytes = i == 0 ? out_bytes : in_bytes;
        const TileStrides strides = loop.strides(i);
        std::byte* const tile = first[i] + at[i] * bytes;
        const bool is_dense = strides.column == 1 || size.columns == 1;
        rows[i] = is_dense ? tile : buffers[i].data();
        pitch[i] = (is_dense ? strides.row : size.columns) * bytes;
        is_one_run = is_one_run && pitch[i] == size.columns * bytes;
        if (i == 0 || is_dense) continue;
        // A number is written to its buffer only once, unless a larger tile follows.
        const bool is_number = strides.row == 0 && strides.column == 0;
        const std::int64_t count = size.rows * size.columns;
        if (is_number && filled[i].first == tile && filled[i].second >= count) continue;
        filled[i] = {tile, count};
        copy_tile(bytes, size, tile, strides, rows[i], {size.columns, 1});
      }
      const std::byte* const results = rows[0];
      // A formula with fewer than three inputs ignores the rest, so pass the first input again.
      for (int i = inputs + 1; i < 4; ++i)
        std::tie(rows[i], pitch[i]) = std::pair(rows[1], pitch[1]);
      for (std::int64_t row = 0; row < (is_one_run ? 1 : size.rows); ++row) {
        kernel(rows, is_one_run ? size.rows * size.columns : size.columns);
        for (int i = 0; i < 4; ++i) rows[i] += pitch[i];
      }
      if (results != buffers[0].data()) return;
      copy_tile(out_bytes, size, results, {size.columns, 1}, first[0] + at[0] * out_bytes,
                loop.strides(0));
    });
  }

  DenseKernel kernel;
  const StridedLoop& loop;
  int inputs;
  std::int64_t in_bytes, out_bytes;
  std::array<std::byte*, 4> first;  ///< The first element of the output, and of each input.
};

/// Writes `number` to `element` as a value of `dtype`, and returns its address.
std::byte* store_number(Scalar number, DType dtype, std::int64_t& element) {
  with_type(dtype, [&]<class T>(T /*zero*/) {
    const T value = convert<T>(number);
    std::memcpy(&element, &value, sizeof(T));
  });
  return reinterpret_cast<std::byte*>(&element);
}

void map_tiles(DenseKernel kernel, DType dtype, std::span<const Operand> inputs, const Array& out) {
  const auto array = [&](std::size_t i) { return &inputs[i < inputs.size() ? i : 0].array; };
  const std::int64_t in_bytes = element_size(dtype);
  const std::int64_t out_bytes = element_size(out.dtype());
  const StridedLoop loop({&out, array(0), array(1), array(2)}, std::max(in_bytes, out_bytes));
  TiledMap job{kernel, loop, static_cast<int>(inputs.size()), in_bytes, out_bytes, {out.data()}};
  std::array<std::int64_t, 3> numbers{};
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    job.first[i + 1] = inputs[i].is_number() ? store_number(inputs[i].number, dtype, numbers[i])
                                             : inputs[i].array.data();
  }
  loop.in_parallel([&](std::int64_t begin, std::int64_t end) { job.run(begin, end); });
}

/// Copies to `out` from the elements at `from`, which have its dtype and the strides of `in`. If
/// `in` is undefined, there is only one.
void copy_tiles(const std::byte* from, const Array& in, const Array& out) {
  const std::int64_t bytes = element_size(out.dtype());
  const StridedLoop loop({&out, &in}, bytes);
  loop.in_parallel([&](std::int64_t begin, std::int64_t end) {
    loop.for_each_tile(begin, end, [&](const StridedLoop::PerArray& at, TileSize size) {
      copy_tile(bytes, size, from + at[1] * bytes, loop.strides(1), out.data() + at[0] * bytes,
                loop.strides(0));
    });
  });
}

template <class To>
struct ConvertTo {
  To operator()(auto x, auto /*y*/, auto /*z*/) const { return convert<To>(x); }
};

}  // namespace

void CpuBackend::map(const Formula& formula, DType dtype, std::span<const Operand> inputs,
                     const Array& out) {
  DenseKernel kernel = nullptr;
  with_formula(formula, dtype, [&]<class Function, class T>(Function function, T zero) {
    kernel = dense_kernel<Function, T, decltype(function(zero, zero, zero))>;
  });
  if (kernel != nullptr) map_tiles(kernel, dtype, inputs, out);
}

void CpuBackend::copy(const Array& in, const Array& out) {
  if (in.dtype() == out.dtype()) return copy_tiles(in.data(), in, out);
  const Operand input(in);
  with_type(out.dtype(), [&]<class To>(To /*zero*/) {
    with_type(in.dtype(), [&]<class From>(From /*zero*/) {
      // Reading bools as bytes avoids a branch for each.
      using In = std::conditional_t<std::is_same_v<From, bool>, std::uint8_t, From>;
      if constexpr (!std::is_same_v<To, From>)
        map_tiles(dense_kernel<ConvertTo<To>, In, To>, in.dtype(), {&input, 1}, out);
    });
  });
}

void CpuBackend::fill(Scalar value, const Array& out) {
  std::int64_t element = 0;
  copy_tiles(store_number(value, out.dtype(), element), {}, out);
}

void CpuBackend::iota(const Array& out) {
  vectorized([values = out.data<std::int64_t>(), count = out.numel()] {
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i) values[i] = i;
  });
}

void CpuBackend::upload(const void* host, const Array& out) {
  std::memcpy(out.data(), host, out.bytes());
}

void CpuBackend::download(const Array& in, void* host) { std::memcpy(host, in.data(), in.bytes()); }

}  // namespace lockstep::detail::cpu
