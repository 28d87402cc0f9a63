// Compares products whose bias and ReLU cuBLASLt applies with those that plain cuBLAS computes.

#include <cmath>
#include <cstdlib>

#include <lockstep/autograd/ops.hpp>

#include "gpu/variable.hpp"
#include "support/support.hpp"

using namespace lockstep;
using namespace test;

TEST_CASE("a layer gives the same result with cuBLASLt as without it") {
  // Whole numbers from -1 to 1 give small sums, which are exact even in bfloat16.
  const auto draw = [](const Shape& shape, DType dtype) {
    return here(randint(-1, 2, shape)).to(dtype);
  };
  std::vector<Shape> sizes{{1, 8, 8}, {5, 3, 7}, {5, 3, 1}, {64, 128, 10}, {16, 24, 40}};
  if (std::getenv("LOCKSTEP_TEST_LARGE") != nullptr)
    sizes.insert(sizes.end(), {{128, 784, 256}, {4096, 768, 2304}});
  manual_seed(0);
  for (const DType dtype : {DType::Float32, DType::BFloat16}) {
    for (const Shape& size : sizes) {
      const std::int64_t rows = size[0], in = size[1], out = size[2];
      const auto layouts = [&](std::int64_t count) {
        return std::vector{draw({count, in}, dtype), draw({in, count}, dtype).transpose(0, 1),
                           draw({count, in + 8}, dtype).slice(1, 8),
                           draw({count, in + 1}, dtype).slice(1, 1)};
      };
      const Tensor bias = draw({out}, dtype);
      for (const Tensor& x : layouts(rows)) {
        for (const Tensor& weight : layouts(out)) {
          INFO(size, " in ", dtype);
          const auto results = [&](const char* is_off) {
            const ScopedVariable variable("LOCKSTEP_NO_CUBLASLT", is_off);
            return cat({linear(x, weight, bias), detail::linear_relu(x, weight, bias)});
          };
          CHECK(gap(results("0"), results("1")) == 0);
        }
      }
    }
  }
}

TEST_CASE("a product repeats its bits, wherever its operands start") {
  std::vector<Shape> sizes{{16, 24, 8}, {5, 3, 7}};
  if (std::getenv("LOCKSTEP_TEST_LARGE") != nullptr)
    sizes.insert(sizes.end(), {{128, 784, 256}, {64, 20000, 576}, {1024, 1024, 1024}});
  manual_seed(0);
  for (const Shape& size : sizes) {
    const std::vector drawn{here(randn({size[0], size[1]})), here(randn({size[2], size[1]})),
                            here(randn({size[2]}))};
    for (const DType dtype : {DType::Float32, DType::Float64, DType::BFloat16}) {
      const auto results = [&](std::int64_t offset) {
        std::vector<Tensor> in;
        for (const Tensor& values : drawn) {
          const Tensor block = zeros({offset + values.numel()}, {dtype, device()});
          in.push_back(block.slice(0, offset).view(values.shape()).copy_(values));
        }
        return cat({linear(in[0], in[1], in[2]), linear(in[0], in[1])});
      };
      for (const std::int64_t offset : {1, 2, 4, 8, 32}) {
        INFO(size, " in ", dtype, " from element ", offset);
        CHECK(gap(results(offset), results(0)) == 0);
      }
      const Tensor weight = drawn[1].to(dtype);
      const Tensor wide = cat({drawn[0], drawn[0].slice(1, 0, 1)}, 1).to(dtype);
      for (const Tensor& x : {wide.slice(1, 0, -1), wide.slice(1, 1)})
        CHECK(gap(linear(x, weight), linear(x.clone(), weight)) == 0);
    }
  }
}

TEST_CASE("a layer's ReLU keeps a NaN, whatever cuBLASLt's does") {
  for (const DType dtype : {DType::Float32, DType::BFloat16}) {
    for (const std::int64_t width : {16, 64}) {
      const Tensor x = here(ones({width, width})).to(dtype);
      x[3][5].fill_(NAN);
      const Tensor y = detail::linear_relu(x, ones_like(x), zeros_like(x[0]));
      CHECK(isnan(y).sum().item() == width);
      CHECK(y[0][0].item() == width);
    }
  }
}
