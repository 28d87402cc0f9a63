// Checks that an op gives the same result however its input lies in memory.

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

TEST_CASE("reductions of permuted and broadcast tensors equal those of their copies") {
  for (const DType dtype : {DType::Bool, DType::BFloat16, DType::Float32}) {
    const Tensor stored = here(randint(-3, 4, {3, 4, 5})).to(dtype);
    for (const Tensor& x :
         {stored.permute({2, 0, 1}), stored.transpose(1, 2),
          stored[0].transpose(0, 1).expand({3, 5, 4}), stored[0].unsqueeze(1).expand({4, 3, 5}),
          stored[0][0][0].expand({2, 3, 4}), stored.slice(2, 1)}) {
      const Tensor copy = x.clone();
      for (const Dims& dims : {Dims{}, {0}, {1}, {2}, {0, 2}, {1, 2}}) {
        CHECK(values(x.sum(dims)) == values(copy.sum(dims)));
        CHECK(x.sum(dims, true).is_contiguous());
      }
      for (const std::int64_t dim : {0, 1, 2}) {
        CHECK(values(x.argmax(dim)) == values(copy.argmax(dim)));
        CHECK(x.argmin(dim, true).is_contiguous());
      }
    }
  }
}

TEST_CASE("the cheaper forms of pow and clamp have the values and gradients of the general ones") {
  const auto with_gradient = [](const auto& op) {
    const Tensor x = here(tensor<float>({0.25F, 0.5F, 1, 2, 4})).requires_grad_();
    const Tensor y = op(x);
    y.sum().backward();
    return cat({y.detach(), x.grad()});
  };
  for (const double power : {2.0, 3.0, -0.5}) {
    const Tensor general =
        with_gradient([=](const Tensor& x) { return x.pow(full_like(x, power)); });
    CHECK(gap(with_gradient([=](const Tensor& x) { return x.pow(power); }), general) <= 1e-5);
  }
  CHECK(values(with_gradient([](const Tensor& x) { return x.clamp(0.5, 2); })) ==
        Numbers{0.5, 0.5, 1, 2, 2, 0, 1, 1, 1, 0});
  CHECK(values(with_gradient([](const Tensor& x) { return x.clamp(2, 0.5); })) ==
        Numbers{0.5, 0.5, 0.5, 0.5, 0.5, 0, 0, 0, 0, 0});
}
