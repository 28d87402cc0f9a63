#pragma once

#include <vector>

#include <lockstep/core/array.hpp>
#include <lockstep/core/size2.hpp>

namespace lockstep::detail {

/// One of the three computations of a convolution, for a library to run. Each reads two of `input`,
/// `weight` and `output`, and overwrites the third. No array is empty, and all have one dtype.
struct ConvolutionJob {
  enum class Pass : std::uint8_t {
    Forward,        ///< Writes `output`.
    InputGradient,  ///< Reads the output's gradient in `output`, and writes `input`.
    WeightGradient  ///< Reads the output's gradient in `output`, and writes `weight`.
  };

  Pass pass = Pass::Forward;
  Size2 stride = 1, padding = 0, dilation = 1;
  std::int64_t groups = 1;
  bool allow_tf32 = false;  ///< Whether a GPU may round float32 operands to TF32.

  Array input = {};      ///< [N, C, H, W], channels-last.
  Array weight = {};     ///< [K, C / groups, R, S], contiguous. On a GPU, it may be channels-last.
  Array output = {};     ///< [N, K, P, Q], channels-last.
  Array bias = {};       ///< [K] or undefined. Only the forward pass adds it.
  Array workspace = {};  ///< At least as large as `Backend::convolution_workspace` asked for.

  // Graph capture reads the job's arguments through these three.
  std::vector<Array*> arrays() {
    if (pass == Pass::Forward) return {&bias, &input, &weight, &output, &workspace};
    if (pass == Pass::InputGradient) return {&bias, &weight, &output, &input, &workspace};
    return {&bias, &input, &output, &weight, &workspace};
  }
  static std::size_t outputs() { return 2; }
  std::vector<std::int64_t> settings() const {
    return {static_cast<std::int64_t>(pass),
            stride.height,
            stride.width,
            padding.height,
            padding.width,
            dilation.height,
            dilation.width,
            groups,
            allow_tf32 ? 1 : 0};
  }
};

}  // namespace lockstep::detail
