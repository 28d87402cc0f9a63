#include <cmath>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

TEST_CASE("views share their elements") {
  const Tensor base = arange(12).view({3, 4});
  base.transpose(0, 1)[1].slice(0, 1).fill_(-1);
  CHECK(values(base.select(1, 1)) == Numbers{1, -1, -1});
  base.clone().zero_();
  base.transpose(0, 1).flatten().zero_();  // Flattening a transpose makes a copy.
  CHECK(base[2][3].item() == 11);
  CHECK(base.contiguous().is_same(base));
}

TEST_CASE("slices follow Python") {
  const Tensor x = arange(5);
  CHECK(values(x.slice(0, -2)) == Numbers{3, 4});
  CHECK(values(x.slice(0, -99, 99, 3)) == Numbers{0, 3});
  CHECK(values(x.slice(0, 1, 5, INT64_MAX)) == Numbers{1});
  CHECK(x.slice(0, 4, 2).shape() == Shape{0});
}

TEST_CASE("tensors with no elements go through everything") {
  const Tensor none = zeros({3, 0, 2});
  CHECK(none.permute({2, 1, 0}).reshape({0, 7}).shape() == Shape{0, 7});
  CHECK(none[2].flatten().numel() == 0);
  CHECK(values(none.sum(1)) == Numbers(6, 0));
  CHECK(std::isnan(none.mean().item()));
  CHECK(cat({none, ones({3, 1, 2})}, 1).sum().item() == 6);
  CHECK(values(linear(zeros({1, 0}), zeros({2, 0}), tensor({1.0F, 2.0F}))) == Numbers{1, 2});
  CHECK_ERROR(none.view({0, -1}), "ambiguous");
}

TEST_CASE("a write reads its source as it was, even where they overlap") {
  const Tensor shifted = arange(2000);
  shifted.slice(0, 1) += shifted.slice(0, 0, -1);
  CHECK(equal(shifted.slice(0, 1), arange(1, 2000) * 2 - 1));
  const Tensor square = arange(4).view({2, 2});
  square.copy_(square.transpose(0, 1));
  CHECK(values(square) == Numbers{0, 2, 1, 3});
  square -= square[0];
  CHECK(values(square) == Numbers{0, 0, 1, 1});
}

TEST_CASE("bad views are refused") {
  const Tensor x = zeros({2, 3});
  CHECK_ERROR(x.transpose(0, 1).view({6}), "use reshape()");
  CHECK_ERROR(x.view({-1, -1}), "only one size may be -1");
  CHECK_ERROR(x.reshape({4, -1}), "do not fill shape [4, -1]");
  CHECK_ERROR(x.expand({4, 3}), "[expand] shape [2, 3] does not stretch");
  CHECK_ERROR(x.permute({0, 0}), "does not name each dimension");
  CHECK_ERROR(x[2], "index 2 is out of range");
  CHECK_ERROR(x.slice(0, 0, 1, 0), "the step is 0");
  CHECK_ERROR(x.expand({2, 2, 3}) += 1, "[+=] cannot write to an expanded tensor");
}

TEST_CASE("the gradient of a part is added to the whole's, and changes no other") {
  for (const bool part_first : {false, true}) {
    const Tensor x = variable({1, 2, 3});
    const Tensor y = variable({4, 5, 6});
    const Tensor seed = tensor<double>({10, 20, 30});
    const Tensor parts = x[1] + x.slice(0, 1).sum();
    // The backward of an addition passes one gradient array to both inputs, so the backward of a
    // slice must not add to that array in place.
    (part_first ? parts + (x + y) : (x + y) + parts).backward(seed);
    CHECK(values(x.grad()) == Numbers{10, 140, 90});
    CHECK(values(y.grad()) == Numbers{10, 20, 30});
    CHECK(values(seed) == Numbers{10, 20, 30});
  }
}

TEST_CASE("a loop over a tensor's rows makes one gradient of its size, not one for each row") {
  const Tensor x = ones({64, 1024}).requires_grad_();
  Tensor total = zeros({});
  for (std::int64_t row = 0; row < 64; ++row) total = total + x[row].sum();
  const std::int64_t before = memory_stats().allocated_bytes;
  reset_peak_memory_stats();
  total.backward();
  CHECK(memory_stats().peak_allocated_bytes - before < x.numel() * 4 * 3 / 2);
  CHECK(equal(x.grad(), x));
}
