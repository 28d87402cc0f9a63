#include <cmath>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

TEST_CASE("initialisers, embeddings and randint draw PyTorch's numbers") {
  const StateDict stored = reference("layers");
  manual_seed(4);
  const Tensor weight = here(zeros({3, 7})).requires_grad_();
  const auto matches = [&](const std::string& name) {
    return gap(weight, stored.at("init/" + name)) <= 1e-6;
  };
  CHECK((nn::init::uniform_(weight), matches("uniform_")));
  CHECK((nn::init::normal_(weight), matches("normal_")));
  CHECK_THROWS_AS(nn::init::normal_(weight, std::nan(""), 1), Error);
  CHECK_THROWS_AS(nn::init::normal_(weight, 0, INFINITY), Error);
  CHECK((nn::init::xavier_uniform_(weight), matches("xavier_uniform_")));
  CHECK((nn::init::xavier_normal_(weight), matches("xavier_normal_")));
  CHECK((nn::init::kaiming_uniform_(weight), matches("kaiming_uniform_")));
  CHECK((nn::init::kaiming_normal_(weight), matches("kaiming_normal_")));
  nn::Embedding table(5, 4, {.padding_idx = -2, .device = device()});
  CHECK(gap(table.weight, stored.at("embedding")) <= 1e-6);
  CHECK(gap(randint(-3, 90, {9}), stored.at("randint")) == 0);

  table(here(tensor({3, 1}))).sum().backward();
  CHECK(values(table.weight.grad().sum(1)) == Numbers{0, 4, 0, 0, 0});
}

TEST_CASE("batch normalisation is PyTorch's, in training and in evaluation") {
  for (const std::string kind : {"rows", "sequences"}) {
    const StateDict stored = section(reference("layers"), "batch_norm_" + kind + "/");
    nn::BatchNorm1d norm(3, {.device = device(), .dtype = DType::Float64});
    const Tensor x = here(stored.at("input")).requires_grad_();
    const Tensor output = norm(x);
    sin(output).sum().backward();
    CHECK(gap(output, stored.at("output")) <= 1e-13);
    CHECK(gap(x.grad(), stored.at("grad")) <= 1e-13);
    CHECK(gap(norm.weight.grad(), stored.at("weight_grad")) <= 1e-13);
    norm.eval();
    CHECK(gap(norm(x), stored.at("evaluated")) <= 1e-13);
    CHECK(gap(norm.state_dict(), section(stored, "state/")) <= 1e-13);
  }
  nn::BatchNorm1d norm(2, {.device = device()});
  CHECK_ERROR(norm(here(ones({1, 2}))), "a batch of one row");
  norm(here(ones({0, 2})));
  CHECK(values(cat({norm.running_mean, norm.running_var})) == Numbers{0, 0, 1, 1});
}

TEST_CASE("dropout keeps the mean, has the same mask backward, and repeats with the seed") {
  nn::Dropout layer(0.25);
  const Tensor x = here(ones({100, 200})).requires_grad_();
  manual_seed(7);
  const Tensor first = layer(x);
  const Tensor state = get_rng_state();
  const Tensor second = layer(x);
  first.sum().backward();
  CHECK(equal(x.grad(), first));
  CHECK(first.max().item() == 1 / 0.75F);
  // Each bound is more than four standard deviations of its mean, so chance alone is very unlikely
  // to exceed it.
  CHECK(std::abs(first.mean().item() - 1) < 0.017);
  CHECK(std::abs((first * second).mean().item() - 1) < 0.026);
  set_rng_state(state);
  CHECK(equal(layer(x), second));
  manual_seed(7);
  CHECK(gap(layer(ones({100, 200})), first) == 0);
  CHECK(dropout(x, 1).sum().item() == 0);
  layer.eval();
  CHECK(layer(x).is_same(x));
}

TEST_CASE("a saved random state goes on where it was") {
  manual_seed(3);
  randn({3});
  const Tensor state = get_rng_state();
  const Tensor expected = cat({randn({2}), rand({700})});
  manual_seed(9);
  set_rng_state(state);
  const Tensor normal = randn({2});
  CHECK(equal(cat({normal, rand({700})}), expected));
  CHECK_ERROR(set_rng_state(state.slice(0, 1)), "not a state");
}

TEST_CASE("an ignored target adds nothing, even with NaN logits, and all ignored give zeros") {
  const Tensor logits = variable({NAN, 1, 0, 0}, {2, 2});
  const Tensor loss = cross_entropy(logits, here(tensor({-100, 1})), {.label_smoothing = 0.1});
  loss.backward();
  CHECK(loss.item() == doctest::Approx(std::log(2)));
  CHECK(gap(logits.grad(), Numbers{0, 0, 0.45, -0.45}) <= 1e-15);
  logits.set_grad({});
  cross_entropy(logits, here(tensor({1, 1})), {.ignore_index = 1}).backward();
  CHECK(values(logits.grad()) == Numbers{0, 0, 0, 0});
}

TEST_CASE("a module list names its modules, and Sequential respects a derived layer") {
  struct Doubled : nn::Linear {
    using Linear::Linear;
    Tensor forward(const Tensor& input) override { return Linear::forward(input) * 2; }
  };
  nn::ModuleList<> list;
  const nn::Linear& first = list.append(nn::Linear(here(ones({1, 1}))));
  list.append(nn::LayerNorm(1));
  CHECK(list.state_dict().contains("1.bias"));
  CHECK_ERROR(list[2], "no layer 2 among 2");
  CHECK(nn::Sequential{Doubled(first.weight), nn::ReLU()}(here(ones({1}))).item() == 2);
}

TEST_CASE("a Linear that is fused with its ReLU gives the values of the two, NaN included") {
  const auto whole = [](const Shape& shape) { return here(randint(-4, 5, shape)); };
  for (const DType dtype : {DType::Float32, DType::Float64, DType::BFloat16}) {
    for (const Shape& size : {Shape{5, 7}, {1, 300}, {5, 0}}) {
      const Tensor x = whole(size).to(dtype);
      const Tensor weight = whole({19, size[1]}).to(dtype);
      if (size[1] > 0) weight[3][2].fill_(NAN);
      for (const Tensor& bias : {whole({19}).to(dtype), Tensor()}) {
        nn::Sequential fused{nn::Linear(weight, bias), nn::ReLU()};
        const Tensor apart = relu(linear(x, weight, bias));
        CHECK(gap(fused(x), apart, {.non_finite = size[1] > 0}) == 0);
      }
    }
  }
}
