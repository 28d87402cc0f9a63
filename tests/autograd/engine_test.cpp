#include "support/support.hpp"

using namespace lockstep;
using namespace test;

TEST_CASE("gradients accumulate until they are cleared") {
  const Tensor x = variable({3});
  CHECK_FALSE(x.grad().defined());
  (x * x).backward();
  (x * 4).backward();
  CHECK(x.grad().item() == 10);
  x.set_grad({});
  x.backward();
  CHECK(x.grad().item() == 1);
}

TEST_CASE("no two gradients share memory, nor one with the seed") {
  const Tensor a = variable({1, 2});
  const Tensor b = variable({3, 4});
  const Tensor seed = tensor({1.0, 1.0});
  (a + b).backward(seed);
  (a + a).backward(seed);
  CHECK(values(a.grad()) == Numbers{3, 3});
  CHECK(values(b.grad()) == Numbers{1, 1});
  CHECK(values(seed) == Numbers{1, 1});
}

TEST_CASE("NoGradGuard and detach stop recording") {
  const Tensor x = variable({2});
  {
    const NoGradGuard outer;
    {
      const NoGradGuard inner;
    }
    CHECK_FALSE((x * x).requires_grad());
    CHECK_ERROR((x * x).backward(), "NoGradGuard");
    x -= 1;
  }
  (x * x.detach()).backward();
  CHECK(x.grad().item() == 1);
}

TEST_CASE("backward explains what it cannot do") {
  const Tensor x = variable({1, 2});
  CHECK_ERROR((x * 2).backward(), "shape [2] is not one element");
  CHECK_ERROR((x * 2).backward(ones({3})), "the gradient has shape [3]");
  CHECK_ERROR((x * 2).requires_grad_(false), "the result of mul, not a leaf");
  CHECK_ERROR(x += 1, "[+=] a leaf that requires a gradient");
  CHECK_ERROR(x[0].zero_(), "[fill_] a leaf that requires a gradient");
  CHECK(values(x) == Numbers{1, 2});
}

TEST_CASE("backward frees saved values unless the graph is retained") {
  const Tensor x = variable(Numbers(1024, 0));
  const Tensor y = exp(x).sum();
  y.backward({}, {.retain_graph = true});
  const std::int64_t held = memory_stats().allocated_bytes;
  y.backward();
  CHECK(memory_stats().allocated_bytes == held - 8192);
  CHECK_ERROR(y.backward(), "freed the values that exp saved");
  CHECK(values(x.grad()) == Numbers(1024, 2));
}

TEST_CASE("changing a saved tensor is an error that names both ops, and changes no gradient") {
  const Tensor x = variable({3});
  const Tensor other = variable({1});
  const Tensor a = x.clone();
  const Tensor z = a * a + other;
  std::string writer = "+=";
  SUBCASE("directly") { a += 1; }
  SUBCASE("through a view") { a[0] += 1; }
  SUBCASE("through a detached alias") { a.detach() += 1; }
  SUBCASE("by a collective") {
    dist::spawn(1, [&](dist::ProcessGroup& world) { world.all_reduce(a); });
    writer = "all_reduce";
  }
  CHECK_ERROR(z.backward(), "mul saved a tensor of shape [1], which " + writer + " then changed");
  CHECK_FALSE(other.grad().defined());
}

TEST_CASE("an optimizer step between forward and backward is noticed") {
  const Tensor w = variable({3});
  const Tensor loss = w * w;
  w.set_grad(ones_like(w));
  optim::SGD({w}).step();
  CHECK_ERROR(loss.backward(), "which SGD::step then changed");
}

TEST_CASE("a tensor that backward does not need may change") {
  const Tensor x = variable({3});
  const Tensor a = x.clone();
  const Tensor z = a * tensor({2.0}) + a;
  a *= a;
  (z + a).backward();
  CHECK(x.grad().item() == 3 + 6);
}

TEST_CASE("no gradient is computed that nobody needs") {
  constexpr std::int64_t kLargeBytes = std::int64_t{1000} * 1000 * 4;
  const auto peak_of_backward = [](const Tensor& loss) {
    reset_peak_memory_stats();
    const std::int64_t before = memory_stats().allocated_bytes;
    loss.backward();
    return memory_stats().peak_allocated_bytes - before;
  };
  const Tensor large = ones({1000, 1000});
  const Tensor small = ones({1, 1000}).requires_grad_();
  CHECK(peak_of_backward(linear(large, small).sum()) < kLargeBytes / 10);
  CHECK(peak_of_backward(linear(small, large).sum()) < kLargeBytes / 10);

  const Tensor loss = linear(large.requires_grad_(), small).sum();
  large.requires_grad_(false);  // Frozen after the forward pass.
  CHECK(peak_of_backward(loss) < kLargeBytes / 10);
  CHECK(peak_of_backward(linear(large.requires_grad_(), small).sum()) >= kLargeBytes);
}

TEST_CASE("a hook sees the whole gradient once, and may replace it") {
  const Tensor x = variable({1});
  const Tensor y = x * 2;
  Numbers seen;
  y.register_hook([&](const Tensor& gradient) { seen.push_back(gradient.item()); });
  HookHandle tenfold = y.register_hook([](const Tensor& gradient) { return gradient * 10; });
  (y * 3 + y).backward();
  CHECK(x.grad().item() == 80);
  tenfold.remove();
  y.backward();
  CHECK(x.grad().item() == 82);
  CHECK(seen == Numbers{4, 1});

  y.register_hook([](const Tensor& /*gradient*/) { return zeros({2}); });
  CHECK_ERROR(y.backward(), "a hook returned shape [2]");
  CHECK_ERROR(zeros({1}).register_hook([](const Tensor&) {}), "would never run");
}

TEST_CASE("a hook that writes to its gradient leaves other branches alone") {
  const Tensor a = variable({1});
  const Tensor b = variable({1});
  const Tensor c = variable({1});
  b.register_hook([](const Tensor& gradient) { gradient *= 5; });
  (a + (b + c)).backward();
  CHECK(Numbers{a.grad().item(), b.grad().item(), c.grad().item()} == Numbers{1, 5, 1});
}

TEST_CASE("leaves report in as soon as they are ready, and the end callback runs last") {
  const Tensor early = variable({2});
  const Tensor late = variable({3});
  const Tensor hidden = early * 1;
  std::string order;
  hidden.register_hook([&](const Tensor&) { order += "hidden "; });
  early.register_post_accumulate_grad_hook([&](const Tensor&) { order += "early "; });
  late.register_post_accumulate_grad_hook([&](const Tensor& leaf) {
    CHECK(leaf.grad().item() == 2);
    order += "late ";
    at_end_of_backward([&] { order += "end"; });
  });
  (late * hidden).backward();
  CHECK(order == "late hidden early end");
  CHECK_ERROR(at_end_of_backward([] {}), "no backward pass is running");
}

TEST_CASE("a graph a million nodes deep runs and is freed without recursion") {
#ifdef __SANITIZE_ADDRESS__
  constexpr int kDepth = 100'000;  // Its stack frames are so large that recursion would overflow.
#else
  constexpr int kDepth = 1'000'000;
#endif
  const Tensor one = tensor({1.0});
  const std::vector<std::pair<std::function<Tensor(const Tensor&)>, double>> steps_and_ends{
      {[](const Tensor& y) { return y + 1; }, kDepth},
      {[&](const Tensor& y) { return y * one; }, 0},
      {[](const Tensor& y) { return y.view({1}); }, 0}};
  const Tensor x = variable({0});
  for (const auto& [step, end] : steps_and_ends) {
    for (const bool run_backward : {false, true}) {
      Tensor y = x;
      for (int i = 0; i < kDepth; ++i) y = step(y);
      CHECK(y.item() == end);
      if (run_backward) y.backward();
    }
    CHECK(x.grad().item() == 1);
    x.set_grad({});
  }

  {
    const Tensor dropped = x.clone();
    for (int i = 0; i < kDepth / 4; ++i) dropped[0] += 1;
    CHECK(dropped.item() == kDepth / 4);
  }
  const Tensor written = x.clone();
  for (int i = 0; i < kDepth / 4; ++i) written[0] += 1;  // Four nodes each.
  written.backward();
  CHECK(written.item() == kDepth / 4);
  CHECK(x.grad().item() == 1);
}

TEST_CASE("a view made without recording cannot be changed while recording") {
  const Tensor a = variable({1, 1}) * 1;
  const Tensor view = [&] {
    const NoGradGuard no_grad;
    return a[0];
  }();
  CHECK_ERROR(view *= 5, "made under a NoGradGuard");
  CHECK_ERROR(view.unsqueeze(0).zero_(), "made under a NoGradGuard");
  CHECK(values(a) == Numbers{1, 1});
  a += 1;
  CHECK_FALSE(view.requires_grad());
}

TEST_CASE(
    "a leaf that is frozen between forward and backward gets no gradient, and the others do") {
  const std::vector<std::function<Tensor(const Tensor&)>> ops{
      [](const Tensor& x) { return exp(x); },
      [](const Tensor& x) { return x[0]; },
      [](const Tensor& x) { return x.transpose(0, 1); },
      [](const Tensor& x) { return x.sum(); },
      [](const Tensor& x) { return softmax(x, 1); },
      [](const Tensor& x) { return matmul(x, x); }};
  for (const auto& op : ops) {
    const Tensor x = ones({2, 2}).requires_grad_();
    const Tensor w = ones({}).requires_grad_();
    const Tensor loss = (op(x) * w).sum();
    x.requires_grad_(false);
    loss.backward();
    CHECK(!x.grad().defined());
    CHECK(w.grad().item() == loss.item());
  }
}
