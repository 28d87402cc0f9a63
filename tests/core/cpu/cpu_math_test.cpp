// Compares the CPU's optimised arithmetic with simple reference versions.

#include <bit>
#include <cmath>

#include <pthread.h>

#include <lockstep/autograd/graph.hpp>
#include <lockstep/core/cpu/gemm.hpp>
#include <lockstep/core/cpu/simd.hpp>
#include <lockstep/core/kernels/float_math.hpp>

#include "support/support.hpp"

using namespace lockstep;
using namespace lockstep::detail;
using namespace test;

namespace {

using Kernel = void (*)(const cpu::Gemm<float>&);

void avx2_gemm(const cpu::Gemm<float>& gemm) { REQUIRE(cpu::try_avx2_gemm(gemm)); }

bool has_avx2() {
  if (cpu::active_isa() < cpu::Isa::Avx2) test::skip("AVX2 is not in use");
  return cpu::active_isa() >= cpu::Isa::Avx2;
}

/// Returns a b + bias as `kernel` computes it. Also checks that it writes nothing outside its
/// result.
Tensor product_by(Kernel kernel, const Tensor& a, const Tensor& b, const Tensor& bias = {}) {
  const std::int64_t m = a.size(0);
  const std::int64_t n = b.size(1);
  const Tensor padded = full({m * n + 32}, NAN);
  Tensor out = padded.slice(0, 16, -16).view({m, n});
  const auto matrix = [](const Tensor& x) {
    return BlasMatrix<float>(array_of("test", x.unsqueeze(0)));
  };
  kernel({m, n, a.size(1), matrix(a), matrix(b),
          bias.defined() ? array_of("test", bias).data<float>() : nullptr,
          array_of("test", out).data<float>()});
  REQUIRE(isnan(cat({padded.slice(0, 0, 16), padded.slice(0, -16)})).all().item() == 1);
  return out;
}

/// Returns random small integers as float32. Their products and sums are exact in any order.
Tensor small_integers(const Shape& shape) { return randint(-4, 5, shape).to(DType::Float32); }

/// Returns `x` in four layouts: row-major and column-major, each with and without NaN padding.
std::vector<Tensor> layouts_of(const Tensor& x) {
  const auto spaced = [](const Tensor& y) {
    return full({y.size(0), y.size(1) + 3}, NAN).slice(1, 1, -2).copy_(y);
  };
  const Tensor flipped = x.transpose(0, 1).clone();
  return {x, spaced(x), flipped.transpose(0, 1), spaced(flipped).transpose(0, 1)};
}

void check_product(Kernel kernel, const Tensor& a, const Tensor& b, Expected unusual = {}) {
  INFO(a.shape(), " times ", b.shape());
  const Tensor bias = small_integers({b.size(1)});
  const Tensor expected = (a.unsqueeze(2) * b).sum(1);
  for (const Tensor& left : layouts_of(a)) {
    for (const Tensor& right : layouts_of(b)) {
      REQUIRE(gap(product_by(kernel, left, right), expected, unusual) == 0);
      REQUIRE(gap(product_by(kernel, left, right, bias), expected + bias, unusual) == 0);
    }
  }
}

void check_products(Kernel kernel) {
  for (const std::int64_t m : {1, 2, 3, 4, 5, 6, 13}) {
    for (const std::int64_t n : {1, 7, 8, 9, 16, 35}) {
      for (const std::int64_t k : {1, 4, 7})
        check_product(kernel, small_integers({m, k}), small_integers({k, n}));
    }
  }
  // These sizes span several blocks along k, several blocks along n, and many tiles along m.
  for (const Shape& size : {Shape{7, 1031, 115}, {3, 512, 65}, {2, 17, 2000}, {300, 9, 20}})
    check_product(kernel, small_integers({size[0], size[1]}), small_integers({size[1], size[2]}));

  const Tensor a = small_integers({7, 5});
  const Tensor b = small_integers({5, 19});
  a[6][4].fill_(INFINITY);
  a[1][0].fill_(NAN);
  b[2][18].fill_(-INFINITY);
  check_product(kernel, a, b, {.non_finite = true});
}

/// Returns the special floats, and a sample of floats of every sign and magnitude.
std::vector<float> all_kinds_of_floats() {
  std::vector<float> all{0.0F,      -0.0F,     1,      -1,       INFINITY, -INFINITY, NAN,
                         0x1p-149F, 0x1p-126F, 0.625F, 88.7228F, 88.7229F, -103.97F,  -103.98F};
  for (std::uint64_t bits = 0; bits <= UINT32_MAX; bits += 30011)
    all.push_back(std::bit_cast<float>(static_cast<std::uint32_t>(bits)));
  return all;
}

/// Returns the error of `found`, in float32 units in the last place.
double ulps_from(float found, double exact) {
  if (std::isnan(exact) || std::isnan(found))
    return std::isnan(exact) && std::isnan(found) ? 0 : INFINITY;
  if (std::signbit(found) != std::signbit(exact)) return INFINITY;
  if (found == static_cast<float>(exact)) return 0;
  return std::abs(found - exact) / std::ldexp(1, std::max(std::ilogb(exact), -126) - 23);
}

double worst_error(const std::vector<float>& in, const Tensor& out, double (*exact)(double)) {
  const std::vector<float> found = out.to_vector<float>();
  double worst = 0;
  for (std::size_t i = 0; i < in.size(); ++i)
    worst = std::max(worst, ulps_from(found[i], exact(in[i])));
  return worst;
}

}  // namespace

TEST_CASE("each kernel for float32 products matches the definition") {
  check_products(cpu::plain_gemm<float>);
  check_products(cpu::tuned_gemm);
  if (has_avx2()) check_products(avx2_gemm);
}

TEST_CASE("the AVX2 product's bits depend on neither threads, layout nor the other rows") {
  if (!has_avx2()) return;
  const int threads_before = get_num_threads();
  for (const Shape& size : {Shape{61, 700, 131}, {131, 700, 61}}) {
    const Tensor a = randn({size[0], size[1]});
    const Tensor b = randn({size[1], size[2]});
    const Tensor bias = randn({size[2]});
    set_num_threads(1);
    const Tensor alone = product_by(avx2_gemm, a, b, bias);
    CHECK(gap(product_by(avx2_gemm, a.slice(0, 5, 8), b, bias), alone.slice(0, 5, 8)) == 0);
    set_num_threads(3);
    CHECK(gap(product_by(avx2_gemm, a, b, bias), alone) == 0);
    CHECK(gap(product_by(avx2_gemm, layouts_of(a)[3], layouts_of(b)[3], bias), alone) == 0);
  }
  set_num_threads(threads_before);
}

TEST_CASE("float32 exp, log, tanh and erf are within 2 units in the last place") {
  const std::vector<float> in = all_kinds_of_floats();
  const Tensor x = tensor(in);
  CHECK(worst_error(in, exp(x), math::exp<double>) <= 2);
  CHECK(worst_error(in, log(x), math::log<double>) <= 2);
  CHECK(worst_error(in, tanh(x), math::tanh<double>) <= 2);
  std::vector<float> erfs(in.size());
  std::ranges::transform(in, erfs.begin(), [](float value) { return math::erf(value); });
  CHECK(worst_error(in, tensor(erfs), math::erf<double>) <= 2);

  CHECK(values(exp(tensor<float>({0, -INFINITY}))) == Numbers{1, 0});
  CHECK(values(tanh(tensor<float>({20, -INFINITY}))) == Numbers{1, -1});
  CHECK(values(gelu(tensor<float>({20, -20, 0}))) == Numbers{20, 0, 0});
}

TEST_CASE("threads that start in the middle of a strided run miss nothing") {
  const int threads_before = get_num_threads();
  const Tensor x = arange(7 * 11 * 41 * 43).view({7, 11, 41, 43}).permute({2, 0, 1, 3});
  const Tensor expected = arange(41).view({-1, 1, 1, 1}) * 43 +
                          arange(7 * 11).view({7, 11, 1}) * (41 * 43) + arange(43);
  for (const int threads : {1, 3, 4}) {
    set_num_threads(threads);
    const std::vector<std::int64_t> found = x.clone().to_vector<std::int64_t>();
    std::size_t wrong = 0;
    for (std::int64_t i = 0; i < std::ssize(found); ++i)
      wrong += found[i] != i / 43 % 77 * 41 * 43 + i / (43 * 77) * 43 + i % 43 ? 1 : 0;
    CHECK(wrong == 0);
    CHECK(equal(x, expected));
  }
  set_num_threads(threads_before);
}

TEST_CASE("a product runs on a thread with a small stack") {
  const auto multiply = [](void* result) -> void* {
    set_num_threads(1);
    *static_cast<double*>(result) = matmul(ones({4, 8}), ones({8, 4})).sum().item();
    return nullptr;
  };
  pthread_attr_t small_stack;
  pthread_attr_init(&small_stack);
  REQUIRE(pthread_attr_setstacksize(&small_stack, 128 << 10) == 0);
  pthread_t thread{};
  double result = 0;
  REQUIRE(pthread_create(&thread, &small_stack, multiply, &result) == 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&small_stack);
  CHECK(result == 128);
}
