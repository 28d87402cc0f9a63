#include <lockstep/core/cuda/launch.cuh>
#include <lockstep/core/row_formulas.hpp>

namespace lockstep::detail::cuda {
namespace {

/// A thread for each row, which suits few classes.
template <class T>
__global__ void cross_entropy_kernel(const T* logits, const std::int64_t* labels, std::int64_t rows,
                                     std::int64_t classes, T* losses, T* slopes, BadIndex* bad) {
  for (std::int64_t row = first_item(); row < rows; row += item_step()) {
    T* row_slopes = slopes != nullptr ? slopes + row * classes : nullptr;
    if (labels[row] >= 0 && labels[row] < classes) {
      losses[row] = cross_entropy_of_row(logits + row * classes, classes, labels[row], row_slopes);
      continue;
    }
    // Steps may follow before the host hears of it, and they should not spoil the weights.
    report(bad, BadIndex::kLabel, row, labels[row], classes);
    losses[row] = NAN;
    for (std::int64_t c = 0; row_slopes != nullptr && c < classes; ++c) row_slopes[c] = 0;
  }
}

}  // namespace

void CudaBackend::cross_entropy(const Array& logits, const Array& labels, const Array& losses,
                                const Array& slopes) {
  with_float_type(logits.dtype(), [&]<class T>(T /*zero*/) {
    launch_for_items(*this, logits.size(0), cross_entropy_kernel<T>, logits.data<T>(),
                     labels.data<std::int64_t>(), logits.size(0), logits.size(1), losses.data<T>(),
                     slopes.defined() ? slopes.data<T>() : nullptr, bad_index_);
  });
}

}  // namespace lockstep::detail::cuda
