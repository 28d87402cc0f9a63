#pragma once

// Runs a formula of the form that kernels/pixels.hpp describes, with a thread for each element of
// the output. Neighbouring threads have neighbouring channels, so their reads are coalesced.

#include <lockstep/core/cuda/divisor.hpp>
#include <lockstep/core/cuda/launch.cuh>
#include <lockstep/core/kernels/pixels.hpp>

namespace lockstep::detail::cuda {

struct OneChannel {
  static constexpr int kCount = 1;

  template <class Body>
  LOCKSTEP_HOST_DEVICE static void each(const Body& body) {
    body(0);
  }
};

template <class PixelFormula>
__global__ void pixel_kernel(PixelFormula formula, Divisor height, Divisor width,
                             Divisor channels) {
  const auto& out = formula.job.out;
  for (std::int64_t item = first_item(); item < out.numel(); item += item_step()) {
    const auto [pixel, channel] = channels.divide(item);
    const auto [row, x] = width.divide(pixel);
    const auto [image, y] = height.divide(row);
    const PixelIndex at{image, y, x, channel};
    formula.template apply<OneChannel>(at, formula.row(at.y), formula.column(at.x));
  }
}

template <class PixelFormula>
void launch_for_pixels(CudaBackend& backend, const PixelFormula& formula) {
  const auto& out = formula.job.out;
  launch_for_items(backend, out.numel(), pixel_kernel<PixelFormula>, formula, Divisor(out.height),
                   Divisor(out.width), Divisor(out.channels));
}

}  // namespace lockstep::detail::cuda
