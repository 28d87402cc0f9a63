#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

struct Net : nn::Module {
  nn::Linear& fc1 = add_module("fc1", nn::Linear(2, 2));
  nn::Linear& tied = add_module("tied", nn::Linear(fc1.weight));
  Tensor scale = add_parameter("scale", ones({1}));
  Tensor steps = add_buffer("steps", zeros({}, {DType::Int64}));

  Tensor forward(const Tensor& x) { return tied(relu(fc1(x))) * scale; }
  using Module::add_parameter;
};

static_assert(std::is_move_constructible_v<Net> && !std::is_copy_constructible_v<Net>);
static_assert(!std::is_assignable_v<decltype((std::declval<nn::Linear&>().weight)), Tensor>);

template <class Entries>
std::string names_of(const Entries& entries) {
  std::string names;
  for (const auto& [name, tensor] : entries) names += name + " ";
  return names;
}

}  // namespace

TEST_CASE("names and order are PyTorch's, and a tied weight is one parameter") {
  const Net net;
  CHECK(names_of(net.named_parameters()) == "scale fc1.weight fc1.bias ");
  CHECK(names_of(net.named_buffers()) == "steps ");
  CHECK(names_of(net.state_dict()) == "scale steps fc1.weight fc1.bias tied.weight ");
  const nn::Sequential layers{nn::Linear(2, 3), nn::ReLU(),
                              nn::Sequential{nn::Linear(3, 1, {.bias = false})}, nn::ReLU()};
  CHECK(names_of(layers.state_dict()) == "0.weight 0.bias 2.0.weight ");
  CHECK_ERROR(layers[4], "no layer 4 among 4");
}

TEST_CASE("Linear computes x Wᵀ + b") {
  nn::Linear layer(2, 3);
  layer.load_state_dict({{"weight", arange(1, 7).view({3, 2})}, {"bias", zeros({3})}});
  CHECK(values(layer(ones({2}))) == Numbers{3, 7, 11});
  CHECK_ERROR(layer(ones({5, 3})), "the input has shape [5, 3] and the weight [3, 2]");
  CHECK_ERROR(nn::Linear(-1, 2), "[Linear]");
}

TEST_CASE("a moved module keeps working") {
  auto original = std::make_unique<Net>();
  const Tensor before = original->forward(ones({2}));
  Net moved = std::move(*original);
  original.reset();
  CHECK(equal(moved.forward(ones({2})), before));
  CHECK_ERROR(moved.scale = ones({1}), "cannot be assigned to");
}

TEST_CASE("assigning to a registered member is refused, but a copy of the handle is free") {
  Net net;
  CHECK_ERROR(net.scale = full({1}, 5.0), "the old tensor");
  CHECK_ERROR(net.steps = net.steps + 1, "copy_()");
  CHECK(net.scale.is_same(net.parameters()[0]));
  Tensor copy = net.scale;
  copy = copy * 2;
  CHECK(copy.item() == 2);

  Tensor late;
  late = net.add_parameter("late", ones({1}));
  CHECK_ERROR(late = copy, "cannot be assigned to");
}

TEST_CASE("registering refuses bad names and computed tensors") {
  Net net;
  CHECK_ERROR(net.add_parameter("fc1", ones({1})), "already has a member named 'fc1'");
  const Tensor refused = ones({1});
  CHECK_ERROR(net.add_parameter("a.b", refused), "cannot be a name");
  CHECK_FALSE(refused.requires_grad());
  CHECK_ERROR(net.add_parameter("twice", net.scale * 2), "not a leaf");
  CHECK_ERROR(net.add_parameter("whole", arange(2)), "int64 has no gradient");
  CHECK(net.parameters().size() == 3);
}

TEST_CASE("to() keeps handles, gradients and optimizers valid") {
  Net net;
  optim::SGD optimizer(net.parameters(), {.lr = 0.5, .momentum = 0.5});
  const Tensor handle = net.scale;
  handle.sum().backward();
  optimizer.step();
  net.to(DType::Float64);
  CHECK(handle.dtype() == DType::Float64);
  CHECK(handle.grad().dtype() == DType::Float64);
  CHECK(net.steps.dtype() == DType::Int64);
  optimizer.step();
  CHECK(handle.item() == 1 - 0.5 - 0.75);
}

TEST_CASE("state_dict is live until cloned") {
  const Net net;
  const StateDict live = net.state_dict();
  const StateDict snapshot = live.clone();
  net.steps += 1;
  CHECK(live.at("steps").item() == 1);
  CHECK(snapshot.at("steps").item() == 0);
  CHECK_ERROR(live.at("fc2.bias"), "there is no 'fc2.bias'; it holds 'scale'");
}

TEST_CASE("load_state_dict loads all or nothing") {
  nn::Linear layer(2, 1);
  const StateDict before = layer.state_dict().clone();
  const Tensor weight = ones({1, 2});
  CHECK_ERROR(layer.load_state_dict({{"weight", weight}}), "only the module has 'bias'");
  CHECK_ERROR(layer.load_state_dict({{"weight", weight}, {"bias", ones({2})}}),
              "'bias' has shape [2] in the state, but [1] here");
  CHECK_ERROR(layer.load_state_dict({{"module.weight", weight}}, {.strict = false}),
              "only the state has 'module.weight'");
  CHECK(gap(layer.state_dict(), before) == 0);
  layer.load_state_dict({{"weight", weight}, {"extra", weight}}, {.strict = false});
  CHECK(equal(layer.weight, weight));
}

TEST_CASE("train, eval and freezing reach the children") {
  Net net;
  net.eval();
  CHECK_FALSE(net.fc1.is_training());
  net.train();
  CHECK(net.fc1.is_training());
  net.fc1.requires_grad_(false);
  net.forward(ones({2})).sum().backward();
  CHECK(net.scale.grad().defined());
  CHECK_FALSE(net.fc1.weight.grad().defined());
  net.zero_grad();
  CHECK_FALSE(net.scale.grad().defined());
}

TEST_CASE("an error names the innermost layer by its path in the model") {
  Net net;
  CHECK_ERROR(net.forward(ones({3})), "and the weight [2, 2]");
  CHECK(error_of([&] { net.forward(ones({3})); }).text.ends_with(" (in layer 'fc1')"));

  nn::Sequential blocks{nn::ReLU(), nn::Sequential{nn::Linear(2, 3), nn::ReLU()}};
  static_cast<nn::Sequential&>(blocks[1]).append(nn::LayerNorm(4));
  nn::Sequential model;
  model.append(std::move(blocks));
  const auto path_in_error = [&](std::int64_t features) {
    const std::string text = error_of([&] { model(ones({features})); }).text;
    return text.substr(text.find("(in layer"));
  };
  CHECK(path_in_error(5) == "(in layer '0.1.0')");  // This Linear is fused with its ReLU.
  CHECK(path_in_error(2) == "(in layer '0.1.2')");
}

TEST_CASE("an exception of the user's own passes through layers unchanged") {
  struct OwnError : Error {
    using Error::Error;
  };
  struct Thrower : nn::Layer {
    Tensor forward(const Tensor& /*input*/) override { throw OwnError("mine"); }
  };
  nn::Sequential model{Thrower()};
  CHECK(error_of<OwnError>([&] { model(ones({1})); }) == "mine");
}

TEST_CASE("a layer's unregistered dropout follows its mode, but an unregistered teacher does not") {
  struct Block : nn::Layer {
    nn::Dropout dropout{0.5};
    nn::Linear teacher{1, 1};
    Tensor forward(const Tensor& input) override { return dropout(input); }
  };
  nn::Sequential model;
  Block& block = model.append(Block());
  model.eval();
  CHECK(equal(model(ones({64})), ones({64})));
  block.teacher.eval();
  model.train();
  CHECK(block.dropout.is_training());
  CHECK_FALSE(block.teacher.is_training());
}
