// The CUDA kernels of cross-entropy. Most jobs run the formula of kernels/cross_entropy.hpp. It
// passes over a row four times, which costs little while the row stays in the cache. A language
// model's rows are too long for that, so they have a kernel that makes two passes.

#include <lockstep/core/cuda/row_team.cuh>

namespace lockstep::detail::cuda {
namespace {

template <class T>
struct LossJob {
  template <class Team>
  __device__ void run(std::int64_t row) const {
    if (all.has_bad_label(row)) report(bad, BadIndex::kLabel, row, all.labels[row], all.classes);
    all.template apply<Team>(row);
  }

  CrossEntropyRows<T> all;
  BadIndex* bad;
};

/// Cross-entropy without label smoothing, for logits in float32 or bfloat16. The first pass finds
/// the largest logit and the sum of exponentials together, and the second writes the gradient.
template <class T>
struct TwoPassLossJob {
  /// A thread loads this many logits before it uses any, so that the loads overlap.
  static constexpr int kBatch = 8;

  template <class Team>
  __device__ void run(std::int64_t row) const {
    const std::int64_t label = all.labels[row];
    const T* x = logits + row * all.classes;
    float* grad = all.logit_grads != nullptr ? all.logit_grads + row * all.classes : nullptr;
    const auto write_loss = [&](double loss, double weight) {
      if (Team::first() != 0) return;
      all.losses[row] = static_cast<float>(loss);
      all.losses[all.rows + row] = static_cast<float>(weight);
    };
    if (all.has_bad_label(row)) report(bad, BadIndex::kLabel, row, label, all.classes);
    if (label == all.ignore_index || all.has_bad_label(row)) {
      if (grad != nullptr) row_fill<Team>(grad, all.classes, [](auto /*c*/) { return 0; });
      return label == all.ignore_index ? write_loss(0, 0) : write_loss(NAN, 1);
    }

    float own_largest = -INFINITY;
    double own_total = 0;  // The sum of exp(logit - own_largest).
    for_each_batch<Team>(x, [&](std::int64_t /*first*/, const float* batch) {
      const float before = own_largest;
      for (int i = 0; i < kBatch; ++i) own_largest = fmaxf(own_largest, batch[i]);
      const float shift = own_largest == -INFINITY ? 0 : own_largest;
      own_total *= math::exp(before - shift);
      for (int i = 0; i < kBatch; ++i) own_total += math::exp(batch[i] - shift);
    });
    const float largest = Team::combine(own_largest, [](float a, float b) { return fmaxf(a, b); });
    const double total = Team::combine(own_total * math::exp(own_largest - largest),
                                       [](double a, double b) { return a + b; });
    const double weight = all.class_weights != nullptr ? all.class_weights[label] : 1;
    const float of_label = widen(x[label]) - largest;
    write_loss(weight * (std::log(total) - of_label), weight);
    if (grad == nullptr) return;

    const auto scale = static_cast<float>(weight / total);
    const auto label_grad = static_cast<float>(math::exp(of_label) * weight / total - weight);
    for_each_batch<Team>(x, [&](std::int64_t first, const float* batch) {
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (const std::int64_t c = first + i * Team::step(); c < all.classes)
          grad[c] = c == label ? label_grad : math::exp(batch[i] - largest) * scale;
      }
    });
  }

  /// Calls `body(first, batch)` with the thread's logits. Those past the row's end are -infinity.
  template <class Team, class Body>
  __device__ void for_each_batch(const T* x, const Body& body) const {
    for (std::int64_t first = Team::first(); first < all.classes; first += kBatch * Team::step()) {
      float batch[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const std::int64_t c = first + i * Team::step();
        batch[i] = c < all.classes ? widen(x[c]) : -INFINITY;
      }
      body(first, batch);
    }
  }

  CrossEntropyRows<float> all;  ///< Its pointer to the logits is not used.
  const T* logits;
  BadIndex* bad;
};

}  // namespace

void CudaBackend::cross_entropy(const CrossEntropyJob& job) {
  constexpr std::int64_t kMostCachedClasses = 1024;
  const Array& logits = job.logits;
  const auto launch = [&](const auto& rows) {
    launch_for_rows(*this, logits.size(0), logits.size(1), rows);
  };
  const auto launch_two_passes = [&]<class T>(T /*zero*/) {
    launch(TwoPassLossJob<T>{CrossEntropyRows<float>(job), logits.data<T>(), errors_.slot()});
  };
  if (logits.dtype() == DType::BFloat16) return launch_two_passes(BFloat16{});
  if (logits.dtype() == DType::Float32 && job.smoothing == 0 && logits.size(1) > kMostCachedClasses)
    return launch_two_passes(0.0F);
  with_float_type(logits.dtype(), [&]<class T>(T /*zero*/) {
    launch(LossJob<T>{CrossEntropyRows<T>(job), errors_.slot()});
  });
}

}  // namespace lockstep::detail::cuda
