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

/// How the output's pixels are dealt to threads. Finding a pixel's rectangle takes divisions, so in
/// a large job each thread handles the same pixel of several images.
struct PixelWork {
  Divisor height, width, packs;
  std::int64_t images_each, items;
};

template <class PixelFormula, int length>
__global__ void pixel_kernel(PixelFormula formula, PixelWork work) {
  for (std::int64_t item = first_item(); item < work.items; item += item_step()) {
    const auto [pixel, pack] = work.packs.divide(item);
    const auto [row, x] = work.width.divide(pixel);
    const auto [group, y] = work.height.divide(row);
    const auto down = formula.row(y);
    const auto across = formula.column(x);
    for (PixelIndex at{group * work.images_each, y, x, pack * length};
         at.image < (group + 1) * work.images_each && at.image < formula.job.out.images; ++at.image)
      formula.template apply<Channels<length>>(at, down, across);
  }
}

/// `arrays` are all the arrays that the formula uses.
template <class PixelFormula>
void launch_for_pixels(CudaBackend& backend, const PixelFormula& formula,
                       std::initializer_list<Array> arrays) {
  const auto& out = formula.job.out;
  constexpr int kLength = kPackLength<decltype(*out.data)>;
  const auto is_aligned = [](const Array& array) { return is_aligned_for(kLength, array); };
  const bool takes_packs =
      out.channels % kLength == 0 && std::all_of(arrays.begin(), arrays.end(), is_aligned);
  const int length = takes_packs ? kLength : 1;
  const std::int64_t image_packs = out.numel() / out.images / length;
  const std::int64_t images_each = std::clamp<std::int64_t>(
      out.images * image_packs / (backend.max_blocks() * kBlockThreads), 1, 8);
  const PixelWork work{Divisor(out.height), Divisor(out.width), Divisor(out.channels / length),
                       images_each, divide_up(out.images, images_each) * image_packs};
  launch_for_items(
      backend, work.items,
      takes_packs ? pixel_kernel<PixelFormula, kLength> : pixel_kernel<PixelFormula, 1>, formula,
      work);
}

}  // namespace lockstep::detail::cuda
