// The CPU's convolutions with several threads, by Winograd's method, and on the shapes that oneDNN
// gets wrong.

#include <array>
#include <cmath>
#include <future>

#include <lockstep/autograd/graph.hpp>
#include <lockstep/core/cpu/simd.hpp>
#include <lockstep/core/cpu/winograd.hpp>
#include <lockstep/core/kernels/channels_last.hpp>
#include <lockstep/core/kernels/convolve.hpp>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

StateDict convolve_with_threads(int threads, const StateDict& given) {
  set_num_threads(threads);
  const Tensor x = given.at("x").detach().requires_grad_();
  const Tensor w = given.at("w").detach().requires_grad_();
  const Tensor y = conv2d(x, w, {}, {.padding = 1});
  y.backward(y.detach() / 1024);
  StateDict all;
  all.insert("y", y.detach());
  all.insert("dx", x.grad());
  all.insert("dw", w.grad());
  return all;
}

using WinogradPass = detail::ConvolutionJob::Pass;
constexpr std::array kWinogradPasses{WinogradPass::Forward, WinogradPass::InputGradient,
                                     WinogradPass::WeightGradient};

struct WinogradShape {
  std::int64_t images, channels, filters, height, width;
  Size2 padding;
};

/// Returns a job with a 3 by 3 kernel. `draw(shape)` makes each of its arrays.
template <class Draw>
detail::ConvolutionJob winograd_job(const WinogradShape& shape, WinogradPass pass, DType dtype,
                                    const Draw& draw) {
  manual_seed(0);
  const auto array = [&](const Shape& sizes) {
    return detail::array_of("test", draw(sizes).to(dtype));
  };
  const auto& [images, channels, filters, height, width, padding] = shape;
  return {.pass = pass,
          .padding = padding,
          .input = detail::to_channels_last(array({images, channels, height, width})),
          .weight = array({filters, channels, 3, 3}),
          .output = detail::to_channels_last(array(
              {images, filters, height + 2 * padding.height - 2, width + 2 * padding.width - 2})),
          .bias = pass == WinogradPass::Forward ? array({filters}) : detail::Array{}};
}

Tensor result_of_pass(const detail::ConvolutionJob& job) {
  if (job.pass == WinogradPass::Forward) return detail::wrap(job.output);
  return detail::wrap(job.pass == WinogradPass::InputGradient ? job.input : job.weight);
}

/// Runs the job by Winograd's method, with a workspace full of NaNs, and returns the result.
Tensor result_by_winograd(detail::ConvolutionJob job) {
  constexpr std::int64_t kSpare = 4096;
  const std::int64_t floats = detail::cpu::winograd_workspace(job) / 4;
  const Tensor workspace = full({floats + kSpare}, NAN);
  const Tensor spare = workspace.slice(0, floats, floats + kSpare).fill_(7);
  job.workspace = detail::array_of("test", workspace);
  CHECK(detail::cpu::try_winograd(job));
  CHECK(gap(spare, full({kSpare}, 7.0)) == 0);
  return result_of_pass(job);
}

Tensor result_by_im2col(const detail::ConvolutionJob& job) {
  detail::kernels::convolve_by_im2col(job);
  return result_of_pass(job);
}

Tensor draw_whole_numbers(const Shape& shape) { return randint(-2, 3, shape); }

}  // namespace

TEST_CASE("a convolution repeats its bits, on any thread and after the thread count has changed") {
  const int before = get_num_threads();
  manual_seed(0);
  StateDict given;
  given.insert("x", randn({6, 16, 12, 12}));
  given.insert("w", randn({16, 16, 3, 3}) / 12);
  const StateDict with_three = convolve_with_threads(3, given);
  const StateDict with_one = convolve_with_threads(1, given);
  CHECK(gap(with_one, with_three) <= 1e-5);

  auto other = std::async(std::launch::async, convolve_with_threads, 1, given);
  CHECK(gap(convolve_with_threads(3, given), with_three) == 0);
  CHECK(gap(other.get(), with_one) == 0);
  set_num_threads(before);
}

TEST_CASE("a strided 1 by 1 kernel on few channels gets the right gradient with any thread count") {
  const int before = get_num_threads();
  manual_seed(0);
  const Tensor x = randint(-1, 2, {4, 3, 56, 56});
  const auto gradient = [&](DType dtype) {
    const Tensor w = ones({16, 3, 1, 1}, {.dtype = dtype}).requires_grad_();
    square(conv2d(x.to(dtype), w, {}, {.stride = 2})).sum().backward();
    return w.grad();
  };
  for (const int threads : {1, 2, 4}) {
    set_num_threads(threads);
    CHECK(gap(gradient(DType::Float32), gradient(DType::Float64)) == 0);
  }
  set_num_threads(before);
}

TEST_CASE(
    "bfloat16 gradients are right with an odd number of filters, and with a very wide stride") {
  manual_seed(0);
  const auto check = [](const Shape& images, const Shape& filters, const Conv2dOptions& options) {
    const Tensor pixels = randint(-1, 2, images);
    const Tensor weights = randint(-1, 2, filters);
    const auto gradients = [&](DType dtype) {
      const Tensor x = pixels.to(dtype).requires_grad_();
      const Tensor w = weights.to(dtype).requires_grad_();
      const Tensor y = conv2d(x, w, {}, options);
      y.backward(y.detach().clamp(-1, 1));
      return cat({x.grad().flatten(), w.grad().flatten()});
    };
    CHECK(gap(gradients(DType::BFloat16), gradients(DType::Float64)) == 0);
  };
  check({5, 4, 6, 10}, {3, 4, 1, 1}, {});
  check({5, 3, 4, 1}, {3, 3, 3, 3}, {.stride = 2, .padding = 1});
}

TEST_CASE("Winograd's method is exact on whole numbers, with any threads and instruction set") {
  const int threads_before = get_num_threads();
  const detail::cpu::Isa isa_before = detail::cpu::active_isa();
  const std::vector<WinogradShape> shapes{
      {1, 1, 1, 1, 1, 1},        {1, 5, 3, 3, 3, 0},      {3, 17, 9, 13, 15, 1},
      {1, 7, 70, 23, 26, 2},     {2, 131, 5, 9, 8, 0},    {1, 130, 133, 3, 5, 1},
      {2, 16, 32, 7, 6, {0, 2}}, {2, 3, 4, 2, 5, {4, 3}}, {3, 2, 3, 55, 57, 1}};
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    for (const WinogradPass pass : kWinogradPasses) {
      const auto job = [&] {
        return winograd_job(shapes[i], pass, DType::Float32, draw_whole_numbers);
      };
      const Tensor expected = result_by_im2col(job());
      for (int threads = 1; threads <= 3; ++threads) {
        INFO("shape ", i, ", pass ", static_cast<int>(pass), ", threads ", threads);
        set_num_threads(threads);
        detail::cpu::use_isa(static_cast<detail::cpu::Isa>((i + threads) % 3));
        CHECK(gap(result_by_winograd(job()), expected) == 0);
      }
    }
  }
  detail::cpu::use_isa(isa_before);
  set_num_threads(threads_before);
}

TEST_CASE("Winograd's method rounds little, and repeats its bits") {
  const int before = get_num_threads();
  set_num_threads(3);
  for (const WinogradPass pass : kWinogradPasses) {
    const auto job = [&](DType dtype) {
      return winograd_job({2, 65, 67, 15, 17, 1}, pass, dtype,
                          [](const Shape& shape) { return randn(shape); });
    };
    const Tensor expected = result_by_im2col(job(DType::Float64));
    const Tensor found = result_by_winograd(job(DType::Float32));
    CHECK(gap(found, expected) <= 2e-6 * abs(expected).max().item());
    CHECK(gap(result_by_winograd(job(DType::Float32)), found) == 0);
  }
  set_num_threads(before);
}

TEST_CASE("a large 3 by 3 convolution puts infinities and NaNs where a direct one does") {
  for (const WinogradPass pass : kWinogradPasses) {
    for (const double value : {1.0, double{INFINITY}, double{NAN}}) {
      INFO("pass ", static_cast<int>(pass), ", value ", value);
      const auto job = [&] {
        const auto made = winograd_job({1, 64, 64, 25, 25, 0}, pass, DType::Float32,
                                       [](const Shape& shape) { return randint(1, 3, shape); });
        const Tensor read =
            detail::wrap(pass == WinogradPass::InputGradient ? made.output : made.input);
        read.select(1, 5).select(1, 1).select(1, 2).fill_(value);
        return made;
      };
      const detail::ConvolutionJob found = job();
      const bool has_vectors = detail::cpu::active_isa() != detail::cpu::Isa::Portable;
      CHECK(detail::cpu::suits_winograd(found) == has_vectors);
      detail::kernels::convolve(found);
      CHECK(gap(result_of_pass(found), result_by_im2col(job()), {.non_finite = true}) == 0);
    }
  }
}
