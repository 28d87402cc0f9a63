// Tests of the cuDNN path that need the simulator's counters, and tests of the simulated cuDNN.
// gpu/cudnn_test.cpp has those that also run on real GPUs.

#include <future>

#include "simulator.hpp"
#include "support/subprocess.hpp"

using namespace lockstep;
using namespace test;

namespace {

/// Convolves images of ones with a depthwise 1 x 1 kernel, which cuDNN runs in every dtype, and
/// returns the sum of a channel. Each width needs a plan of its own.
double convolve_ones(std::int64_t width, DType dtype = DType::Float32) {
  const TensorOptions options{.dtype = dtype, .device = device()};
  const Tensor images = ones({1, 2, 1, width}, options);
  return conv2d(images, ones({2, 1, 1, 1}, options), {}, {.groups = 2}).sum().item() / 2;
}

Tensor bfloat16_ones(const Shape& shape) {
  return ones(shape, {.dtype = DType::BFloat16, .device = device()});
}

/// Returns how much `counter` grows while `body` runs.
template <class Body>
std::int64_t growth_of(std::int64_t sim::Counters::* counter, const Body& body) {
  const std::int64_t before = sim::counters().*counter;
  body();
  return sim::counters().*counter - before;
}
constexpr auto kPlans = &sim::Counters::plans_built;
constexpr auto kConvolutions = &sim::Counters::convolutions;

Outcome run_planted_in_cudnn(const std::string& bug) {
  return run({"prlimit", "--core=0", program_path("planted-cudnn-bugs"), bug},
             {"CUDA_VISIBLE_DEVICES=all"});
}

}  // namespace

TEST_CASE("a plan is built once for each pass, shape, dtype and setting") {
  const Tensor x = bfloat16_ones({2, 3, 5, 5}).requires_grad_();
  const Tensor weight = bfloat16_ones({3, 3, 3, 3}).requires_grad_();
  const auto step = [&] { conv2d(x, weight).sum().backward(); };
  CHECK(growth_of(kPlans, step) > 0);
  CHECK(growth_of(kPlans, step) == 0);
  CHECK(growth_of(kConvolutions, step) == 3);

  CHECK(growth_of(kPlans, [] { CHECK(convolve_ones(2) == 2); }) > 0);
  CHECK(growth_of(kPlans, [] { CHECK(convolve_ones(3) == 3); }) > 0);
  CHECK(growth_of(kPlans, [] { CHECK(convolve_ones(3, DType::Float64) == 3); }) > 0);
  CHECK(growth_of(kPlans, [] { CHECK(convolve_ones(2) == 2); }) == 0);
  // These two have the same shapes.
  const Tensor pixel = bfloat16_ones({1, 1, 1, 1});
  CHECK(growth_of(kPlans, [&] { conv2d(pixel, pixel, {}, {.stride = 2}); }) > 0);
  CHECK(growth_of(kPlans, [&] { conv2d(pixel, pixel, {}, {.stride = 3}); }) > 0);
}

TEST_CASE("threads share the plans") {
  const std::int64_t for_one = growth_of(kPlans, [] { convolve_ones(4); });
  const std::int64_t for_four = growth_of(kPlans, [] {
    std::array<std::future<double>, 4> sums;
    for (auto& sum : sums) sum = std::async(std::launch::async, [] { return convolve_ones(5); });
    for (auto& sum : sums) CHECK(sum.get() == 5);
  });
  CHECK(for_four == for_one);
}

TEST_CASE("a convolution for which cuDNN has no engine runs by im2col") {
  sim::withhold_engines(true);
  for (const DType dtype : {DType::Float32, DType::Float64, DType::BFloat16})
    CHECK(growth_of(kConvolutions, [&] { CHECK(convolve_ones(6, dtype) == 6); }) == 0);
  sim::withhold_engines(false);
  CHECK(growth_of(kConvolutions, [] { CHECK(convolve_ones(7) == 7); }) == 1);
}

TEST_CASE("a convolution uses cuDNN and tensor cores once TF32 is allowed") {
  const Tensor x = here(full({1, 8, 1, 1}, 1 + 0x1p-13));
  const Tensor identity = here(eye(8)).view({8, 8, 1, 1});
  CHECK(growth_of(kConvolutions, [&] { CHECK(gap(conv2d(x, identity), x) == 0); }) == 0);
  set_allow_tf32(true);
  CHECK(gap(conv2d(x, identity), x) == 0x1p-13);
  set_allow_tf32(false);
}

TEST_CASE("old plans are dropped, except those that a graph uses") {
  on_ranks(1, [](dist::ProcessGroup& world) {
    const Tensor weight = bfloat16_ones({1, 1, 1, 1}) * 2;
    const Tensor x = bfloat16_ones({1, 1, 3, 3});
    dist::StepGraph step(world, [&](const Tensor& images) { return conv2d(images, weight).sum(); });
    for (int i = 0; i < 5; ++i) step(x);
    const std::int64_t replays = step.replays();
    REQUIRE(replays > 0);

    convolve_ones(8);
    convolve_ones(9);
    for (std::int64_t stride = 10; stride < 1040; ++stride) {
      conv2d(x, weight, {}, {.stride = stride});
      if (stride == 500) convolve_ones(9);
    }
    CHECK(growth_of(kPlans, [] { convolve_ones(9); }) == 0);
    CHECK(growth_of(kPlans, [] { convolve_ones(8); }) > 0);
    CHECK(step(x).item() == 18);
    CHECK(step.replays() == replays + 1);
  });
}

TEST_CASE("the simulated cuDNN runs a correct program, and its first engine is wrong") {
  CHECK(run_planted_in_cudnn("none").out == "25\n");
  CHECK(run_planted_in_cudnn("graph").out == "25\n");
  CHECK(run_planted_in_cudnn("first_engine").out == "25.5\n");
}

TEST_CASE("the simulated cuDNN stops each planted bug") {
  const std::vector<std::pair<std::string, std::string>> bugs{
      {"attribute_type", "attribute has the wrong type"},
      {"count", "the wrong number of values"},
      {"other_pass", "an attribute of another kind"},
      {"wrong_kind", "the wrong kind of descriptor"},
      {"missing", "lacks a required attribute"},
      {"unfinalized", "before it was finalized"},
      {"changed", "after it was finalized"},
      {"destroyed", "while another still used it"},
      {"layout", "not channels-last"},
      {"same_id", "the same id"},
      {"mixed_types", "types that do not go together"},
      {"beta_type", "alpha or beta has the wrong type"},
      {"shapes", "do not match"},
      {"unknown_id", "no address for a tensor's id"},
      {"misaligned", "misaligned"},
      {"small_workspace", "out of bounds"},
      {"no_stream", "the default stream"},
      {"other_stream", "no event between them"},
      {"wrong_device", "the wrong current device"},
      {"graph_plan", "building a cuDNN plan is forbidden during capture"},
      {"graph_outlives_plan", "while a graph still used it"}};
  for (const auto& bug : bugs) {
    INFO(bug.first);
    const Outcome outcome = run_planted_in_cudnn(bug.first);
    CHECK(outcome.code != 0);
    CHECK(outcome.err == has(bug.second));
  }
}
