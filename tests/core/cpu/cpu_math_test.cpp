// Compares the CPU's optimised arithmetic with simple reference versions.

#include <bit>
#include <cmath>
#include <numbers>

#include <lockstep/core/kernels/functors.hpp>

#include "support/support.hpp"

using namespace lockstep;
using namespace lockstep::detail;
using namespace test;

namespace {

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

TEST_CASE("float32 exp, log, tanh, sin and cos are within 2 units in the last place") {
  const std::vector<float> in = all_kinds_of_floats();
  const Tensor x = tensor(in);
  CHECK(worst_error(in, exp(x), math::exp<double>) <= 2);
  CHECK(worst_error(in, log(x), math::log<double>) <= 2);
  CHECK(worst_error(in, tanh(x), math::tanh<double>) <= 2);
  CHECK(worst_error(in, sin(x), math::sin<double>) <= 1);
  CHECK(worst_error(in, cos(x), math::cos<double>) <= 1);

  CHECK(values(exp(tensor<float>({0, -INFINITY}))) == Numbers{1, 0});
  CHECK(values(tanh(tensor<float>({20, -INFINITY}))) == Numbers{1, -1});
  CHECK(values(gelu(tensor<float>({20, -20, 0}))) == Numbers{20, 0, 0});
}

TEST_CASE("float32 sin and cos stay accurate beside their zeros") {
  // Of all floats, 16367173 times 2^72 is closest to a multiple of π / 2.
  std::vector<float> in{16367173 * 0x1p72F};
  for (double multiple = 1; multiple < 1e9; multiple = std::ceil(multiple * 1.01))
    in.push_back(static_cast<float>(multiple * std::numbers::pi / 2));
  CHECK(worst_error(in, sin(tensor(in)), math::sin<double>) <= 1);
  CHECK(worst_error(in, cos(tensor(in)), math::cos<double>) <= 1);
}

TEST_CASE("float32 softplus and the normal distribution are accurate") {
  const std::vector<float> in = all_kinds_of_floats();
  CHECK(worst_error(in, softplus(tensor(in)), functors::Softplus::value<double>) <= 3);
  double worst = 0;
  for (int i = -80'000; i <= 80'000; ++i) {
    const float x = static_cast<float>(i) / 10'000;
    worst = std::max(worst, std::abs(math::normal_cdf(x) - math::normal_cdf<double>(x)));
  }
  CHECK(worst < 1.5e-7);
  CHECK(std::isnan(math::normal_cdf(NAN)));
}

TEST_CASE("float32 pow agrees with the standard library's, in every special case") {
  std::vector<float> bases{0, 1, 2, 3, 10, 0.5F, 1 + 0x1p-23F, 0x1p-149F, 3e38F, INFINITY, NAN};
  for (float base = 1e-30F; base < 1e30F; base *= 7.3F) bases.push_back(base);
  for (const float base : std::vector(bases)) bases.push_back(-base);
  for (const float size : {0.0F, 1.0F, 2.0F, 3.0F, 0.5F, 1.7F, 1e-20F, 31.0F, 0x1p23F + 1,
                           0x1p24F - 1, 0x1p24F, 6e8F, 3e38F, INFINITY, NAN}) {
    for (const float exponent : {size, -size}) {
      const std::vector<float> found = pow(tensor(bases), tensor({exponent})).to_vector<float>();
      for (std::size_t i = 0; i < bases.size(); ++i) {
        INFO(bases[i], " to the power of ", exponent);
        REQUIRE(ulps_from(found[i], std::pow(double{bases[i]}, double{exponent})) <= 0.51);
      }
    }
  }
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
