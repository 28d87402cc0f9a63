// Compares the CPU's optimised arithmetic with simple reference versions.

#include <bit>
#include <cmath>

#include <lockstep/core/kernels/float_math.hpp>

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
