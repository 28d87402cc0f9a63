// The CPU's convolutions with several threads, and on the shapes that oneDNN gets wrong.

#include <future>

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
