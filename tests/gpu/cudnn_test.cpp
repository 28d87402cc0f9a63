// Compares cuDNN's convolutions with those by im2col, on real or simulated GPUs.

#include <cstdlib>
#include <iostream>

#include <lockstep/autograd/graph.hpp>
#include <lockstep/core/cuda/convolution.hpp>
#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/kernels/convolve.hpp>
#include <lockstep/core/kernels/kernels.hpp>

#include "gpu/variable.hpp"
#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

using detail::ConvolutionJob;
using ConvolutionPass = ConvolutionJob::Pass;

constexpr std::array kConvolutionPasses{ConvolutionPass::Forward, ConvolutionPass::InputGradient,
                                        ConvolutionPass::WeightGradient};
constexpr std::array kConvolutionDTypes{DType::Float32, DType::Float64, DType::BFloat16};

struct ConvolutionCase {
  std::string name;
  Shape input, weight;
  Size2 stride = 1, padding = 0, dilation = 1;

  Shape output() const {
    using detail::kernels::kernel_places;
    return {input[0], weight[0],
            kernel_places(input[2], weight[2], stride.height, padding.height, dilation.height),
            kernel_places(input[3], weight[3], stride.width, padding.width, dilation.width)};
  }
};

std::vector<ConvolutionCase> convolution_cases() {
  std::vector<ConvolutionCase> cases{
      {"3 x 3", {2, 8, 6, 5}, {16, 8, 3, 3}, 1, 1},
      {"1 x 1 with a stride", {2, 16, 5, 6}, {8, 16, 1, 1}, 2},
      {"odd sizes", {3, 3, 9, 8}, {5, 3, 3, 2}, {2, 1}, {0, 2}, {1, 3}},
      {"groups", {2, 4, 5, 5}, {12, 2, 3, 3}, 1, 1},
      {"depthwise", {2, 8, 5, 5}, {8, 1, 3, 3}, 2, 1},
      {"one channel", {2, 1, 7, 7}, {4, 1, 5, 5}, 1, 2},
      {"one row", {1, 2, 1, 9}, {1, 2, 1, 3}},
      {"one pixel", {3, 2, 1, 1}, {4, 2, 1, 1}}};
  // cuDNN picks other engines for real layers, but those are too slow for the simulator.
  if (std::getenv("LOCKSTEP_TEST_LARGE") != nullptr) {
    cases.insert(cases.end(), {{"ResNet's first layer", {8, 3, 224, 224}, {64, 3, 7, 7}, 2, 3},
                               {"ResNet's first stage", {16, 64, 56, 56}, {64, 64, 3, 3}, 1, 1},
                               {"MobileNet's depthwise", {16, 64, 56, 56}, {64, 1, 3, 3}, 1, 1},
                               {"ResNet's shortcut", {16, 64, 56, 56}, {128, 64, 1, 1}, 2},
                               {"ResNet's last stage", {16, 256, 14, 14}, {512, 256, 3, 3}, 2, 1}});
  }
  return cases;
}

/// Returns false, and marks the test case as skipped, if there is no cuDNN to test.
bool has_cudnn() {
  if (!detail::cuda::cudnn_version()) skip("there is no cuDNN");
  return detail::cuda::cudnn_version().has_value();
}

/// The values of a convolution's operands, on the CPU. Each pass ignores the one that it writes.
struct ConvolutionValues {
  Tensor input, weight, output, bias;
};

template <class Draw>
ConvolutionValues draw_values(const ConvolutionCase& c, const Draw& draw) {
  return {draw(c.input), draw(c.weight), draw(c.output()), draw({c.weight[0]})};
}

/// Copies `values` to the GPU, starting `offset` elements into a new block of memory.
detail::Array place_on_gpu(const Tensor& values, DType dtype, std::int64_t offset) {
  const detail::Array placed = detail::Array::empty({offset + values.numel()}, dtype, device())
                                   .slice(0, offset, values.numel())
                                   .with_shape(values.shape());
  detail::kernels::copy(detail::array_of("test", values), placed);
  return placed;
}

ConvolutionJob job_for(const ConvolutionCase& c, const ConvolutionValues& values,
                       ConvolutionPass pass, DType dtype, std::int64_t offset = 0) {
  const auto images = [&](const Tensor& tensor) {
    return place_on_gpu(tensor.permute({0, 2, 3, 1}), dtype, offset).permute({0, 3, 1, 2});
  };
  return {.pass = pass,
          .stride = c.stride,
          .padding = c.padding,
          .dilation = c.dilation,
          .groups = c.input[1] / c.weight[1],
          .input = images(values.input),
          .weight = place_on_gpu(values.weight, dtype, offset),
          .output = images(values.output),
          .bias = pass == ConvolutionPass::Forward ? place_on_gpu(values.bias, dtype, offset)
                                                   : detail::Array()};
}

/// Runs the job, and returns what it wrote.
Tensor result_of(const ConvolutionJob& job) {
  const detail::Array& result = job.pass == ConvolutionPass::Forward         ? job.output
                                : job.pass == ConvolutionPass::InputGradient ? job.input
                                                                             : job.weight;
  detail::kernels::fill(NAN, result);
  detail::kernels::convolve(job);
  return detail::wrap(result);
}

bool cudnn_takes(const ConvolutionJob& job) {
  return detail::backend(device()).convolution_workspace(job).has_value();
}

}  // namespace

TEST_CASE("cuDNN is in use, unless LOCKSTEP_NO_CUDNN is 1") {
  std::cout << "cuDNN: " << detail::cuda::cudnn_version().value_or("none") << '\n';
  if (!has_cudnn()) return;
  const ConvolutionCase c = convolution_cases().front();
  const ConvolutionValues values = draw_values(c, [](const Shape& shape) { return ones(shape); });
  const ConvolutionJob job = job_for(c, values, ConvolutionPass::Forward, DType::BFloat16);
  CHECK(cudnn_takes(job));
  const ScopedVariable off("LOCKSTEP_NO_CUDNN", "1");
  CHECK_FALSE(cudnn_takes(job));
  const ScopedVariable misspelt("LOCKSTEP_NO_CUDNN", "yes");
  CHECK_ERROR(cudnn_takes(job), "is not 0 or 1");
}

// The operands are -1, 0 or 1. So every sum is exact in whatever order it is added up, and the two
// ways must agree in every bit.
TEST_CASE("cuDNN and im2col give the same results in each pass and dtype") {
  if (!has_cudnn()) return;
  manual_seed(1);
  for (const ConvolutionCase& c : convolution_cases()) {
    const ConvolutionValues values =
        draw_values(c, [](const Shape& shape) { return randint(-1, 2, shape); });
    for (const ConvolutionPass pass : kConvolutionPasses) {
      for (const DType dtype : kConvolutionDTypes) {
        INFO(c.name, ", pass ", static_cast<int>(pass), ", ", to_string(dtype));
        const ConvolutionJob job = job_for(c, values, pass, dtype);
        CHECK(cudnn_takes(job) == (dtype == DType::BFloat16 || c.name.ends_with("depthwise")));
        const Tensor by_cudnn = result_of(job);
        set_allow_tf32(true);
        const Tensor with_tf32 = result_of(job_for(c, values, pass, dtype));
        set_allow_tf32(false);
        const ScopedVariable off("LOCKSTEP_NO_CUDNN", "1");
        const Tensor by_im2col = result_of(job_for(c, values, pass, dtype));
        CHECK(gap(by_cudnn, by_im2col) == 0);
        CHECK(gap(with_tf32, by_im2col) == 0);
      }
    }
  }
}

TEST_CASE("cuDNN repeats its bits, wherever the operands start") {
  if (!has_cudnn()) return;
  manual_seed(2);
  for (const ConvolutionCase& c : convolution_cases()) {
    const ConvolutionValues values =
        draw_values(c, [](const Shape& shape) { return randn(shape); });
    for (const ConvolutionPass pass : kConvolutionPasses) {
      for (const DType dtype : kConvolutionDTypes) {
        INFO(c.name, ", pass ", static_cast<int>(pass), ", ", to_string(dtype));
        CHECK(gap(result_of(job_for(c, values, pass, dtype)),
                  result_of(job_for(c, values, pass, dtype, 1))) == 0);
      }
    }
  }
}

TEST_CASE("a convolution does not round to TF32 until that is allowed") {
  const Tensor x = here(full({4, 64, 4, 4}, 1 + 0x1p-13)).requires_grad_();
  const Tensor identity = here(eye(64)).view({64, 64, 1, 1}).requires_grad_();
  const Tensor y = conv2d(x, identity);
  CHECK(gap(y, x) == 0);
  CHECK(gap(conv2d(x, here(ones({64, 1, 1, 1})), {}, {.groups = 64}), x) == 0);
  (y * x.detach()).sum().backward();
  CHECK(gap(x.grad(), x) == 0);
  // The 64 products are each (1 + 2^-13)^2, which float32 rounds to 1 + 2^-12, and TF32 to 1.
  CHECK(gap(identity.grad(), full_like(identity.grad(), 64 + 0x1p-6)) <= 0x1p-16);
}

TEST_CASE("a replayed step with convolutions gives the bits of a plain one") {
  on_ranks(1, [](dist::ProcessGroup& world) {
    const auto train = [&](bool captured, bool uses_bfloat16) {
      manual_seed(3);
      nn::Sequential net{nn::Conv2d(3, 8, 3), nn::ReLU(), nn::Conv2d(8, 8, 3, {.stride = 2})};
      net.to(device());
      optim::SGD optimizer(net.parameters(), {.lr = 0.1});
      const auto body = [&](const Tensor& x) {
        optimizer.zero_grad();
        const Tensor y = [&] {
          const AutocastGuard autocast(uses_bfloat16);
          return net(x);
        }();
        (y * y).mean().backward();
        optimizer.step();
      };
      dist::StepGraph step(world, body, {captured});
      // Each batch starts at another distance from an aligned address.
      const Tensor batches = here(randn({8, 1, 7, 7, 3})).permute({0, 1, 4, 2, 3});
      for (int i = 0; i < 8; ++i) step(batches[i]);
      CHECK((step.replays() > 0) == captured);
      return net.state_dict();
    };
    for (const bool uses_bfloat16 : {false, true})
      CHECK(gap(train(true, uses_bfloat16), train(false, uses_bfloat16)) == 0);
  });
}
