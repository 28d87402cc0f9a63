#pragma once

// Runs a formula of the form that kernels/pixels.hpp describes, with a thread for each element of
// the output. Neighbouring threads have neighbouring channels, so their reads are coalesced.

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
__global__ void pixel_kernel(PixelFormula formula) {
  const auto& out = formula.job.out;
  for (std::int64_t item = first_item(); item < out.numel(); item += item_step()) {
    const std::int64_t pixel = item / out.channels;
    const std::int64_t row = pixel / out.width;
    const PixelIndex at{row / out.height, row % out.height, pixel % out.width, item % out.channels};
    formula.template apply<OneChannel>(at, formula.row(at.y), formula.column(at.x));
  }
}

template <class PixelFormula>
void launch_for_pixels(CudaBackend& backend, const PixelFormula& formula) {
  launch_for_items(backend, formula.job.out.numel(), pixel_kernel<PixelFormula>, formula);
}

}  // namespace lockstep::detail::cuda
