// Ops on features that are split over the ranks: each gives the result of one rank, or an error.

#include <filesystem>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

using FeatureOp = std::function<Tensor(const Tensor&)>;

/// A layer that applies a function.
struct Applying : nn::Layer {
  explicit Applying(FeatureOp function) : function(std::move(function)) {}
  Tensor forward(const Tensor& input) override { return function(input); }

  FeatureOp function;
};

nn::Linear double_linear(std::int64_t in, std::int64_t out) {
  return {in, out, {.device = device(), .dtype = DType::Float64}};
}

/// Puts `between` between two linear layers, which are split if there is a mesh. Returns the
/// output, the input's gradient and the weights after one step.
StateDict outcome_with(const FeatureOp& between, std::int64_t features, const Shape& shape,
                       const dist::DeviceMesh* mesh) {
  manual_seed(0);
  nn::Sequential net;
  if (mesh != nullptr) {
    net.append(dist::ColumnParallelLinear(double_linear(2, features), *mesh));
    net.append(Applying(between));
    net.append(dist::RowParallelLinear(double_linear(features, 2), *mesh));
  } else {
    net.append(double_linear(2, features));
    net.append(Applying(between));
    net.append(double_linear(features, 2));
  }
  const Tensor x = variable(values(randn(shape)), shape);
  const Tensor y = net(x);
  square(y).sum().backward();
  optim::SGD(net.parameters(), {.lr = 1}).step();
  StateDict all = dist::gather_state_dict(net.state_dict());
  all.insert("y", y);
  all.insert("dx", x.grad());
  return all;
}

double gap_to_one_rank(const FeatureOp& between, std::int64_t features, const Shape& shape,
                       const dist::DeviceMesh& mesh) {
  return gap(outcome_with(between, features, shape, &mesh),
             outcome_with(between, features, shape, nullptr));
}

/// Self-attention with heads of width 2, on a tensor of shape [rows, length, features].
Tensor attend_by_heads(const Tensor& h) {
  const Tensor heads = layer_norm(h.view({h.size(0), h.size(1), -1, 2}), {2}).permute({0, 2, 1, 3});
  const Tensor weights = dropout(softmax(matmul(heads, heads.transpose(-1, -2)), -1), 0.3);
  return matmul(weights, heads).transpose(1, 2).flatten(2);
}

}  // namespace

TEST_CASE("softmax normalises over all the split features") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    const dist::DeviceMesh mesh(world, {.tensor = 2});
    nn::Sequential net{
        dist::ColumnParallelLinear(nn::Linear(here(zeros({4, 1}))), mesh), nn::Softmax(-1),
        dist::RowParallelLinear(nn::Linear(here(tensor({1.F, 2.F, 3.F, 4.F}, {1, 4}))), mesh)};
    CHECK(net(here(ones({1, 1}))).item() == 2.5);
    const NoGradGuard no_grad;
    CHECK(net(here(ones({1, 1}))).item() == 2.5);
  });
}

TEST_CASE("dropout on split features draws the mask of one rank") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    const dist::DeviceMesh mesh(world, {.tensor = 2});
    dist::ColumnParallelLinear column(nn::Linear(here(ones({8, 1}))), mesh);
    const data::DataLoader loader(data::TensorDataset(ones({1, 1})),
                                  data::DistributedSampler(1, 1, 0), {.device = world.device()});
    const auto mask_of = [&](const FeatureOp& drop) {
      manual_seed(0);
      Numbers mask;
      for (const auto& batch : loader.epoch(0))
        mask = values(dist::differentiable::all_gather(drop(batch[0]), -1, mesh.tensor()));
      return mask;
    };
    const Numbers expected{0, 2, 2, 2, 2, 2, 2, 2};
    CHECK(mask_of([&](const Tensor& x) { return nn::Dropout(0.5)(column(x)); }) == expected);
    dist::SplitDropout split(0.5, 8, mesh);
    CHECK(mask_of([&](const Tensor& x) { return split(column(x)); }) == expected);
    CHECK(mask_of([&](const Tensor& x) { return split(x.expand({1, 4})); }) == expected);
  });
}

TEST_CASE("ops between a column- and a row-parallel layer give the step of one rank") {
  const std::vector<FeatureOp> ops{
      [](const Tensor& h) { return silu(h) * h.clamp(-0.5, 0.5) + 1; },
      [](const Tensor& h) { return softmax(tanh(h) * 2, -1); },
      [](const Tensor& h) { return h * log_softmax(h.detach(), -1); },
      [](const Tensor& h) { return softmax(h.transpose(0, 2), 0).transpose(0, 2); },
      [](const Tensor& h) { return softmax(h.flatten(0, 1), 1).view(h.shape()); },
      [](const Tensor& h) { return softmax(stack({h, -h}).mean(0) + cat({h, h})[1], -1) + h; },
      [](const Tensor& h) { return softmax(h, 1) - h.mean({0, 1}); },
      [](const Tensor& h) { return dropout(relu(h), 0.5); }};
  on_ranks(2, [&](dist::ProcessGroup& world) {
    const dist::DeviceMesh mesh(world, {.tensor = 2});
    for (std::size_t i = 0; i < ops.size(); ++i) {
      CAPTURE(i);
      CHECK(gap_to_one_rank(ops[i], 5, {2, 3, 2}, mesh) < 1e-12);
    }
  });
}

TEST_CASE("attention that is split by heads gives the step of one rank, with dropout too") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    const dist::DeviceMesh mesh(world, {.tensor = 2});
    for (const std::int64_t heads : {2, 4}) {
      for (const Shape& shape : {Shape{2, 3, 2}, Shape{1, 1, 2}})
        CHECK(gap_to_one_rank(attend_by_heads, 2 * heads, shape, mesh) < 1e-9);
    }
  });
}

TEST_CASE("a result from only this rank's features cannot stand for the whole") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    const dist::DeviceMesh mesh(world, {.tensor = 2});
    const auto run = [&](const FeatureOp& between) { outcome_with(between, 4, {3, 2}, &mesh); };
    CHECK_ERROR(run([](const Tensor& h) { return layer_norm(h, {2}); }),
                "the features are split over the ranks, but layer_norm combined only this rank's");
    CHECK_ERROR(run([](const Tensor& h) { return h / h.sum(-1, true); }), "but sum combined");
    CHECK_ERROR(run([](const Tensor& h) { return h / sqrt(square(h).mean(-1, true)); }),
                "but mean combined");
    CHECK_ERROR(run([](const Tensor& h) { return h - h.max(-1, true).values; }), "but max");
    CHECK_ERROR(run([](const Tensor& h) { return h.clone() /= h.sum(); }), "but sum combined");
    CHECK_ERROR(run([](const Tensor& h) { return h * double_linear(2, 1)(h); }), "but linear");

    dist::ColumnParallelLinear column(double_linear(2, 4), mesh);
    const Tensor x = variable({1, 2}, {1, 2});
    CHECK_ERROR(cross_entropy(column(x), here(tensor<std::int64_t>({0}))).backward(),
                "but cross_entropy combined");
    CHECK_ERROR(square(column(x)).mean().backward(), "but mean combined");
    CHECK_ERROR(sqrt(square(column.weight).sum()).backward(), "but sum combined");
  });
}

TEST_CASE("a collective completes a sum over split features") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    namespace ops = dist::differentiable;
    const dist::DeviceMesh mesh(world, {.tensor = 2});
    const auto normalised = [&](const Tensor& h) {
      Tensor squares = square(h).sum(-1, true);
      Tensor largest = h.detach().max();
      if (h.size(-1) < 5) {
        squares = ops::replicate(ops::all_reduce(squares, mesh.tensor()), mesh.tensor());
        mesh.tensor().all_reduce(largest, dist::ReduceOp::Max);
      }
      return (h - largest) / sqrt(squares);
    };
    CHECK(gap_to_one_rank(normalised, 5, {3, 2}, mesh) < 1e-12);

    // Each rank's term of a sum gives the gradient of its own slices.
    dist::ColumnParallelLinear column(nn::Linear(here(ones({4, 1}))), mesh);
    (square(column.weight).sum() / 2 + column(here(ones({1, 1}))).sum()).backward();
    CHECK(values(column.weight.grad()) == Numbers{2, 2});
  });
}

TEST_CASE("features stay split from one stage to the next") {
  on_ranks(4, [](dist::ProcessGroup& world) {
    const dist::DeviceMesh mesh(world, {.tensor = 2, .pipeline = 2});
    dist::Pipeline net(mesh);
    net.append(dist::ColumnParallelLinear(nn::Linear(here(zeros({4, 1}))), mesh), 0);
    net.append(nn::Softmax(-1), 1);
    net.append(
        dist::RowParallelLinear(nn::Linear(here(tensor({1.F, 2.F, 3.F, 4.F}, {1, 4}))), mesh), 1);
    dist::DistributedDataParallel model(net, mesh.data());
    const Tensor x = here(ones({1, 1}));
    const auto mean = [](const Tensor& z, const Tensor& /*targets*/) { return z.mean(); };
    CHECK(net.forward_backward(model, x, x, mean).item() == 2.5);
  });
}

TEST_CASE("a stage whose output is detached gets no gradient, and so no weight decay") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    const dist::DeviceMesh mesh(world, {.pipeline = 2});
    dist::Pipeline net(mesh);
    net.append(nn::Linear(here(ones({1, 1}))), 0);
    net.append(Applying([](const Tensor& h) { return h.detach(); }), 1);
    net.append(nn::Linear(here(ones({1, 1}))), 1);
    dist::DistributedDataParallel model(net, mesh.data());
    const Tensor x = here(ones({2, 1}));
    const auto mean = [](const Tensor& z, const Tensor& /*targets*/) { return z.mean(); };
    net.forward_backward(model, x, x, mean, {.micro_batches = 2});
    optim::SGD(net.parameters(), {.lr = 0.25, .weight_decay = 1}).step();
    const StateDict weights = dist::gather_state_dict(net.state_dict());
    CHECK(weights.at("0.weight").item() == 1);
    CHECK(weights.at("2.weight").item() == 0.5);
  });
}

TEST_CASE("a plain slice is not saved as if it were the whole parameter") {
  const TempFolder folder;
  on_ranks(2, [&](dist::ProcessGroup& world) {
    const dist::DeviceMesh mesh(world, {.tensor = 2});
    const Tensor whole = here(tensor({1.F, 2.F, 3.F, 4.F}, {4, 1}));
    nn::Linear sliced(whole.chunk(2)[world.rank()].clone());
    CHECK_ERROR(dist::save_weights(folder / "sliced", sliced, world), "split_parameter");
    const dist::FullySharded sharded(nn::Linear(sliced.weight.detach().clone()), mesh.data());
    CHECK_ERROR(dist::save_weights(folder / "sliced", sharded, world), "split_parameter");
    CHECK(!std::filesystem::exists(folder / "sliced"));
    // Each rank may save its own slice in a file of its own.
    const std::string own = folder / std::to_string(world.rank());
    dist::save_weights(own, sliced, mesh.data());
    CHECK(gap(data::load_safetensors(own).at("weight"), sliced.weight) == 0);

    dist::save_weights(folder / "split", nn::Linear(dist::split_parameter(whole, 0, mesh)), world);
    if (world.rank() == 0)
      CHECK(gap(data::load_safetensors(folder / "split").at("weight"), whole) == 0);
  });
}
