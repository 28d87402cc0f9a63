#pragma once

/// \file
/// Gradients as return values, and derivatives of derivatives.

#include <optional>
#include <vector>

#include <lockstep/autograd/tensor.hpp>

/// Differentiation that leaves every tensor's `grad()` alone.
namespace lockstep::autograd {

/// Options for `grad`.
struct GradOptions {
  /// The gradient of the output, with its shape. It may be left out if the output has one element,
  /// and is then 1.
  Tensor grad_output = {};
  /// Keeps the values that the ops saved, so that the output can be differentiated again. The
  /// default is the value of `create_graph`.
  std::optional<bool> retain_graph = {};
  /// Records how the gradients are computed, so that they can be differentiated themselves.
  bool create_graph = false;
  /// Returns an undefined tensor for an input that the output does not depend on, instead of
  /// throwing.
  bool allow_unused = false;
};

/// Returns the gradient of `output` with respect to each of `inputs`, which need not be leaves. It
/// runs only the part of the graph that lies between them, and changes no tensor's `grad()`. The
/// gradients are this rank's own, since `DistributedDataParallel` does not average them.
///
///     const Tensor slope = autograd::grad(net(x).sum(), {x}, {.create_graph = true})[0];
///     const Tensor curvature = autograd::grad(slope.sum(), {x}, {.create_graph = true})[0];
///
/// Throws if an input does not require a gradient, if the output does not depend on an input, or if
/// the pass reaches the backward of an op that has no second derivative. It also throws if the
/// output is a mean over this rank's part of a batch, and `create_graph` is set or an input has
/// those rows, because the result would depend on the number of ranks.
std::vector<Tensor> grad(const Tensor& output, const std::vector<Tensor>& inputs,
                         const GradOptions& options = {});

}  // namespace lockstep::autograd
