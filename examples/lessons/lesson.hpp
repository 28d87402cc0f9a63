#pragma once

// What the lessons share: a toy problem, a way to compare models, and a way to check a claim.

#include <atomic>
#include <cstdio>
#include <vector>

#include <lockstep/lockstep.hpp>

namespace lesson {

using namespace lockstep;

struct Batch {
  Tensor x, y;

  /// Returns the rows `first`, `first + step`, and so on.
  Batch every(int step, int first) const {
    return {x.slice(0, first, x.size(0), step), y.slice(0, first, y.size(0), step)};
  }
  /// Returns this rank's rows.
  Batch share_of(const dist::ProcessGroup& world) const {
    return every(world.size(), world.rank());
  }
};

/// Returns rows of 16 random numbers. A row's label says which of its first 4 numbers is largest.
/// The same seed always gives the same batch.
inline Batch make_batch(int rows, int seed) {
  manual_seed(1 + seed);
  const Tensor x = randn({rows, 16});
  return {x, x.slice(1, 0, 4).argmax(1)};
}

/// Returns a classifier for those rows, always with the same weights. The default is Tanh because
/// it is smooth. A ReLU near 0 could turn a rounding error into a real difference between two runs.
template <class Activation = nn::Tanh>
nn::Sequential make_model(int width = 32, int hidden_layers = 1) {
  manual_seed(0);
  nn::Sequential model;
  for (int layer = 0; layer < hidden_layers; ++layer) {
    model.append(nn::Linear(layer == 0 ? 16 : width, width));
    model.append(Activation());
  }
  model.append(nn::Linear(width, 4));
  return model;
}

inline Tensor loss_on(const Batch& batch, auto& model) {
  const TraceScope traced("forward");
  return cross_entropy(model(batch.x), batch.y);
}

/// Copies the elements of all the tensors into one flat tensor.
inline Tensor pack(std::vector<Tensor> tensors) {
  for (Tensor& tensor : tensors) tensor = tensor.detach().flatten();
  return cat(tensors);
}

/// Reverses `pack`: overwrites the tensors with the elements of `packed`.
inline void unpack(const Tensor& packed, const std::vector<Tensor>& tensors) {
  const NoGradGuard no_grad;
  for (std::int64_t start = 0; const Tensor& tensor : tensors) {
    tensor.copy_(packed.slice(0, start, start + tensor.numel()).view(tensor.shape()));
    start += tensor.numel();
  }
}

inline std::vector<Tensor> gradients_of(std::vector<Tensor> parameters) {
  for (Tensor& parameter : parameters) parameter = parameter.grad();
  return parameters;
}

inline double distance(const Tensor& a, const Tensor& b) {
  return square(a - b).sum().sqrt().item();
}

/// A distance below this comes from float32 rounding, and is not a real difference.
constexpr double kRounding = 1e-5;

/// Returns the largest distance between any rank's weights and rank 0's. Every rank must call it.
inline double drift(const nn::Module& model, const dist::ProcessGroup& world) {
  const Tensor all = world.all_gather(pack(model.parameters()).unsqueeze(0));
  return square(all - all[0]).sum(1).max().sqrt().item();
}

/// The value for `main` to return. It becomes 1 when a claim is false.
inline std::atomic<int> exit_code = 0;

inline void claim(bool holds, const char* what) {
  std::printf("[%s] %s\n", holds ? "true" : "FALSE", what);
  if (!holds) exit_code = 1;
}

}  // namespace lesson
