#include <cmath>

#include <lockstep/core/cpu/simd.hpp>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

/// Every vectorised or threaded kernel, at sizes above the threading threshold and with ragged
/// ends.
StateDict run_kernels() {
  manual_seed(0);
  const Tensor a = randn({301, 517}).requires_grad_();
  const Tensor row = randn({517});
  const Tensor mixed = (relu(a * row + 0.5) / (square(a) + 1).sqrt()).transpose(0, 1);
  const Tensor loss = cross_entropy(mixed, mixed.detach().argmax(1)) + mixed.sum();
  loss.backward();
  optim::SGD optimizer({a}, {.lr = 0.1, .momentum = 0.9, .weight_decay = 0.01, .nesterov = true});
  optimizer.step();
  optimizer.step();
  const Tensor wide = a.detach().to(DType::Float64);
  return {{"mixed", mixed},
          {"loss", loss},
          {"stepped", a},
          {"rows", a.sum(1)},
          {"columns", a.sum(0)},
          {"bytes", (a * 50).to(DType::UInt8) / 255},
          {"product", matmul(wide, wide.transpose(0, 1).slice(1, 0, 70))}};
}

}  // namespace

TEST_CASE("every instruction set and thread count gives the same bits") {
  using detail::cpu::Isa;
  const int threads_before = get_num_threads();
  const Isa isa_before = detail::cpu::active_isa();
  detail::cpu::use_isa(Isa::Portable);
  set_num_threads(1);
  const StateDict plain = run_kernels();
  for (const Isa isa : {Isa::Portable, Isa::Avx2, Isa::Avx512}) {
    if (isa > detail::cpu::best_isa()) {
      MESSAGE("SKIPPED: this CPU lacks ", std::string(isa == Isa::Avx2 ? "AVX2" : "AVX-512"));
      continue;
    }
    detail::cpu::use_isa(isa);
    REQUIRE(detail::cpu::active_isa() == isa);
    for (const int threads : {1, 3}) {
      set_num_threads(threads);
      CHECK(gap(run_kernels(), plain) == 0);
    }
  }
  detail::cpu::use_isa(isa_before);
  set_num_threads(threads_before);
}

TEST_CASE("matrix products match the definition in every layout") {
  // Small whole numbers, so that the product is exact in any order.
  const auto whole = [](const Shape& shape, DType dtype) {
    return (randn(shape) * 3).to(DType::Int64).to(dtype);
  };
  const auto layouts = [&](std::int64_t rows, std::int64_t columns, DType dtype) {
    return std::vector{whole({rows, columns}, dtype), whole({columns, rows}, dtype).transpose(0, 1),
                       whole({rows, columns + 3}, dtype).slice(1, 3),
                       whole({rows, 2 * columns}, dtype).slice(1, 0, 2 * columns, 2),
                       whole({columns}, dtype).expand({rows, columns})};
  };
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    for (const Shape& size : {Shape{1, 1, 1}, {1, 5, 3}, {4, 1, 3}, {4, 5, 1}, {9, 70, 131}}) {
      for (const Tensor& a : layouts(size[0], size[1], dtype)) {
        for (const Tensor& b : layouts(size[1], size[2], dtype)) {
          CHECK(gap(matmul(a, b), (a.unsqueeze(2) * b).sum(1)) == 0);
        }
      }
    }
  }
}

TEST_CASE("long float32 sums do not lose small terms") {
  // A float32 running total stops growing at 2^24.
  const Tensor terms = ones({100'001, 2});
  terms[0].fill_(1 << 24);
  CHECK(terms.sum().item() == 2 * ((1 << 24) + 100'000));
  CHECK(values(terms.sum(0)) == Numbers(2, (1 << 24) + 100'000));
}

TEST_CASE("NaN and infinity pass through as in PyTorch") {
  const Tensor special = tensor<double>({NAN, -INFINITY, INFINITY, -1});
  CHECK(gap(relu(special), Numbers{NAN, 0, INFINITY, 0}) == 0);
  CHECK(values(special == special) == Numbers{0, 1, 1, 1});
  CHECK(special.flatten().argmax().item() == 0);
  CHECK(tensor<double>({1, 7, NAN, 9}).argmax().item() == 2);
  CHECK(tensor({1, 7, 7}).argmax().item() == 1);
  CHECK(special.to(DType::Int64).to_vector<std::int64_t>() ==
        std::vector<std::int64_t>{INT64_MIN, INT64_MIN, INT64_MIN, -1});
}
