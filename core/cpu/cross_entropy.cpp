#include <lockstep/core/bad_index.hpp>
#include <lockstep/core/cpu/cpu_backend.hpp>
#include <lockstep/core/cpu/parallel.hpp>
#include <lockstep/core/row_formulas.hpp>

namespace lockstep::detail::cpu {

void CpuBackend::cross_entropy(const Array& logits, const Array& labels, const Array& losses,
                               const Array& slopes) {
  const std::int64_t rows = logits.size(0);
  const std::int64_t classes = logits.size(1);
  const auto* label = labels.data<std::int64_t>();
  for (std::int64_t row = 0; row < rows; ++row) {
    if (label[row] < 0 || label[row] >= classes) {
      BadIndex{BadIndex::kLabel, row, label[row], classes}.raise();
    }
  }
  with_float_type(logits.dtype(), [&]<class T>(T /*zero*/) {
    parallel_for(rows, classes, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t row = begin; row < end; ++row) {
        T* row_slopes = slopes.defined() ? slopes.data<T>() + row * classes : nullptr;
        losses.data<T>()[row] =
            cross_entropy_of_row(logits.data<T>() + row * classes, classes, label[row], row_slopes);
      }
    });
  });
}

}  // namespace lockstep::detail::cpu
