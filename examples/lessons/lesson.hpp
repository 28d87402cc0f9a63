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

  /// Rows `first`, `first + step`, and so on.
  Batch every(int step, int first) const {
    return {x.slice(0, first, x.size(0), step), y.slice(0, first, y.size(0), step)};
  }
  Batch share_of(const dist::ProcessGroup& world) const {
    return every(world.size(), world.rank());
  }
};

/// Rows of 16 numbers, each labelled with which of its first 4 is largest. A seed names a batch.
inline Batch make_batch(int rows, int seed) {
  manual_seed(1 + seed);
  const Tensor x = randn({rows, 16});
  return {x, x.slice(1, 0, 4).argmax(1)};
}

/// A classifier for those rows. Every call gives the same weights. Tanh is smooth, whereas a ReLU
/// near 0 could turn a rounding error into a real difference between two runs.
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

/// A copy of the tensors' elements, end to end.
inline Tensor pack(std::vector<Tensor> tensors) {
  for (Tensor& tensor : tensors) tensor = tensor.detach().flatten();
  return cat(tensors);
}

/// The way back: overwrites the tensors with the elements of `packed`.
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

/// A distance below this is float32's rounding, and no real difference.
constexpr double kRounding = 1e-5;

/// Collective. How far the farthest rank's weights are from rank 0's.
inline double drift(const nn::Module& model, const dist::ProcessGroup& world) {
  const Tensor all = world.all_gather(pack(model.parameters()).unsqueeze(0));
  return square(all - all[0]).sum(1).max().sqrt().item();
}

/// What `main` returns: 1 once a claim has been false.
inline std::atomic<int> exit_code = 0;

inline void claim(bool holds, const char* what) {
  std::printf("[%s] %s\n", holds ? "true" : "FALSE", what);
  if (!holds) exit_code = 1;
}

}  // namespace lesson
