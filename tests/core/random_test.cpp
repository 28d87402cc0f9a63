#include "support/support.hpp"

using namespace lockstep;
using namespace test;

TEST_CASE("a seed gives PyTorch's numbers") {
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    CAPTURE(dtype);
    const StateDict expected = section(reference("random"), to_string(dtype) + "/");
    // Normal samples are computed with log, sin and cos, whose last bits differ between libraries.
    const double rounding = dtype == DType::Float32 ? 1e-6 : 1e-14;
    manual_seed(42);
    CHECK(gap(rand({7}, {dtype}), expected.at("rand")) == 0);
    for (const int count : {3, 4, 16, 37}) {
      CHECK(gap(randn({count}, {dtype}), expected.at("randn" + std::to_string(count))) <= rounding);
    }
    CHECK(gap(randperm(20), expected.at("randperm")) == 0);
    const nn::Linear layer(7, 5, {.dtype = dtype});
    CHECK(gap(layer.weight, expected.at("weight")) <= (dtype == DType::Float32 ? 0 : 1e-15));
    CHECK(gap(layer.bias, expected.at("bias")) <= (dtype == DType::Float32 ? 0 : 1e-15));
  }
}

TEST_CASE("seeding forgets the spare normal number") {
  manual_seed(1);
  const Tensor first = randn({1});
  manual_seed(1);
  CHECK(equal(randn({1}), first));
}

TEST_CASE("random tensors refuse what they cannot be") {
  CHECK_ERROR(rand({2}, {DType::Int64}),
              "[rand] needs a floating-point dtype, float32 or float64, not int64");
  CHECK_ERROR(randperm(-1), "[randperm]");
  CHECK(randperm(0).numel() == 0);
}
