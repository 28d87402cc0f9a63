#include <cmath>
#include <random>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

TEST_CASE("views share their elements") {
  const Tensor base = arange(12).view({3, 4});
  base.transpose(0, 1)[1].slice(0, 1).fill_(-1);
  CHECK(values(base.select(1, 1)) == Numbers{1, -1, -1});
  base.clone().zero_();
  base.transpose(0, 1).flatten().zero_();  // This one has to be a copy.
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

TEST_CASE("random chains of views agree with the same steps on copies") {
  std::mt19937 random(7);
  const auto below = [&](std::int64_t limit) {
    return static_cast<std::int64_t>(random() % limit);
  };
  for (int trial = 0; trial < 400; ++trial) {
    const Tensor leaf = randn({1 + below(4), 1 + below(6), 2, 3}, {DType::Float64});
    const Tensor twin = leaf.clone().requires_grad_();
    Tensor viewed = leaf.requires_grad_();
    Tensor copied = twin;
    for (int step = 0; step < 6; ++step) {
      const std::int64_t kind = below(5);
      const std::int64_t dim = below(viewed.dim());
      const std::int64_t number = 1 + below(3);
      const auto change = [&](const Tensor& x) {
        if (kind == 0) return x.transpose(dim, 0);
        if (kind == 1) return x.slice(dim, x.size(dim) > 2 ? 1 : 0, INT64_MAX, number);
        if (kind == 2) return x.flatten(dim);
        if (kind == 3 && x.numel() % number == 0) return x.reshape({-1, number, 1});
        return stack({x}).expand(stack(std::vector<Tensor>(number, x)).shape()).flatten(0, 1);
      };
      viewed = change(viewed);
      copied = change(copied).clone();
      REQUIRE(gap(viewed, copied) == 0);
    }
    const Tensor seed = randn(viewed.shape(), {DType::Float64});
    viewed.backward(seed);
    copied.backward(seed);
    REQUIRE(gap(leaf.grad(), twin.grad()) <= 1e-12);
    // Backward is the transpose of a linear map: <seed, A x> = <Aᵀ seed, x>.
    REQUIRE(gap((seed * viewed).sum(), (leaf.grad() * leaf).sum()) <= 1e-11);
  }
}
