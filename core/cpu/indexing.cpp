// The CPU kernels that gather and scatter by index.

#include <cstring>

#include <lockstep/core/cpu/cpu_backend.hpp>
#include <lockstep/core/cpu/parallel.hpp>
#include <lockstep/core/cpu/simd.hpp>

namespace lockstep::detail::cpu {
namespace {

/// Calls `visit(dense, indexed)` for each element of `index`, with the offsets of [o, j, i] and of
/// [o, index[o, j, i], i]. Throws if an index is outside [0, limit).
template <class Visit>
void for_each_index(const Array& index, std::int64_t limit, Visit visit) {
  const std::int64_t* values = index.data<std::int64_t>();
  const Strides strides = index.strides();
  const std::int64_t count = index.size(1);
  const std::int64_t inner = index.size(2);
  const auto at = [=](std::int64_t o, std::int64_t j, std::int64_t i) {
    const std::int64_t chosen = values[o * strides[0] + j * strides[1] + i * strides[2]];
    if (chosen < 0 || chosen >= limit) BadIndex{BadIndex::kGather, j, chosen, limit}.raise();
    return o * limit + chosen;
  };
  for (std::int64_t o = 0; o < index.size(0); ++o) {
    if (inner == 1) {
      for (std::int64_t j = 0; j < count; ++j) visit(o * count + j, at(o, j, 0));
      continue;
    }
    for (std::int64_t j = 0; j < count; ++j) {
      const std::int64_t dense = (o * count + j) * inner;
      if (strides[2] != 0) {
        for (std::int64_t i = 0; i < inner; ++i) visit(dense + i, at(o, j, i) * inner + i);
        continue;
      }
      // A whole slice has the same index, as in the backward of an embedding.
      vectorized([=, indexed = at(o, j, 0) * inner] {
#pragma omp simd
        for (std::int64_t i = 0; i < inner; ++i) visit(dense + i, indexed + i);
      });
    }
  }
}

/// Returns how many rows ahead to prefetch. Short rows are copied quickly, so they must be
/// prefetched further ahead to arrive in time.
std::int64_t rows_ahead(std::int64_t row_bytes) {
  return std::clamp<std::int64_t>(2048 / row_bytes, 2, 16);
}

/// Prefetches the start of a row. The CPU's own prefetcher takes over for the rest of a long one.
void prefetch(const std::byte* row, std::int64_t bytes) {
  constexpr std::int64_t kCacheLine = 64;
  for (std::int64_t at = 0; at < std::min(bytes, 16 * kCacheLine); at += kCacheLine)
    __builtin_prefetch(row + at);
}

}  // namespace

void CpuBackend::gather_rows(const Array& in, const Array& rows, const Array& out,
                             BadIndex::Kind op) {
  const std::span<const std::int64_t> wanted(rows.data<std::int64_t>(), rows.numel());
  for (std::int64_t i = 0; i < rows.numel(); ++i) {
    if (wanted[i] < 0 || wanted[i] >= in.size(0)) BadIndex{op, i, wanted[i], in.size(0)}.raise();
  }
  if (out.numel() == rows.numel()) {
    return with_type(in.dtype(), [&]<class T>(T /*zero*/) {
      std::ranges::transform(wanted, out.data<T>(),
                             [from = in.data<T>(), pitch = in.strides()[0]](std::int64_t row) {
                               return from[row * pitch];
                             });
    });
  }
  if (!in.select(0, 0).is_contiguous()) {
    for (std::int64_t i = 0; i < out.size(0); ++i) copy(in.select(0, wanted[i]), out.select(0, i));
    return;
  }
  const std::int64_t pitch = in.strides()[0] * element_size(in.dtype());
  const std::int64_t row_bytes = out.bytes() / out.size(0);
  const std::int64_t ahead = rows_ahead(row_bytes);
  const std::byte* from = in.data();
  std::byte* to = out.data();
  parallel_for(out.size(0), row_bytes / 4, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      // Shuffled rows lie far apart, so without a prefetch each would start with a cache miss.
      if (i + ahead < end) prefetch(from + wanted[i + ahead] * pitch, row_bytes);
      std::memcpy(to + i * row_bytes, from + wanted[i] * pitch, row_bytes);
    }
  });
}

void CpuBackend::gather(const Array& in, const Array& index, const Array& out) {
  with_type(in.dtype(), [&]<class T>(T /*zero*/) {
    for_each_index(index, in.size(1),
                   [from = in.data<T>(), to = out.data<T>()](auto dense, auto indexed) {
                     to[dense] = from[indexed];
                   });
  });
}

void CpuBackend::scatter_add(const Array& in, const Array& index, const Array& out) {
  with_float_type(in.dtype(), [&]<class T>(T /*zero*/) {
    for_each_index(index, out.size(1),
                   [from = in.data<T>(), to = out.data<T>()](auto dense, auto indexed) {
                     to[indexed] += from[dense];
                   });
  });
}

}  // namespace lockstep::detail::cpu
