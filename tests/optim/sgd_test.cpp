#include <cmath>
#include <map>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

TEST_CASE("SGD under a cosine schedule matches PyTorch in every mode") {
  const std::map<std::string, optim::SGDOptions> settings{
      {"plain", {.lr = 0.1}},
      {"momentum", {.lr = 0.1, .momentum = 0.9}},
      {"dampening", {.lr = 0.1, .momentum = 0.9, .dampening = 0.3}},
      {"weight_decay", {.lr = 0.1, .weight_decay = 0.1}},
      {"nesterov", {.lr = 0.1, .momentum = 0.8, .weight_decay = 0.1, .nesterov = true}}};
  for (const auto& entry : reference("optimizers")) {
    for (const DType dtype : {DType::Float64, DType::Float32}) {
      INFO(entry.first, " ", dtype);
      const Tensor weight = (arange(-9, 10).to(device(), dtype) / 4).requires_grad_();
      optim::SGD optimizer({weight}, settings.at(entry.first));
      optim::CosineAnnealingLR schedule(optimizer, 8, {.eta_min = 0.01});
      for (int step = 0; step < 6; ++step) {
        optimizer.zero_grad();
        weight.exp().mean().backward();
        optimizer.step();
        schedule.step();
      }
      CHECK(gap(weight, entry.second) <= (dtype == DType::Float64 ? 1e-14 : 1e-6));
    }
  }
}

TEST_CASE("a weight that is listed twice takes one step") {
  const Tensor w = variable({2});
  optim::SGD optimizer({w, w}, {.lr = 0.1});
  (w * w).backward();
  optimizer.step();
  CHECK(w.item() == doctest::Approx(1.6));
}

TEST_CASE("a parameter without a gradient feels neither momentum nor decay") {
  const Tensor w = variable({1});
  optim::SGD optimizer({w}, {.lr = 0.25, .momentum = 0.5, .weight_decay = 1});
  w.backward();
  optimizer.step();
  optimizer.zero_grad();
  optimizer.step();
  CHECK(w.item() == 0.5);
}

TEST_CASE("a strided parameter is stepped") {
  const Tensor w = here(zeros({2, 2})).transpose(0, 1).requires_grad_();
  w.set_grad(here(arange(4.0)).view({2, 2}));
  optim::SGD({w}, {.lr = 1}).step();
  CHECK(values(w) == Numbers{0, -1, -2, -3});
}

TEST_CASE("momentum decays to zero, not into denormal numbers") {
  const Tensor w = here(zeros({19})).requires_grad_();
  optim::SGD optimizer({w}, {.lr = 1, .momentum = 0.9});
  w.set_grad(ones_like(w));
  for (int step = 0; step < 1200; ++step) {
    // Start each step from 0, so that afterwards `w` shows the size of the velocity.
    w.detach().zero_();
    optimizer.step();
    w.grad().zero_();
    REQUIRE(std::fpclassify(w.to_vector<float>()[0]) != FP_SUBNORMAL);
  }
  CHECK(values(w) == Numbers(19, 0));
}

TEST_CASE("many parameters of mixed sizes and dtypes each take their own step") {
  std::vector<Tensor> parameters;
  for (std::int64_t i = 0; i < 600; ++i) {
    const DType dtype = i % 7 == 0 ? DType::Float64 : DType::Float32;
    parameters.push_back(zeros({i % 5 * 600}, {dtype, device(), true}));
    parameters.back().set_grad(ones_like(parameters.back()) * i);
  }
  optim::SGD(parameters, {.lr = 1, .momentum = 0.5}).step();
  for (int i = 0; i < 600; ++i) CHECK(values(parameters[i]) == Numbers(i % 5 * 600, -i));
}

TEST_CASE("bad settings are refused") {
  const Tensor w = variable({1});
  CHECK_ERROR(optim::SGD(std::vector<Tensor>{}), "the list of parameters is empty");
  CHECK_ERROR(optim::SGD({w * 2}), "not a leaf");
  CHECK_ERROR(optim::SGD({w}, {.lr = -1}), "lr is -1");
  CHECK_ERROR(optim::SGD({w}, {.momentum = NAN}), "momentum is nan");
  CHECK_ERROR(optim::SGD({w}, {.nesterov = true}), "nesterov needs a momentum");
  optim::SGD optimizer({w});
  CHECK_ERROR(optim::CosineAnnealingLR(optimizer, 0), "total_steps is 0");
}
