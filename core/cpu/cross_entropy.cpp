#include <lockstep/core/cpu/cpu_backend.hpp>
#include <lockstep/core/cpu/parallel.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep::detail::cpu {
namespace {

/// Returns -log softmax(logits)[label], and leaves its derivative, softmax - one_hot(label), in
/// `slopes` unless that is null. Subtracting the largest logit keeps exp from overflowing.
template <class T>
T row_loss(const T* logits, std::int64_t classes, std::int64_t label, T* slopes) {
  const T largest = *std::max_element(logits, logits + classes);
  double total = 0;
  for (std::int64_t c = 0; c < classes; ++c) {
    const T weight = std::exp(logits[c] - largest);
    total += weight;
    if (slopes != nullptr) slopes[c] = weight;
  }
  if (slopes != nullptr) {
    for (std::int64_t c = 0; c < classes; ++c) {
      slopes[c] = static_cast<T>(slopes[c] / total - (c == label ? 1 : 0));
    }
  }
  return static_cast<T>(std::log(total) - (logits[label] - largest));
}

}  // namespace

void CpuBackend::cross_entropy(const Array& logits, const Array& labels, const Array& losses,
                               const Array& slopes) {
  const std::int64_t rows = logits.size(0);
  const std::int64_t classes = logits.size(1);
  const auto* label = labels.data<std::int64_t>();
  for (std::int64_t row = 0; row < rows; ++row) {
    if (label[row] < 0 || label[row] >= classes) {
      fail("[cross_entropy] the target of row {} is {}, but with {} classes it must lie in [0, {})",
           row, label[row], classes, classes);
    }
  }
  with_float_type(logits.dtype(), [&]<class T>(T /*zero*/) {
    parallel_for(rows, classes, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t row = begin; row < end; ++row) {
        T* row_slopes = slopes.defined() ? slopes.data<T>() + row * classes : nullptr;
        losses.data<T>()[row] =
            row_loss(logits.data<T>() + row * classes, classes, label[row], row_slopes);
      }
    });
  });
}

}  // namespace lockstep::detail::cpu
