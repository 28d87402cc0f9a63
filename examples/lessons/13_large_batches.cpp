// Large batches and the learning rate
//
// Trains on the same rows with ever larger batches. N ranks compute what one rank does on their
// global batch, so one rank is enough to see what more ranks would do.

#include <algorithm>
#include <cmath>
#include <map>

#include "lesson.hpp"

using namespace lesson;

constexpr int kRows = 16384;
constexpr int kFeatures = 64;
constexpr int kBaseBatch = 16;
constexpr double kBaseRate = 0.01;

/// A linear regression with noisy targets. The true weights are all 1. The loss curves by
/// `curvature[i]` along weight i, which falls from 1 to 1/64, so some weights are slow to learn.
struct Problem {
  Tensor curvature = 1.0 / arange(1, kFeatures + 1);
  Tensor x = randn({kRows, kFeatures}) * sqrt(curvature);
  Tensor y = x.sum(1) + randn({kRows});

  Tensor gradient(const Tensor& weights, int first, int rows) const {
    const Tensor w = weights.clone().requires_grad_();
    const Tensor errors =
        matmul(x.slice(0, first, first + rows), w) - y.slice(0, first, first + rows);
    (square(errors).mean() / 2).backward();
    return w.grad();
  }
  /// Returns how far the loss on new rows is above the best that any weights reach.
  double excess_loss(const Tensor& weights) const {
    return (curvature * square(weights - 1)).sum().item() / 2;
  }

  /// Returns the excess loss after one epoch of SGD.
  double train(int batch, double rate) const {
    const Tensor weights = zeros({kFeatures});
    for (int first = 0; first < kRows; first += batch)
      weights -= rate * gradient(weights, first, batch);
    return excess_loss(weights);
  }
  /// Returns the mean squared error of a batch's gradient, before any training.
  double noise(int batch) const {
    double sum = 0;
    for (int first = 0; first < kRows; first += batch)
      sum += square(gradient(zeros({kFeatures}), first, batch) + curvature).sum().item();
    return sum * batch / kRows;
  }
};

struct Row {
  double noise, same_rate, scaled_rate, best_rate;
};

int main() {
  manual_seed(0);
  set_num_threads(1);
  const Problem problem;
  const double untrained = problem.excess_loss(zeros({kFeatures}));
  std::printf("The excess loss is %.2f at the start. After one epoch of %d rows:\n\n", untrained,
              kRows);
  std::printf("batch  steps   noise   same rate   scaled rate (which is)   best rate (which is)\n");

  std::map<int, Row> rows;
  for (const int batch : {16, 64, 256, 1024, 4096}) {
    const double scaled = kBaseRate * batch / kBaseBatch;
    std::pair<double, double> best{untrained, 0};  // A loss, and its rate.
    for (const double rate : {0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28, 1.92})
      best = std::min(best, {problem.train(batch, rate), rate});
    const Row row{problem.noise(batch), problem.train(batch, kBaseRate),
                  problem.train(batch, scaled), best.first};
    std::printf("%5d %6d %7.4f %11.3f %13.3f %10.2f %11.3f %10.2f\n", batch, kRows / batch,
                row.noise, row.same_rate, row.scaled_rate, scaled, row.best_rate, best.second);
    rows[batch] = row;
  }

  std::printf("\n");
  claim(std::abs(rows[16].noise / rows[256].noise / 16 - 1) < 0.2,
        "16 times the batch has a sixteenth of the noise");
  claim(rows[256].same_rate > 2 * rows[16].same_rate,
        "at the same rate it learns less, because it takes fewer steps");
  claim(std::abs(rows[1024].scaled_rate / rows[16].scaled_rate - 1) < 0.1,
        "scaling the rate with the batch gives the same loss in 1/64 of the steps");
  claim(rows[4096].scaled_rate > untrained,
        "until the rate passes 2 / curvature, and SGD diverges");
  claim(rows[4096].best_rate > 3 * rows[16].best_rate,
        "with so few steps, even the best rate does not catch up");
  return exit_code;
}
