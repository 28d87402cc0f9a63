#include <algorithm>
#include <cstring>
#include <utility>

#include <lockstep/core/cpu/simd.hpp>
#include <lockstep/core/cpu/tile.hpp>

namespace lockstep::detail::cpu {
namespace {

/// Copies a tile whose elements are as large as the integer type `T`. It moves them with `memcpy`,
/// because their real type may be another.
template <class T>
struct TileCopy {
  void one_by_one() const {
    for (std::int64_t row = 0; row < size.rows; ++row) {
      for (std::int64_t column = 0; column < size.columns; ++column) {
        std::memcpy(out + row * to.row + column * to.column,
                    in + row * from.row + column * from.column, sizeof(T));
      }
    }
  }

  void repeat_along_rows() const {
    vectorized([*this] {
      for (std::int64_t row = 0; row < size.rows; ++row) {
        T element{};
        std::memcpy(&element, in + row * from.row, sizeof(T));
        T* const target = out + row * to.row;
#pragma omp simd
        for (std::int64_t i = 0; i < size.columns; ++i)
          std::memcpy(target + i, &element, sizeof(T));
      }
    });
  }

  /// Transposes an N by N square in N vector registers. Each of the log2(N) rounds interleaves
  /// vector i with vector i + N / 2, as in a perfect shuffle of a pack of cards.
  template <std::size_t... Lane>
  void transpose_square(std::int64_t row, std::int64_t column,
                        std::index_sequence<Lane...> /*lanes*/) const {
    constexpr std::int64_t N = sizeof...(Lane);
    // NOLINTNEXTLINE(modernize-use-using): GCC ignores the attribute on an alias.
    typedef T Vector __attribute__((vector_size(N * sizeof(T))));
    Vector now[N];
    Vector next[N];
#pragma GCC unroll 16
    for (std::int64_t i = 0; i < N; ++i)
      std::memcpy(&now[i], in + (column + i) * from.column + row, sizeof(Vector));
#pragma GCC unroll 4
    for (std::int64_t round = 1; round < N; round *= 2) {
#pragma GCC unroll 8
      for (std::int64_t i = 0; i < N / 2; ++i) {
        next[2 * i] = __builtin_shufflevector(now[i], now[i + N / 2], Lane / 2 + Lane % 2 * N...);
        next[2 * i + 1] =
            __builtin_shufflevector(now[i], now[i + N / 2], N / 2 + Lane / 2 + Lane % 2 * N...);
      }
#pragma GCC unroll 16
      for (std::int64_t i = 0; i < N; ++i) now[i] = next[i];
    }
#pragma GCC unroll 16
    for (std::int64_t i = 0; i < N; ++i)
      std::memcpy(out + (row + i) * to.row + column, &now[i], sizeof(Vector));
  }

  /// Covers the tile with the largest squares that fit. The last ones overlap those before them.
  template <std::int64_t kVectorBytes>
  void transpose() const {
    constexpr std::int64_t N = kVectorBytes / sizeof(T);
    if constexpr (kVectorBytes < 16) {
      one_by_one();
    } else if constexpr (sizeof(T) < 4 && kVectorBytes > 16) {
      transpose<16>();  // Wider vectors have no fast shuffles of such small elements.
    } else {
      if (std::min(size.rows, size.columns) < N) return transpose<kVectorBytes / 2>();
      for (std::int64_t row = 0; row < size.rows; row += N) {
        for (std::int64_t column = 0; column < size.columns; column += N) {
          transpose_square(std::min(row, size.rows - N), std::min(column, size.columns - N),
                           std::make_index_sequence<N>{});
        }
      }
    }
  }

  void run() const {
    if (to.column != 1 || size.columns < 4) return one_by_one();
    if (from.column == 0) return repeat_along_rows();
    if (from.column == 1) {
      for (std::int64_t row = 0; row < size.rows; ++row)
        std::memcpy(out + row * to.row, in + row * from.row, size.columns * sizeof(T));
      return;
    }
    if (!from.is_transposed()) return one_by_one();
#ifdef __x86_64__
    if (active_isa() == Isa::Avx512) return run_with_avx512([*this] { transpose<64>(); });
    if (active_isa() == Isa::Avx2) return run_with_avx2([*this] { transpose<32>(); });
#endif
    transpose<16>();
  }

  TileSize size;
  const T* in;
  TileStrides from;
  T* out;
  TileStrides to;
};

}  // namespace

void copy_tile(std::int64_t element_bytes, TileSize size, const void* in, TileStrides in_strides,
               void* out, TileStrides out_strides) {
  const auto copy = [&]<class T>(T /*zero*/) {
    TileCopy<T>{size, static_cast<const T*>(in), in_strides, static_cast<T*>(out), out_strides}
        .run();
  };
  switch (element_bytes) {
    case 1: return copy(std::uint8_t{});
    case 2: return copy(std::uint16_t{});
    case 4: return copy(std::uint32_t{});
    default: return copy(std::uint64_t{});
  }
}

}  // namespace lockstep::detail::cpu
