// The CUDA kernels that gather and scatter by index.

#include <lockstep/core/cuda/walk.cuh>
#include <lockstep/core/kernels/sorting.hpp>

namespace lockstep::detail::cuda {
namespace {

/// `row_walk` walks one row of the input, which has `row_packs` packs.
template <class T, int length>
__global__ void gather_rows_kernel(Walk<1> row_walk, Divisor row_packs, const T* in,
                                   std::int64_t in_rows, std::int64_t pitch,
                                   const std::int64_t* rows, T* out, std::int64_t packs,
                                   BadIndex::Kind op, BadIndex* bad) {
  for (std::int64_t i = first_item(); i < packs; i += item_step()) {
    const auto [position, pack] = row_packs.divide(i);
    const std::int64_t row = rows[position];
    if (row >= 0 && row < in_rows) {
      store_pack(out + i * length,
                 load_pack<length>(in + row * pitch + row_walk.offsets_of(pack)[0]));
    } else {
      store_pack(out + i * length, repeat<length>(T{}));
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
__global__ void gather_kernel(Index index, Divisor count, Divisor inner, const T* in, T* out,
                              BadIndex* bad) {
  for (std::int64_t item = first_item(); item < index.outer * index.count * index.inner;
       item += item_step()) {
    const auto [row, i] = inner.divide(item);
    const auto [o, j] = count.divide(row);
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

/// The backward of an embedding, in which each row of `in` has one index. `order` lists the rows
/// stably sorted by index, so that those with the same index form a run. The threads of a run's
/// first place add up the run, and the others do nothing. The order is that of
/// `scatter_add_kernel`.
template <class T, int length>
__global__ void add_runs_kernel(Index index, const std::int64_t* order, Divisor row_packs,
                                const T* in, T* out) {
  const auto index_at = [&](std::int64_t place) {
    return place >= 0 && place < index.count ? index.at(0, order[place], 0) : -1;
  };
  for (std::int64_t item = first_item(); item < index.count * row_packs.value();
       item += item_step()) {
    const auto [first, pack] = row_packs.divide(item);
    const std::int64_t chosen = index_at(first);
    if (chosen < 0 || chosen >= index.limit || chosen == index_at(first - 1)) continue;
    // Find the run's end first, by steps that double and then halve. The loads of a long run, as of
    // a padding token, then need not wait for each other.
    std::int64_t last = first;
    std::int64_t step = 1;
    for (; index_at(last + step) == chosen; step *= 2) last += step;
    for (step /= 2; step > 0; step /= 2) last += index_at(last + step) == chosen ? step : 0;

    T* target = out + chosen * index.inner + pack * length;
    Pack<T, length> totals = load_pack<length>(target);
#pragma unroll 8
    for (std::int64_t place = first; place <= last; ++place) {
      const auto terms = load_pack<length>(in + order[place] * index.inner + pack * length);
      for (int i = 0; i < length; ++i) totals.values[i] += terms.values[i];
    }
    store_pack(target, totals);
  }
}

void add_sorted_rows(CudaBackend& backend, const Array& in, const Array& index, const Array& out) {
  const Array indices = Array::empty({1, index.size(1)}, DType::Int64, in.device());
  const Array order = Array::empty_like(indices);
  backend.copy(index.select(2, 0), indices);
  backend.sort({.values = indices, .descending = false, .order = order});
  with_float_type(in.dtype(), [&]<class T>(T /*zero*/) {
    constexpr int kLength = kPackLength<T>;
    const bool takes_packs =
        in.size(2) % kLength == 0 && is_aligned_for(kLength, in) && is_aligned_for(kLength, out);
    const int length = takes_packs ? kLength : 1;
    launch_for_items(backend, in.numel() / length,
                     takes_packs ? add_runs_kernel<T, kLength> : add_runs_kernel<T, 1>,
                     Index(index, out.size(1)), order.data<std::int64_t>(),
                     Divisor(in.size(2) / length), in.data<T>(), out.data<T>());
  });
}

}  // namespace

void CudaBackend::gather_rows(const Array& in, const Array& rows, const Array& out,
                              BadIndex::Kind op) {
  const Array first_row = in.select(0, 0);
  const JointLayout layout{&first_row};
  const std::int64_t pitch = in.strides()[0];
  with_type(in.dtype(), [&]<class T>(T /*zero*/) {
    constexpr int kLength = kPackLength<T>;
    const bool takes_packs = lies_in_packs(layout, 0, in, kLength) && layout.count % kLength == 0 &&
                             pitch % kLength == 0 && is_aligned_for(kLength, out);
    const int length = takes_packs ? kLength : 1;
    const std::int64_t packs = out.numel() / length;
    launch_for_items(
        *this, packs, takes_packs ? gather_rows_kernel<T, kLength> : gather_rows_kernel<T, 1>,
        Walk<1>(layout, length), Divisor(layout.count / length), in.data<T>(), in.size(0), pitch,
        rows.data<std::int64_t>(), out.data<T>(), packs, op, errors_.slot());
  });
}

void CudaBackend::gather(const Array& in, const Array& index, const Array& out) {
  with_type(in.dtype(), [&]<class T>(T /*zero*/) {
    launch_for_items(*this, out.numel(), gather_kernel<T>, Index(index, in.size(1)),
                     Divisor(index.size(1)), Divisor(index.size(2)), in.data<T>(), out.data<T>(),
                     errors_.slot());
  });
}

void CudaBackend::scatter_add(const Array& in, const Array& index, const Array& out) {
  // Scanning a few indices costs less than the launches that would sort them.
  constexpr std::int64_t kMostToScan = 128;
  const bool has_index_per_row =
      index.size(0) == 1 && (index.size(2) == 1 || index.strides()[2] == 0);
  if (has_index_per_row && index.size(1) > kMostToScan)
    return add_sorted_rows(*this, in, index, out);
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
