#include "grader/toy.hpp"

#include <algorithm>
#include <cmath>

#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/ops.hpp>

namespace course {

Tensor share_of(const Tensor& whole, int rank, int ranks, std::int64_t dim) {
  const std::int64_t size = whole.size(dim);
  const auto start = [&](std::int64_t r) { return r * (size / ranks) + std::min(r, size % ranks); };
  return whole.slice(dim, start(rank), start(rank + 1));
}

Batch Batch::rows(std::int64_t first, std::int64_t count) const {
  return {x.slice(0, first, first + count), y.slice(0, first, first + count)};
}

Batch Batch::share(int rank, int ranks) const {
  return {share_of(x, rank, ranks), share_of(y, rank, ranks)};
}

Mlp::Mlp(std::vector<std::int64_t> layer_widths, int seed) : widths(std::move(layer_widths)) {
  manual_seed(seed);
  for (std::size_t layer = 0; layer + 1 < widths.size(); ++layer) {
    const std::int64_t in = widths[layer], out = widths[layer + 1];
    parameters.push_back((randn({out, in}) / std::sqrt(in)).requires_grad_());
    parameters.push_back((randn({out}) / 4).requires_grad_());
  }
}

Batch Mlp::batch(int step, std::int64_t rows) const {
  manual_seed(1000 + step);
  return {randn({rows, widths.front()}), randn({rows, widths.back()})};
}

Tensor Mlp::loss(const Batch& batch, Log* log) const {
  Tensor x = batch.x;
  for (std::size_t layer = 0; 2 * layer < parameters.size(); ++layer) {
    x = linear(layer == 0 ? x : tanh(x), parameters[2 * layer], parameters[2 * layer + 1]);
    if (log == nullptr) continue;
    x.register_hook([=](const Tensor&) { log->mark("layer " + std::to_string(layer)); });
  }
  return square(x - batch.y).mean();
}

Tensors Mlp::gradients_on(const Batch& batch) const {
  zero_grad();
  loss(batch).backward();
  return copy_gradients(parameters);
}

void Mlp::step() const {
  for (const Tensor& parameter : parameters) parameter.detach() -= 0.1 * parameter.grad();
  zero_grad();
}

void Mlp::zero_grad() const {
  for (const Tensor& parameter : parameters) parameter.set_grad({});
}

double Mlp::bytes() const {
  double total = 0;
  for (const Tensor& parameter : parameters) total += 4.0 * parameter.numel();
  return total;
}

Tensors copy_gradients(const Tensors& parameters) {
  Tensors gradients;
  for (const Tensor& parameter : parameters) gradients.push_back(parameter.grad());
  return scaled(gradients, 1);
}

Tensors scaled(const Tensors& tensors, double factor) {
  Tensors result;
  for (const Tensor& tensor : tensors)
    result.push_back(tensor.defined() ? tensor.detach() * factor : tensor);
  return result;
}

Tensors added(const Tensors& a, const Tensors& b) {
  Tensors sums = b;
  for (std::size_t i = 0; i < a.size(); ++i) sums[i] = a[i] + b[i];
  return sums;
}

std::string on_rank(int rank, const std::string& what) {
  return "on rank " + std::to_string(rank) + ", " + what;
}

void expect_mean_gradients(const RankResults& results, const Mlp& model, const Batch& batch,
                           const std::string& if_local, const std::string& otherwise) {
  const int ranks = static_cast<int>(results.size());
  const Tensors mean = model.gradients_on(batch);
  for (int rank = 0; rank < ranks; ++rank) {
    const Tensors local = model.gradients_on(batch.share(rank, ranks));
    expect_values(
        on_rank(rank, "the gradient of parameter {}"), results[rank].tensors, mean, otherwise,
        {{scaled(mean, ranks),
          "This is the sum over the ranks. Divide it by their number, in place: g /= n changes the "
          "gradient, but g = g / n only makes g refer to a new tensor."},
         {scaled(mean, 1.0 / ranks),
          "The gradient was divided twice. ReduceOp::Avg already divides by the number of ranks."},
         {local, "This is still the rank's own gradient. " + if_local},
         {scaled(local, 1.0 / ranks),
          "This is the rank's own gradient, divided by the number of ranks. " + if_local}});
  }
}

}  // namespace course
