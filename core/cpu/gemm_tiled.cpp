// Lockstep's own matrix product, for float32 with AVX2 or AVX-512, and for bfloat16.
//
// The result is computed in tiles of 6 rows, whose sums stay in vector registers. With AVX-512, a
// tile has 64 columns. Each step along k then loads 64 numbers of b and 6 of a, and does 384
// multiply-adds with them, so the arithmetic does not wait for memory. The bias and ReLU are
// applied to the registers, before the tile is stored.
//
// To make those loads fast, b is processed in blocks that fit the L2 cache. Each block is first
// packed: copied into panels as wide as a tile, in the order in which the tiles read it. A small
// row-major b is read where it lies, and so is a, unless it is column-major and large.
//
// The order of each element's additions depends only on k, and not on its tile, its thread or the
// width of the vectors.

#include <numeric>

#include <lockstep/core/cpu/gemm.hpp>
#include <lockstep/core/cpu/gemm_tiles.hpp>
#include <lockstep/core/cpu/parallel.hpp>
#include <lockstep/core/cpu/thread_room.hpp>
#include <lockstep/core/threads.hpp>

namespace lockstep::detail::cpu {
namespace {

constexpr std::int64_t kBlockDepth = 512;  // A block has at most this many words along k.
constexpr std::int64_t kStripRows = 48;    // This many rows of a are packed at a time.
constexpr std::int64_t kSmallBatch = 128;  // With more rows, packing b costs little.
/// An operand that spans at most this many elements stays in the L1 cache without being packed.
constexpr std::int64_t kSmallOperand = 8 * 1024;

/// A thread's room for packed operands.
struct PackedOperands {
  alignas(64) std::array<float, kStripRows * kBlockDepth> a;
  alignas(64) std::array<float, kMostBlockWords> b;
};

/// The indices [begin, end).
struct Extent {
  /// Returns part `index` of `parts` nearly equal parts of [0, size), cut at multiples of `unit`.
  static Extent part_of(std::int64_t size, std::int64_t unit, std::int64_t index,
                        std::int64_t parts) {
    const std::int64_t units = divide_up(size, unit);
    return {units * index / parts * unit, std::min(size, units * (index + 1) / parts * unit)};
  }

  std::int64_t size() const { return end - begin; }
  /// Returns up to `count` of the indices, from `first` on.
  Extent from(std::int64_t first, std::int64_t count) const {
    return {first, std::min(first + count, end)};
  }

  std::int64_t begin, end;
};

template <class T>
const T* address_of(const BlasMatrix<T>& matrix, std::int64_t row, std::int64_t column) {
  return matrix.data +
         (matrix.column_major ? column * matrix.pitch + row : row * matrix.pitch + column);
}

template <class Simd, std::int64_t kPanelWidth>
void pack_panels(bool column_major, const Packing<typename Simd::Element>& job) {
  if (column_major) return Simd::template run<pack_columns<Simd, kPanelWidth>>(&job);
  Simd::template run<pack_rows<Simd, kPanelWidth>>(&job);
}

/// Points `job` at a block of b, and returns the words from each of its panels to the next.
template <class Simd, class T>
std::int64_t prepare_b(const BlasMatrix<T>& b, Extent depth, Extent columns, TileJob& job) {
  const T* first = address_of(b, depth.begin, columns.begin);
  if constexpr (std::is_same_v<T, float>) {
    // A tile loads whole vectors, which must not reach past the matrix.
    if (!b.column_major && columns.size() % Simd::kLanes == 0 &&
        depth.size() * b.pitch <= kSmallOperand) {
      job.b = first;
      job.b_pitch = b.pitch;
      return kTileColumns<Simd>;
    }
  }
  float* panels = room_of_this_thread<PackedOperands>().b.data();
  pack_panels<Simd, kTileColumns<Simd>>(b.column_major,
                                        {first, b.pitch, depth.size(), columns.size(), panels});
  job.b = panels;
  job.b_pitch = kTileColumns<Simd>;
  return job.depth * kTileColumns<Simd>;
}

/// Points `job` at a strip of a.
template <class Simd, class T>
void prepare_a(const BlasMatrix<T>& a, Extent rows, Extent depth, TileJob& job) {
  const T* first = address_of(a, rows.begin, depth.begin);
  // The two halves of a word must lie side by side, and the last word needs both.
  const bool has_words = a.column_major ? kPerWord<Simd> == 1 : depth.size() % kPerWord<Simd> == 0;
  if (has_words && (!a.column_major || depth.size() * a.pitch <= kSmallOperand)) {
    const std::int64_t pitch = a.pitch * std::int64_t{sizeof(T)};
    job.a = reinterpret_cast<const std::byte*>(first);
    job.a_pitch = a.column_major ? kWordBytes : pitch;
    job.a_step = a.column_major ? pitch : kWordBytes;
    return;
  }
  // The transpose of the strip is packed as one panel.
  float* panel = room_of_this_thread<PackedOperands>().a.data();
  pack_panels<Simd, kStripRows>(!a.column_major,
                                {first, a.pitch, depth.size(), rows.size(), panel});
  job.a = reinterpret_cast<const std::byte*>(panel);
  job.a_pitch = kWordBytes;
  job.a_step = kStripRows * kWordBytes;
}

/// Computes `rows` rows of tiles, and moves the job's `earlier` and `out` past them.
template <class Simd>
void multiply_strip(TileJob& job, std::int64_t rows, std::int64_t panel_step) {
  const std::int64_t out_bytes = job.rounds ? sizeof(BFloat16) : sizeof(float);
  while (rows > 0) {
    // The last two tiles split their rows evenly, because a tile of one or two rows is slow: each
    // multiply-add has to wait for the previous one.
    const std::int64_t height = rows <= kTileRows ? rows : std::min(kTileRows, divide_up(rows, 2));
    const auto* of_height = &kTileOfSize<Simd>[(height - 1) * Simd::kTileVectors];
    const float* panel = job.b;
    for (std::int64_t left = 0; left < job.width; left += kTileColumns<Simd>, panel += panel_step) {
      const std::int64_t width = std::min(job.width - left, kTileColumns<Simd>);
      of_height[(width - 1) / Simd::kLanes](&job, panel, left);
    }
    rows -= height;
    job.a += height * job.a_pitch;
    if (job.earlier != nullptr) job.earlier += height * job.earlier_pitch;
    job.out = static_cast<std::byte*>(job.out) + height * job.out_pitch * out_bytes;
  }
}

/// Computes a rectangle of one product's result, one block of b at a time.
template <class Simd, class T, class Out>
void multiply_blocks(const Gemm<T, Out>& gemm, Extent rows, Extent columns) {
  constexpr bool kRounds = std::is_same_v<Out, BFloat16>;
  std::int64_t block_words = divide_up(gemm.k, kPerWord<Simd>);
  if (block_words > kBlockDepth)
    block_words = divide_up(block_words, divide_up(block_words, kBlockDepth));
  const std::int64_t block_depth = block_words * kPerWord<Simd>;
  const std::int64_t block_width =
      Simd::kBlockWords / block_words / kTileColumns<Simd> * kTileColumns<Simd>;
  // The sums of earlier blocks wait in `out`, unless that would round them.
  Array unrounded;
  if (kRounds && block_depth < gemm.k)
    unrounded = Array::empty({rows.size(), std::min(block_width, columns.size())}, DType::Float32);

  for (std::int64_t left = columns.begin; left < columns.end; left += block_width) {
    const Extent block = columns.from(left, block_width);
    Out* const out = gemm.out + rows.begin * gemm.n + left;
    float* const sums = kRounds ? unrounded.data<float>() : reinterpret_cast<float*>(out);
    const std::int64_t sums_pitch = kRounds ? block.size() : gemm.n;
    for (std::int64_t p = 0; p < gemm.k; p += block_depth) {
      const Extent depth = Extent{0, gemm.k}.from(p, block_depth);
      const bool is_last = depth.end == gemm.k;
      TileJob job;
      job.depth = divide_up(depth.size(), kPerWord<Simd>);
      job.width = block.size();
      job.earlier = p > 0 ? sums : nullptr;
      job.earlier_pitch = sums_pitch;
      job.bias = is_last && gemm.bias != nullptr ? gemm.bias + left : nullptr;
      job.out = is_last ? static_cast<void*>(out) : sums;
      job.out_pitch = is_last ? gemm.n : sums_pitch;
      job.rounds = is_last && kRounds;
      job.then_relu = is_last && gemm.then_relu;
      const std::int64_t panel_step = prepare_b<Simd>(gemm.b, depth, block, job);
      for (std::int64_t top = rows.begin; top < rows.end; top += kStripRows) {
        const Extent strip = rows.from(top, kStripRows);
        prepare_a<Simd>(gemm.a, strip, depth, job);
        multiply_strip<Simd>(job, strip.size(), panel_step);
      }
    }
  }
}

/// Returns the transpose of the submatrix whose top left element is (row, column).
template <class T>
BlasMatrix<T> transposed_from(BlasMatrix<T> matrix, std::int64_t row, std::int64_t column) {
  matrix.data = address_of(matrix, row, column);
  matrix.column_major = !matrix.column_major;
  return matrix;
}

/// Computes a rectangle of one product's result. In a linear layer on a small batch, packing the
/// weight would take much of the time. So that case computes bᵀ aᵀ, which packs the batch instead,
/// and transposes the result.
template <class Simd, class T, class Out>
void multiply_part(const Gemm<T, Out>& gemm, Extent rows, Extent columns) {
  const std::int64_t m = rows.size();
  const std::int64_t n = columns.size();
  const bool fills_vectors = divide_up(m, Simd::kLanes) * Simd::kLanes - m <= Simd::kLanes / 4;
  const bool copies_less = 2 * m * (gemm.k + n) < n * gemm.k;
  if (!gemm.b.column_major || m > kSmallBatch || !fills_vectors || !copies_less)
    return multiply_blocks<Simd>(gemm, rows, columns);

  const Array sums = Array::empty({n, m}, DType::Float32);
  const Gemm<T, float> swapped{n,
                               m,
                               gemm.k,
                               transposed_from(gemm.b, 0, columns.begin),
                               transposed_from(gemm.a, rows.begin, 0),
                               nullptr,
                               sums.data<float>()};
  multiply_blocks<Simd>(swapped, {0, n}, {0, m});
  const TransposedSums<Out> job{swapped.out,
                                m,
                                n,
                                gemm.bias != nullptr ? gemm.bias + columns.begin : nullptr,
                                gemm.out + rows.begin * gemm.n + columns.begin,
                                gemm.n,
                                gemm.then_relu};
  Simd::template run<store_transposed<Simd, Out>>(&job);
}

template <class Simd, class T, class Out>
void tiled_gemm(const Gemm<T, Out>& gemm) {
  // `parallel_for` measures work in elements of an elementwise op. One of those takes about as long
  // as two multiply-adds of whole vectors.
  const std::int64_t work = gemm.m * divide_up(gemm.n, Simd::kLanes) * divide_up(gemm.k, 2) + 32;
  const std::int64_t most_parts = work / kElementsPerThread;
  const std::int64_t threads = most_parts < 2 ? 1 : get_num_threads();
  // Cut each product into enough parts to give every thread the same number of them.
  const std::int64_t parts = std::min(most_parts, threads / std::gcd(threads, gemm.batch));
  if (parts < 2) {
    return parallel_for(gemm.batch, work, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i)
        multiply_part<Simd>(gemm[i], {0, gemm.m}, {0, gemm.n});
    });
  }
  // Each part reads its rows of a and packs its columns of b, so the squarest parts are cheapest.
  std::int64_t across = 1;
  for (std::int64_t count = 2; count <= parts; ++count) {
    const auto cost = [&](std::int64_t cuts) { return gemm.m * cuts + gemm.n * (parts / cuts); };
    if (parts % count == 0 && count * Simd::kLanes <= gemm.n && cost(count) <= cost(across))
      across = count;
  }
  parallel_for(gemm.batch * parts, work / parts, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      const Extent rows = Extent::part_of(gemm.m, kTileRows, i % parts / across, parts / across);
      const Extent columns = Extent::part_of(gemm.n, Simd::kLanes, i % across, across);
      if (rows.size() > 0) multiply_part<Simd>(gemm[i / parts], rows, columns);
    }
  });
}

}  // namespace

template <class T, class Out>
bool try_tiled_gemm(const Gemm<T, Out>& gemm) {
  return with_simd_for<T>([&]<class Simd>(Simd /*type*/) {
    tiled_gemm<Simd>(gemm);
    return true;
  });
}

template bool try_tiled_gemm(const Gemm<float>& gemm);
template bool try_tiled_gemm(const Gemm<BFloat16>& gemm);
template bool try_tiled_gemm(const Gemm<BFloat16, float>& gemm);

}  // namespace lockstep::detail::cpu
