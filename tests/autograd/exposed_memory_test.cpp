// Tensors over the program's memory, and the program's pointers into tensors.

#include <array>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

/// Returns a second tensor over the memory of `owner`, as a simulator's own pointer would be.
Tensor alias_of(const Tensor& owner) {
  return from_blob(owner.data<double>(), owner.shape(),
                   {.strides = owner.strides(), .device = owner.device()});
}

}  // namespace

TEST_CASE("from_blob shares memory both ways, with strides, and releases it once") {
  std::array<float, 6> memory{1, 2, 3, 4, 5, 6};
  int released = 0;
  {
    Tensor column;
    {
      const Tensor columns =
          from_blob(memory.data(), {3, 2}, {.strides = Shape{1, 3}, .deleter = [&](void* first) {
                                              released += first == memory.data() ? 1 : 9;
                                            }});
      CHECK(columns.dtype() == DType::Float32);
      CHECK(values(columns) == Numbers{1, 4, 2, 5, 3, 6});
      column = columns.select(1, 1);
    }
    memory[3] = 40;
    column *= 2;
    CHECK(memory == std::array<float, 6>{1, 2, 3, 80, 10, 12});
    CHECK(column.span<float>().data() == &memory[3]);
    CHECK(released == 0);
  }
  CHECK(released == 1);
}

TEST_CASE("a wrong pointer, dtype, device or layout is an error") {
  std::array<double, 4> memory{};
  const double* fixed = memory.data();
  CHECK_ERROR(from_blob(static_cast<float*>(nullptr), {2}), "null");
  CHECK_ERROR(from_blob(memory.data(), {2}, {.strides = Shape{-1}}), "must be 0 or more");
  CHECK_ERROR(from_blob(memory.data(), {2, 2}, {.strides = Shape{1}}), "one number for each size");
  CHECK_ERROR(from_blob(fixed, {4}).fill_(1), "const pointer");
  CHECK_ERROR(from_blob(fixed, {4}).data<double>(), "const pointer");
  CHECK_ERROR(from_blob(memory.data(), {3, 2}, {.strides = Shape{1, 1}}).fill_(1), "overlap");
  CHECK_ERROR(here(ones({2})).data<double>(), "the tensor is float32");
  CHECK_ERROR(ones({2, 3}).transpose(0, 1).span<float>(), "not contiguous");
  CHECK_ERROR(current_cuda_stream(Device::cpu()), "has no stream");
  if (device().is_cpu()) return;
  const Tensor on_gpu = here(ones({2}));
  CHECK_ERROR(on_gpu.span<float>(), "the tensor is on cuda");
  CHECK_ERROR(from_blob(on_gpu.data<float>(), {2}), "set the option .device");
  CHECK_ERROR(from_blob(memory.data(), {2}, {.device = device()}), "memory of cpu");
  CHECK(current_cuda_stream(device()) != nullptr);
}

TEST_CASE("item converts, keeps an int64 exact, and refuses what does not fit") {
  constexpr std::int64_t kLarge = (std::int64_t{1} << 60) + 1;
  CHECK(here(tensor({kLarge})).item<std::int64_t>() == kLarge);
  CHECK(here(tensor({0.5})).item<float>() == 0.5F);
  CHECK_ERROR(here(tensor({kLarge})).item<int>(), "[item]");
}

TEST_CASE("a buffer that is overwritten before backward still gives the right gradient") {
  const auto fresh = [] { return here(tensor({1.0, 2.0})); };
  const Tensor w = variable({3, 4});
  SUBCASE("an input that the program owns") {
    const Tensor owner = fresh();
    const Tensor loss = (alias_of(owner) * w).sum();
    alias_of(owner).fill_(100);
    loss.backward();
    CHECK(values(w.grad()) == Numbers{1, 2});
  }
  SUBCASE("a tensor whose pointer was taken before the op") {
    const Tensor x = fresh();
    const Tensor pointer = alias_of(x);
    const Tensor loss = (x * w).sum();
    pointer.fill_(100);
    loss.backward();
    CHECK(values(w.grad()) == Numbers{1, 2});
  }
  SUBCASE("a saved result whose pointer is taken after the op") {
    const Tensor y = exp(w);
    const Tensor loss = y.sum();
    alias_of(y).fill_(100);
    loss.backward();
    CHECK(gap(w.grad(), exp(w.detach())) == 0);
  }
  SUBCASE("the input of a custom op") {
    const Tensor owner = fresh();
    const Tensor x = alias_of(owner);
    const Tensor y = custom_op(
        "scale", {w},
        [&](OpContext& op) {
          op.saved = {x};
          return x * w;
        },
        [](const OpContext& op, const Tensor& grad) { return std::vector{op.saved[0] * grad}; });
    alias_of(owner).fill_(100);
    y.sum().backward();
    CHECK(values(w.grad()) == Numbers{1, 2});
  }
  SUBCASE("the input of a recomputed block") {
    const Tensor owner = fresh();
    const Tensor y = recompute([&](const Tensor& x) { return square(x * w); }, alias_of(owner));
    alias_of(owner).fill_(100);
    y.sum().backward();
    CHECK(values(w.grad()) == Numbers{6, 32});
  }
  SUBCASE("a second derivative") {
    const Tensor owner = fresh();
    const Tensor x = alias_of(owner).requires_grad_();
    const Tensor slope = autograd::grad((x * x * x).sum(), {x}, {.create_graph = true})[0];
    alias_of(owner).fill_(100);
    CHECK(values(autograd::grad(slope.sum(), {x})[0]) == Numbers{6, 12});
  }
}

TEST_CASE("a custom op that changes a tensor after saving it is refused") {
  const Tensor w = variable({3, 4});
  for (const int way : {0, 1, 2}) {
    const Tensor owner = here(tensor({1.0, 2.0}));
    const Tensor state = way == 0 ? alias_of(owner) : owner;
    const auto advance = [&](OpContext& op) {
      op.saved = {state};
      Tensor result = state * w;
      (way == 2 ? owner : alias_of(owner)).fill_(100);
      return result;
    };
    CHECK_ERROR(custom_op("step", {w}, advance, {}), "after saving it");
  }
}

TEST_CASE("gradients may be returned in one buffer, and a recomputed block may capture one") {
  const Tensor scratch = here(tensor({1.0}));
  const Tensor x = variable({0});
  const auto times = [&](double factor) {
    return custom_op(
        "times", {x}, [&](OpContext&) { return x * factor; },
        [&, factor](const OpContext&, const Tensor& grad) {
          return std::vector{alias_of(scratch).copy_(grad * factor)};
        });
  };
  CHECK(autograd::grad(times(2) + times(5), {x})[0].item() == 7);

  const Tensor factor = alias_of(scratch.fill_(3));
  const Tensor y = recompute([factor](const Tensor& h) { return h * factor; }, x);
  alias_of(scratch).fill_(9);
  CHECK(autograd::grad(y, {x})[0].item() == 3);
}
