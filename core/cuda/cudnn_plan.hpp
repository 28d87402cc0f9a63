#pragma once

#include <optional>

#include <lockstep/core/cuda/cudnn.hpp>
#include <lockstep/core/kernels/convolution.hpp>

namespace lockstep::detail::cuda::cudnn {

/// One pass of a convolution with fixed shapes, and the engine that cuDNN runs it with. An engine
/// is one algorithm with its kernels.
class ConvolutionPlan {
 public:
  /// The address of each operand must be a multiple of this many bytes. Tensor cores need that.
  static constexpr std::int64_t kAlignment = 16;

  /// The addresses on the GPU. All three operands are channels-last, the weight too.
  struct Addresses {
    void* input;
    void* weight;
    void* output;
    void* workspace;
  };

  /// Takes the first suitable engine that cuDNN's heuristics suggest, or returns nothing if there
  /// is none. Timing the engines might find a faster one, but the choice, and so the result's bits,
  /// would then vary from run to run. It ignores the job's bias, and reads no addresses.
  static std::optional<ConvolutionPlan> build(cudnnHandle_t handle, const ConvolutionJob& job);

  /// The bytes of workspace that the engine needs.
  std::int64_t workspace_bytes() const { return workspace_bytes_; }
  /// Queues the convolution on the handle's stream.
  void execute(cudnnHandle_t handle, const Addresses& addresses) const;

 private:
  explicit ConvolutionPlan(Descriptor plan);

  Descriptor plan_;
  std::int64_t workspace_bytes_ = 0;
};

}  // namespace lockstep::detail::cuda::cudnn
