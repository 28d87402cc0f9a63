// Values at the edge of a dtype's range, and arguments that are easy to get wrong.

#include <cmath>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

Tensor in_dtype(DType dtype, const Numbers& numbers) { return tensor(numbers).to(device(), dtype); }
Tensor floats(const Numbers& numbers) { return in_dtype(DType::Float32, numbers); }
Tensor bfloats(const Numbers& numbers) { return in_dtype(DType::BFloat16, numbers); }

/// Returns the largest difference between `found` and `expected`, in units of `scale`.
double scaled_gap(const Tensor& found, double scale, const Numbers& expected) {
  return gap(found.to(DType::Float64) / scale, expected);
}

/// Returns whether `call` compiles for an int as the dimension, but not for a bool.
template <class Call>
bool refuses_bool(Call /*call*/) {
  return std::invocable<Call, Tensor, int> && !std::invocable<Call, Tensor, bool>;
}

}  // namespace

TEST_CASE("maximum and minimum give the gradient to both sides of a NaN, and share it in a tie") {
  for (const bool largest : {true, false}) {
    const Tensor a = variable({NAN, 1, 2, 3});
    const Tensor b = variable({1, NAN, 2, 4});
    (largest ? maximum(a, b) : minimum(a, b)).sum().backward();
    CHECK(values(a.grad()) == Numbers{1, 1, 0.5, largest ? 0.0 : 1.0});
    CHECK(values(b.grad()) == Numbers{1, 1, 0.5, largest ? 1.0 : 0.0});
  }
}

TEST_CASE("maximum and the elementwise losses promote their operands") {
  const Tensor x = bfloats({1, 0}).requires_grad_();
  const Tensor whole = here(tensor({0, 1}));
  CHECK(maximum(x, whole).dtype() == DType::BFloat16);
  CHECK(minimum(whole, x).dtype() == DType::BFloat16);
  for (const DType dtype : {DType::Int64, DType::BFloat16, DType::Float32, DType::Float64}) {
    const DType expected = dtype == DType::Int64 ? DType::BFloat16 : dtype;
    CHECK(mse_loss(x, whole.to(dtype)).dtype() == expected);
    CHECK(l1_loss(x, whole.to(dtype)).dtype() == expected);
    CHECK(binary_cross_entropy_with_logits(x, whole.to(dtype)).dtype() == expected);
  }
  CHECK(l1_loss(bfloats({0}), floats({257})).item() == 257);
}

TEST_CASE("a bfloat16 tensor equals the number that it was filled with") {
  const Tensor x = bfloats({0}).fill_(0.1);
  CHECK(values(cat({x == 0.1, x <= 0.1, x >= 0.1, x == floats({0.1})[0]})) == Numbers(4, 1));
  CHECK(values(cat({x != 0.1, x < 0.1, x > 0.1, x == floats({0.1})})) == Numbers(4, 0));
  x.requires_grad_().clamp_max(0.1).backward();
  CHECK(x.grad().item() == 1);
}

TEST_CASE("std and var work where the squares do not fit in float32") {
  for (const double scale : {1e20, 1e-24, 1e38}) {
    const Tensor x = floats({scale, 2 * scale, 3 * scale}).requires_grad_();
    CHECK(x.std().dtype() == DType::Float32);
    CHECK(scaled_gap(x.std(), scale, {1}) <= 2e-7);
    x.std().backward();
    CHECK(gap(x.grad(), Numbers{-0.5, 0, 0.5}) <= 2e-7);
  }
  CHECK(scaled_gap(floats({-1.5e19, 0, 1.5e19}).var(), 1e38, {2.25}) <= 5e-7);
  CHECK(bfloats({0x1p70, 0x2p70, 0x3p70}).std().item() == 0x1p70);
}

TEST_CASE("a bool is never a dimension, and for std and var it is PyTorch's unbiased") {
  const Tensor x = variable({1, 2, 3, 6}, {2, 2});
  CHECK(gap(x.std(false), Numbers{std::sqrt(3.5)}) <= 1e-15);
  CHECK(values(var(x, false)) == Numbers{3.5});
  CHECK(equal(x.var(true), x.var()));
  CHECK(values(x.var(0)) == Numbers{2, 8});
  CHECK(refuses_bool([](auto t, auto dim) -> decltype(void(t.sum(dim))) {}));
  CHECK(refuses_bool([](auto t, auto dim) -> decltype(void(sum(t, dim))) {}));
  CHECK(refuses_bool([](auto t, auto dim) -> decltype(void(t.mean(dim))) {}));
  CHECK(refuses_bool([](auto t, auto dim) -> decltype(void(mean(t, dim))) {}));
  CHECK(refuses_bool([](auto t, auto dim) -> decltype(void(t.max(dim))) {}));
  CHECK(refuses_bool([](auto t, auto dim) -> decltype(void(max(t, dim))) {}));
  CHECK(refuses_bool([](auto t, auto dim) -> decltype(void(t.min(dim))) {}));
  CHECK(refuses_bool([](auto t, auto dim) -> decltype(void(min(t, dim))) {}));
  CHECK(refuses_bool([](auto t, auto dim) -> decltype(void(t.argmax(dim))) {}));
  CHECK(refuses_bool([](auto t, auto dim) -> decltype(void(argmax(t, dim))) {}));
  CHECK(refuses_bool([](auto t, auto dim) -> decltype(void(t.argmin(dim))) {}));
  CHECK(refuses_bool([](auto t, auto dim) -> decltype(void(argmin(t, dim))) {}));
}

TEST_CASE("clipping works where the powers of the gradients overflow or underflow") {
  const auto check = [](DType dtype, double scale, double p, double norm) {
    const Tensor a = in_dtype(dtype, {0}).requires_grad_();
    const Tensor b = in_dtype(dtype, {0, 0}).requires_grad_();
    a.set_grad(in_dtype(dtype, {3 * scale}));
    b.set_grad(in_dtype(dtype, {0, -4 * scale}));
    const Tensor found = optim::clip_grad_norm_({a, b}, 1, p);
    CHECK(found.dtype() == dtype);
    CHECK(scaled_gap(found, scale * norm, {1}) <= 3e-7);
    const Tensor clipped = cat({a.grad(), b.grad()});
    CHECK(scaled_gap(clipped, std::min(scale, 1 / norm), {3, 0, -4}) <= 2e-6);
  };
  check(DType::Float32, 1e19, 2, 5);
  check(DType::Float32, 1e-24, 2, 5);
  check(DType::Float64, 1e200, 2, 5);
  check(DType::Float32, 1e3, 200, 4);
}

TEST_CASE("the norm that clipping returns covers a long gradient, and shows what is not finite") {
  const auto norm_of = [](const Tensor& gradient, double p) {
    const Tensor w = zeros_like(gradient).requires_grad_();
    w.set_grad(gradient.clone());
    return optim::clip_grad_norm_({w}, 1, p).item();
  };
  for (const std::int64_t count : {0, 4096, 8200}) {
    const Tensor ramp = here(arange(1, count + 1)).to(DType::Float64);
    CHECK(norm_of(ramp, 1) == doctest::Approx(ramp.sum().item()).epsilon(1e-13));
    CHECK(norm_of(ramp, 2) == doctest::Approx(sqrt(square(ramp).sum()).item()).epsilon(1e-13));
    CHECK(norm_of(ramp, INFINITY) == count);
  }
  CHECK(norm_of(floats({0, 0}), 2) == 0);
  CHECK(norm_of(floats({1, -INFINITY}), 2) == INFINITY);
  CHECK(std::isnan(norm_of(floats({INFINITY, NAN, 0}), 2)));
}

TEST_CASE("a number outside the range of a dtype is refused") {
  const Tensor whole = here(tensor({1}));
  const Tensor bytes = whole.to(DType::UInt8);
  CHECK_ERROR(whole.fill_(NAN), "[fill_] a tensor of int64 cannot hold nan");
  CHECK_ERROR(whole.fill_(0x1p63), "int64 cannot hold");
  CHECK_ERROR(bytes.fill_(256), "uint8 cannot hold 256");
  CHECK_ERROR(floats({1}).fill_(1e39), "float32 cannot hold 1e+39");
  CHECK_ERROR(full({1}, 300, {DType::UInt8}), "[full] a tensor of uint8 cannot hold 300");
  CHECK_ERROR(bytes.masked_fill(bytes > 0, -100), "[masked_fill] a tensor of uint8");
  CHECK_ERROR(where(bytes > 0, 300, bytes), "[where] a tensor of uint8");
  CHECK_ERROR(bytes.clamp_min(300), "[clamp] a tensor of uint8");
  CHECK_ERROR(bytes.clamp_max(-1), "[clamp] a tensor of uint8");
  CHECK_ERROR(bytes.pow(256), "[pow] a tensor of uint8");
  CHECK_ERROR(nn::init::constant_(bytes, 256), "[constant_] a tensor of uint8");
  CHECK_ERROR(arange(257, {DType::UInt8}), "[arange] a tensor of uint8 cannot hold 256");
  CHECK_ERROR(randint(0, 257, {1}, {DType::UInt8}), "[randint] a tensor of uint8");
  CHECK_ERROR(randperm(257, {DType::UInt8}), "[randperm] a tensor of uint8");

  CHECK(bytes.fill_(255).item() == 255);
  CHECK(whole.fill_(2.5).item() == 2);
  CHECK(whole.fill_(INT64_MAX).to_vector<std::int64_t>()[0] == INT64_MAX);
  CHECK(bfloats({1}).fill_(-INFINITY).item() == -INFINITY);
  CHECK(floats({1}).fill_(UINT64_MAX).item() == 0x1p64);
  CHECK(arange(256, {DType::UInt8})[-1].item() == 255);
}

TEST_CASE("integers cannot be raised to a negative number") {
  const Tensor whole = here(tensor({2, 1, -1}));
  CHECK_ERROR(whole.pow(-1), "[pow] a tensor of int64 cannot be raised to the negative power -1");
  CHECK(values(whole.pow(here(tensor({-1})))) == Numbers{0, 1, -1});
  CHECK(gap(whole.pow(-1.0), Numbers{0.5, 1, -1}) <= 1e-7);
}

TEST_CASE("a target of binary cross-entropy must be a probability, unless its weight is 0") {
  const Tensor logits = floats({0, 0}).requires_grad_();
  const auto loss = [&](const Tensor& targets, const Tensor& weight = {}) {
    return binary_cross_entropy_with_logits(logits, targets, {.weight = weight});
  };
  CHECK_ERROR(loss(in_dtype(DType::UInt8, {255, 0})).item(),
              "target 0 is 255, but it must lie in [0, 1]");
  CHECK_ERROR(loss(floats({0, -1}), floats({0, 1})).item(), "target 1 is -1,");
  CHECK_ERROR(loss(floats({1.001, 0})).item(), "target 0 is 1.001,");
  CHECK_ERROR(loss(floats({0, NAN})).item(), "target 1 is nan,");

  CHECK(gap(loss(floats({0.3, 1 + 0x1p-23})), Numbers{std::log(2)}) <= 2e-7);
  for (const double ignored : Numbers{-1, NAN}) {
    logits.set_grad({});
    const Tensor masked = loss(floats({ignored, 1}), floats({0, 2}));
    masked.backward();
    CHECK(gap(masked, Numbers{std::log(2)}) <= 2e-7);
    CHECK(gap(logits.grad(), Numbers{0, -0.5}) <= 1e-7);
  }
  const Tensor learned = variable({0});
  binary_cross_entropy_with_logits(variable({2}), here(tensor({1.0})), {learned}).backward();
  CHECK(gap(learned.grad(), Numbers{std::log1p(std::exp(-2))}) <= 1e-15);
}

TEST_CASE("a captured step checks its targets and clips its gradients") {
  on_ranks(1, [](dist::ProcessGroup& world) {
    const Tensor logits = variable({0, 0});
    const Tensor norm = here(zeros({}));
    dist::StepGraph step(world, [&](const Tensor& targets) {
      const Tensor loss = binary_cross_entropy_with_logits(logits, targets);
      loss.backward();
      norm.copy_(optim::clip_grad_norm_({logits}, 1));
      logits.set_grad({});
      return loss.detach();
    });
    for (int i = 0; i < 6; ++i) step(floats({0.5, 1}));
    CHECK((step.replays() > 0) == !device().is_cpu());
    CHECK(gap(norm, Numbers{0.25}) <= 1e-7);
    CHECK_ERROR(step(floats({0.5, 2})).item(), "target 1 is 2,");
  });
}
