// recompute on one rank.

#include "support/support.hpp"

using namespace lockstep;
using test::gap;
using test::here;

namespace {

using Unary = std::function<Tensor(const Tensor&)>;
/// Applies a function to a tensor, with or without `recompute`.
using Apply = std::function<Tensor(const Unary&, const Tensor&)>;

Tensor apply_plainly(const Unary& function, const Tensor& x) { return function(x); }
Tensor apply_recomputed(const Unary& function, const Tensor& x) { return recompute(function, x); }

/// Runs `program` in both ways. The gradients of its weight and the next random numbers must have
/// the same bits.
void check_same_gradient(const std::function<void(const Apply&, const Tensor& w)>& program) {
  const auto outcome = [&](const Apply& apply) {
    manual_seed(1);
    const Tensor w = here(randn({4, 4})).requires_grad_();
    program(apply, w);
    return stack({w.grad(), dropout(here(randn({4, 4})), 0.5)});
  };
  CHECK(gap(outcome(apply_recomputed), outcome(apply_plainly)) == 0);
}

Unary noisy_layer(const Tensor& w) {
  return [w](const Tensor& x) {
    return dropout(tanh(matmul(x, w)) * here(randn(x.shape())), 0.3).sin();
  };
}

}  // namespace

TEST_CASE("recompute repeats noise, and gives captured weights their gradients") {
  check_same_gradient([](const Apply& apply, const Tensor& w) {
    apply(noisy_layer(w), apply(noisy_layer(w), here(randn({3, 4})))).square().sum().backward();
  });
}

TEST_CASE("recompute can be nested, and runs again for each pass through a retained graph") {
  check_same_gradient([](const Apply& apply, const Tensor& w) {
    const Unary pair = [=](const Tensor& x) {
      return apply(noisy_layer(w), apply(noisy_layer(w), x.cos()).exp()) * x;
    };
    const Tensor loss = apply(pair, apply(pair, here(randn({3, 4})))).sum();
    loss.backward({}, {.retain_graph = true});
    loss.backward();
    CHECK_ERROR(loss.backward(), "retain_graph");
  });
}

TEST_CASE("recompute restores autocast and a micro-batch that has ended") {
  check_same_gradient([](const Apply& apply, const Tensor& w) {
    const Tensor x = here(randn({5, 4}));
    std::vector<Tensor> losses;
    {
      const data::BatchScope batch(5, 1, 0);
      const AutocastGuard autocast;
      for (int i = 0; i < 2; ++i) {
        const data::MicroBatch part(5, i, 2);
        losses.push_back(apply(noisy_layer(w), part.of(x)).sum());
      }
    }
    const data::BatchScope next(7, 1, 0);
    for (const Tensor& loss : losses) loss.backward();
  });
}

TEST_CASE("recompute takes and returns any number of tensors, and runs only when it must") {
  const Tensor a = test::variable({1, 2});
  const auto runs = std::make_shared<int>(0);
  const auto function = [runs](const Tensor& x, const Tensor& same, const Tensor& none) {
    ++*runs;
    CHECK(x.is_same(same));
    CHECK(!none.defined());
    return std::vector{x * same, x.square() * x, x.argmax()};
  };
  const std::vector<Tensor> results = recompute(function, a, a, Tensor());
  (results[0] + results[1]).sum().backward();
  CHECK(gap(a.grad(), {5, 16}) == 0);
  CHECK(*runs == 2);
  recompute([a] { return a * a; }).sum().backward();
  CHECK(gap(a.grad(), {7, 20}) == 0);

  const NoGradGuard no_grad;
  CHECK(!recompute(function, a, a, Tensor())[0].requires_grad());
  CHECK(*runs == 3);
}

TEST_CASE("recompute lowers the peak memory, also of a retained graph") {
  const auto peak = [](const Apply& apply, bool retain_graph) {
    const Tensor input = here(ones({8, 128})).requires_grad_();
    const std::int64_t before = memory_stats(test::device()).allocated_bytes;
    reset_peak_memory_stats(test::device());
    const Unary block = [](Tensor x) {
      for (int i = 0; i < 8; ++i) x = x.sin();
      return x;
    };
    Tensor x = input;
    for (int i = 0; i < 8; ++i) x = apply(block, x);
    x.sum().backward({}, {retain_graph});
    return (memory_stats(test::device()).peak_allocated_bytes - before) / (4 * input.numel());
  };
  for (const bool retain_graph : {false, true}) {
    CHECK(peak(apply_plainly, retain_graph) >= 63);
    CHECK(peak(apply_recomputed, retain_graph) <= 21);
  }
}

TEST_CASE("recompute refuses a function that does something else the second time") {
  const Tensor w = test::variable({1, 2});
  const auto backward_of = [&](const Unary& function, const std::function<void()>& between) {
    const Tensor loss = recompute(function, w * 2).sum();
    between();
    loss.backward();
    static_cast<void>(w.grad().sum().item());  // A GPU reports another result here.
  };
  int n = 1;
  const auto count_up = [&] { ++n; };
  CHECK_ERROR(backward_of([&](const Tensor& x) { return x.slice(0, 0, n).sin(); }, count_up),
              "an op saved float64 of shape [2], and not float64 of shape [1]");
  CHECK_ERROR(
      backward_of([&](const Tensor& x) { return n == 2 ? x.sin() : x.sin().sin(); }, count_up),
      "saved 2 values, and not 1");
  CHECK_ERROR(backward_of([&](const Tensor& x) { return (x + n).sin(); }, count_up),
              "[recompute] the function gave another result");
  const Tensor shift = here(zeros({2}));
  CHECK_ERROR(backward_of([&](const Tensor& x) { return (x + shift).sin(); }, [&] { shift += 1; }),
              "[recompute] the function gave another result");
  CHECK(is_grad_enabled());
  CHECK(!detail::is_recomputing());
}

TEST_CASE("recompute refuses changes in place that would make the gradient wrong") {
  const Tensor w = test::variable({1, 2});
  const Tensor input = w * 2;
  const Tensor loss = recompute([](const Tensor& x) { return x.sin(); }, input).sum();
  input += 1;
  CHECK_ERROR(loss.backward(), "changed an input of shape [2] in place");
  CHECK_ERROR(recompute([](const Tensor& x) { return (x += 1).sin(); }, w * 2), "changed an input");
  CHECK_ERROR(recompute([](const Tensor& x) { return x.exp() += 1; }, w).sum().backward(),
              "then changed in place");
  const auto inner_backward = [](const Tensor& x) {
    x.sin().sum().backward();
    return x;
  };
  CHECK_ERROR(recompute(inner_backward, w), "the function calls backward");
}

TEST_CASE("recompute updates running statistics once") {
  const auto state = [](const Apply& apply) {
    manual_seed(0);
    nn::Sequential net{nn::Conv2d(2, 3, 2), nn::BatchNorm2d(3), nn::ReLU(), nn::MaxPool2d(2)};
    net.to(test::device());
    apply([&](const Tensor& x) { return net(x); }, here(randn({2, 2, 3, 3}))).sum().backward();
    optim::SGD(net.parameters(), {.lr = 1}).step();
    return net.state_dict();
  };
  CHECK(gap(state(apply_recomputed), state(apply_plainly)) == 0);
}
