#pragma once

// Runs a formula of the form that kernels/pixels.hpp describes. A thread computes one channel of
// one pixel, or a pack of them. Neighbouring threads have neighbouring channels, so their reads are
// coalesced.

#include <lockstep/core/cuda/divisor.hpp>
#include <lockstep/core/cuda/pack.cuh>
#include <lockstep/core/kernels/pixels.hpp>

namespace lockstep::detail::cuda {

template <int count>
struct Channels {
  static constexpr int kCount = count;

  template <class Body>
  LOCKSTEP_HOST_DEVICE static void each(const Body& body) {
#pragma unroll
    for (int c = 0; c < count; ++c) body(c);
  }

  template <class T>
  LOCKSTEP_HOST_DEVICE static Pack<T, count> load(const T* first) {
    return load_pack<count>(first);
  }
  template <class T, class Value>
  LOCKSTEP_HOST_DEVICE static void store(T* first, const Value& value) {
    Pack<T, count> pack;
    each([&](int c) { pack.values[c] = value(c); });
    store_pack(first, pack);
  }
};

template <class PixelFormula, int length>
__global__ void pixel_kernel(PixelFormula formula, Divisor height, Divisor width, Divisor packs) {
  const auto& out = formula.job.out;
  for (std::int64_t item = first_item(); item * length < out.numel(); item += item_step()) {
    const auto [pixel, pack] = packs.divide(item);
    const auto [row, x] = width.divide(pixel);
    const auto [image, y] = height.divide(row);
    const PixelIndex at{image, y, x, pack * length};
    formula.template apply<Channels<length>>(at, formula.row(at.y), formula.column(at.x));
  }
}

/// `arrays` are all the arrays that the formula uses.
template <class PixelFormula>
void launch_for_pixels(CudaBackend& backend, const PixelFormula& formula,
                       std::initializer_list<Array> arrays) {
  const auto& out = formula.job.out;
  constexpr int kLength = kPackLength<decltype(*out.data)>;
  const auto is_aligned = [](const Array& array) { return is_aligned_for(kLength, array); };
  const bool takes_packs = out.channels % kLength == 0 && std::ranges::all_of(arrays, is_aligned);
  const int length = takes_packs ? kLength : 1;
  launch_for_items(
      backend, out.numel() / length,
      takes_packs ? pixel_kernel<PixelFormula, kLength> : pixel_kernel<PixelFormula, 1>, formula,
      Divisor(out.height), Divisor(out.width), Divisor(out.channels / length));
}

}  // namespace lockstep::detail::cuda
