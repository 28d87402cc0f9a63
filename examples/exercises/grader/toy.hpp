#pragma once

// The model and the data on which answers are tried, and what one rank computes from them.

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "grader/ranks.hpp"

namespace course {

/// The rows of a global batch. It divides evenly among 1 to 4 ranks.
constexpr std::int64_t kRows = 24;

/// Returns rank `rank`'s share of `whole` along `dim`, as `reduce_scatter` divides it.
Tensor share_of(const Tensor& whole, int rank, int ranks, std::int64_t dim = 0);

struct Batch {
  Batch rows(std::int64_t first, std::int64_t count) const;
  Batch share(int rank, int ranks) const;

  Tensor x, y;
};

/// A multi-layer perceptron with a squared error. The same seed always gives the same weights.
struct Mlp {
  /// By default, the number of elements does not divide evenly among 2, 3 or 4 ranks.
  explicit Mlp(std::vector<std::int64_t> widths = {15, 61, 46, 5}, int seed = 0);

  Batch batch(int step, std::int64_t rows = kRows) const;
  /// Returns the mean loss. With a `log`, backward leaves the mark "layer K" as it begins layer K.
  Tensor loss(const Batch& batch, Log* log = nullptr) const;
  /// Returns the gradients of the mean loss, after clearing any earlier ones.
  Tensors gradients_on(const Batch& batch) const;
  /// Takes a step of plain SGD, and clears the gradients.
  void step() const;
  void zero_grad() const;
  double bytes() const;

  std::vector<std::int64_t> widths;
  Tensors parameters;  ///< Each layer's weight, and then its bias.
};

// These return copies. An undefined tensor stays undefined.
Tensors copy_gradients(const Tensors& parameters);
Tensors scaled(const Tensors& tensors, double factor);
/// Adds two lists, tensor by tensor. An empty list counts as zeros.
Tensors added(const Tensors& a, const Tensors& b);

/// Returns a text for `expect_values`, such as "on rank 1, the gradient of parameter {}".
std::string on_rank(int rank, const std::string& what);

/// Fails unless each rank's tensors are the gradients of `model` on the whole of `batch`, where the
/// ranks had equal shares of it. `if_local` is the hint for a gradient that was not exchanged.
void expect_mean_gradients(const RankResults& results, const Mlp& model, const Batch& batch,
                           const std::string& if_local, const std::string& otherwise);

/// The hint for an answer that sends more than an all-reduce would.
constexpr const char* kGathersEverything =
    "Gathering every rank's gradients costs more with each further rank, and an all-reduce does "
    "not. Send each gradient through one all-reduce, and no more than that.";

}  // namespace course
