// What the backward rules and the saved tensors offer to the rest of the library.

#include <lockstep/autograd/graph.hpp>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

/// Returns the derivative of `y` by `x`, with its history.
Tensor derivative(const Tensor& y, const Tensor& x) {
  return autograd::grad(y, {x}, {.grad_output = ones_like(y), .create_graph = true})[0];
}

Tensor random_variable(const Shape& shape) {
  return here(randn(shape, {.dtype = DType::Float64})).requires_grad_();
}

}  // namespace

TEST_CASE("a recorded backward can be differentiated again, to any order") {
  const Tensor x = variable({2});
  const Tensor first = derivative(x * x * x * x, x);
  const Tensor second = derivative(first, x);
  CHECK(first.item() == 32);
  CHECK(second.item() == 48);
  CHECK(derivative(second, x).item() == 48);
  CHECK_FALSE(x.grad().defined());
}

TEST_CASE("the derivatives of the rules agree with finite differences") {
  using Op = std::function<Tensor(const Tensor&)>;
  const Tensor rows = here(tensor({2, 0, 2}));
  const std::vector<std::pair<std::string, Op>> ops{
      {"matmul", [](const Tensor& x) { return x.matmul(x); }},
      {"batched matmul", [](const Tensor& x) { return x.unsqueeze(0).matmul(stack({x, x + 1})); }},
      {"linear", [](const Tensor& x) { return linear(stack({x, x * x}), x, x[0]); }},
      {"conv1d", [](const Tensor& x) { return conv1d(x, x.unsqueeze(0), x[0].slice(0, 0, 1)); }},
      {"conv_transpose2d",
       [](const Tensor& x) {
         return conv_transpose2d(x.view({3, 1, 3}), x.view({3, 1, 3, 1}), {}, {.stride = 2});
       }},
      {"views", [](const Tensor& x) { return x.permute({1, 0}).flatten().slice(0, 1, 8, 2); }},
      {"broadcasting", [](const Tensor& x) { return x[1] * x.sum(1, true) + x.sum().expand({3}); }},
      {"cat", [](const Tensor& x) { return cat({x, x.clone() * x}, -1); }},
      {"index_select", [&](const Tensor& x) { return x.index_select(1, rows); }},
      {"gather", [&](const Tensor& x) { return x.gather(0, rows.unsqueeze(0)); }},
      {"where", [](const Tensor& x) { return where(x > 0, x, x * x); }},
      {"max", [](const Tensor& x) { return x.max(); }},
      {"a write through a view", [](const Tensor& x) {
         const Tensor y = x.clone();
         const Tensor column = y.select(1, 2);
         y[0] *= x[1];
         return y * column;
       }}};
  manual_seed(3);
  for (const auto& entry : ops) {
    INFO(entry.first);
    const auto gradient = [&](const Tensor& x) {
      const Tensor y = entry.second(x.requires_grad_());
      return derivative((y * y * y).sum(), x);
    };
    const Tensor x = random_variable({3, 3});
    const Tensor direction = random_variable({3, 3}).detach();
    const Tensor exact = derivative((gradient(x) * direction).sum(), x);
    const Tensor step = direction * 1e-6;
    const Tensor estimate = (gradient(x.detach() + step) - gradient(x.detach() - step)) / 2e-6;
    CHECK(exact.abs().max().item() > 0.01);
    CHECK(gap(exact, estimate) < 1e-6 * exact.abs().max().item());
  }
}

TEST_CASE("pack hooks choose what is saved, and the innermost that accepts a value wins") {
  using detail::Array;
  using detail::SavedTensor;
  int unpacked = 0;
  // Keeps the negative of each value that has `size` elements.
  const auto negating = [&](std::int64_t size) {
    const auto negate = [](const Array& a) { return detail::array_of("test", -detail::wrap(a)); };
    return [&, size, negate](const Array& value) -> std::optional<SavedTensor> {
      if (value.numel() != size) return std::nullopt;
      return SavedTensor{negate(value), [&, size, negate](const Array& packed) {
                           unpacked += static_cast<int>(size);
                           return negate(packed);
                         }};
    };
  };
  const Tensor a = variable({3});
  const Tensor b = variable({1, 2});
  const Tensor c = variable({1, 2, 4, 8});
  Tensor loss;
  {
    const detail::SavedTensorHooks outer(negating(1));
    const detail::SavedTensorHooks inner(negating(2));
    loss = square(a).sum() + square(b).sum() + square(c).sum();
  }
  loss = loss + square(a).sum();
  CHECK(unpacked == 0);
  loss.backward();
  CHECK(unpacked == 1 + 2);
  CHECK(values(a.grad()) == Numbers{12});
  CHECK(values(b.grad()) == Numbers{2, 4});
  CHECK(values(c.grad()) == Numbers{2, 4, 8, 16});
}
