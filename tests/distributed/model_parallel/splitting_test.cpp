#include "support/subprocess.hpp"

using namespace lockstep;
using namespace test;
using dist::DeviceMesh;
using dist::ProcessGroup;

namespace {

/// A layer that logs "F" for each forward pass through it and "B" for each backward pass.
struct Witness : nn::Layer {
  explicit Witness(std::string& log) : log(&log) {}
  Tensor forward(const Tensor& input) override {
    *log += 'F';
    Tensor output = input * weight;
    output.register_hook([this](const Tensor&) { *log += 'B'; });
    return output;
  }

  std::string* log;
  Tensor weight = add_parameter("weight", here(ones({})));
};

/// A tensor-parallel layer that scales each feature. Each rank holds the scales of some features.
struct SplitScale : nn::Layer {
  SplitScale(const Tensor& whole, const DeviceMesh& mesh)
      : ranks(mesh.tensor()),
        scale(add_parameter("scale", dist::split_parameter(whole, -1, mesh))) {}
  Tensor forward(const Tensor& input) override {
    return dist::differentiable::all_gather(dist::differentiable::split(input, -1, ranks) * scale,
                                            -1, ranks);
  }

  ProcessGroup ranks;
  Tensor scale;
};

struct AddsInPlace : nn::Layer {
  Tensor forward(const Tensor& input) override { return input += 1; }
};

Tensor mean_output(const Tensor& outputs, const Tensor& /*targets*/) { return outputs.mean(); }

Numbers members_of(const ProcessGroup& group, const ProcessGroup& world) {
  return values(group.all_gather(full({1}, world.rank())));
}

}  // namespace

TEST_CASE("a mesh has tensor groups of neighbours, then stages, then replicas") {
  on_ranks(8, [](ProcessGroup& world) {
    const DeviceMesh mesh(world, {.tensor = 2, .pipeline = 2});
    const std::vector<Numbers> groups{members_of(mesh.tensor(), world),
                                      members_of(mesh.pipeline(), world),
                                      members_of(mesh.data(), world)};
    if (world.rank() == 5) CHECK(groups == std::vector<Numbers>{{4, 5}, {5, 7}, {1, 5}});
    CHECK_ERROR(DeviceMesh(world, {.tensor = 3}),
                "tensor 3 x pipeline 1 needs a multiple of 3 ranks, not 8");
    CHECK_ERROR(DeviceMesh(world, {.pipeline = 0}), "both must be 1 or more");
    CHECK_ERROR(DeviceMesh(world, {.tensor = world.rank() < 7 ? 2 : 4}), "but rank 7 for tensor 4");
  });
}

TEST_CASE("the differentiable collectives give the values and gradients of the whole computation") {
  namespace ops = dist::differentiable;
  on_ranks(3, [](ProcessGroup& world) {
    const Numbers numbers{1, -2, 3, 4, 5, -6, 7, 8};
    const Tensor weights = here(arange(8).reshape({2, 4}));
    // Each of these functions computes 6 x², because the ranks' factors add up to 6.
    const double factor = world.rank() + 1;
    const std::vector<std::function<Tensor(const Tensor&)>> ways{
        [&](const Tensor& x) {
          return ops::all_reduce(square(ops::replicate(x, world)) * factor, world);
        },
        [&](const Tensor& x) {
          return ops::all_gather(6 * square(ops::split(x, -1, world)), 1, world);
        },
        [&](const Tensor& x) {
          return ops::all_gather(6 * square(ops::split(x, 0, world)), 0, world);
        },
        [&](const Tensor& x) {
          return ops::all_gather(
              ops::reduce_scatter(square(ops::replicate(x, world)) * factor, 1, world), 1, world);
        }};
    for (const auto& way : ways) {
      const Tensor x = variable(numbers, {2, 4});
      const Tensor y = way(x);
      (y * weights).sum().backward();
      CHECK(gap(y, 6 * square(x)) == 0);
      CHECK(gap(x.grad(), 12 * x * weights) == 0);
    }
  });
}

TEST_CASE("a parallel Linear can stand alone, on inputs of any rank") {
  on_ranks(3, [](ProcessGroup& world) {
    const DeviceMesh mesh(world, {.tensor = 3});
    manual_seed(0);
    nn::Linear whole(5, 4, {.device = world.device(), .dtype = DType::Float64});
    dist::ColumnParallelLinear column(whole, mesh, {.gather_output = true});
    dist::RowParallelLinear row(whole, mesh, {.split_input = true});
    const Numbers numbers = values(randn({30}));
    const auto outcome = [&](nn::Layer& layer) {
      const Tensor x = variable(numbers, {2, 3, 5});
      const Tensor y = layer(x);
      square(y).sum().backward();
      optim::SGD(layer.parameters(), {.lr = 1}).step();
      StateDict all = dist::gather_state_dict(layer.state_dict());
      all.insert("y", y);
      all.insert("dx", x.grad());
      return all;
    };
    const StateDict expected = outcome(whole);
    CHECK(gap(outcome(column), expected) < 1e-12);
    CHECK(gap(outcome(row), expected) < 1e-12);
  });
}

TEST_CASE("ranks that share a layer must share its seed and its batch, and are not replicas") {
  on_ranks(2, [](ProcessGroup& world) {
    const DeviceMesh mesh(world, {.tensor = 2});
    manual_seed(world.rank());
    CHECK_ERROR(dist::ColumnParallelLinear(nn::Linear(2, 2), mesh),
                "give all the same manual_seed");
    manual_seed(0);
    dist::RowParallelLinear row(nn::Linear(2, 2, {.device = world.device()}), mesh);
    CHECK_ERROR(row(here(ones({1, 2}))), "this rank takes 1 features");
    CHECK_ERROR(dist::DistributedDataParallel(row, world), "replicated over mesh.data()");
    const data::DataLoader loader(data::TensorDataset(ones({2, 1})),
                                  data::DistributedSampler(2, 2, world.rank()),
                                  {.device = world.device()});
    for (const bool training : {true, false}) {
      std::optional<NoGradGuard> no_grad;
      if (!training) no_grad.emplace();
      for (const auto& batch : loader.epoch(0))
        CHECK_ERROR(row(batch[0]), "the ranks of one replica are on different batches");
    }
    CHECK_ERROR(dist::DistributedDataParallel(row, mesh.pipeline()), "replicated over mesh.data()");
    const nn::Embedding words(4, 2);
    CHECK_ERROR(dist::ColumnParallelLinear(nn::Linear(words.weight), mesh), "the weight is tied");
  });
}

TEST_CASE("a split layer of one's own is clipped, stored and initialised as a whole") {
  on_ranks(2, [](ProcessGroup& world) {
    const DeviceMesh mesh(world, {.tensor = 2});
    SplitScale layer(here(ones({2, 1, 3})), mesh);
    CHECK(layer.scale.shape() == Shape{2, 1, 2 - world.rank()});
    CHECK(dist::whole_shape(layer.scale) == Shape{2, 1, 3});
    const Tensor x = here(tensor({1.F, 0.F, 2.F, 0.F, 2.F, 4.F}, {2, 1, 3}));
    layer(x).sum().backward();
    CHECK(optim::clip_grad_norm_(layer.parameters(), 99).item() == doctest::Approx(5));
    const StateDict gradient{{"g", dist::part_like(layer.scale.grad(), layer.scale)}};
    CHECK(gap(dist::gather_state_dict(gradient).at("g"), x) == 0);

    for (const Tensor& tensor : {x, layer.scale}) {
      manual_seed(0);
      nn::init::xavier_normal_(tensor);
    }
    CHECK(gap(dist::gather_state_dict(layer.state_dict()).at("scale"), x) == 0);
  });
}

TEST_CASE("what the ranks of a tensor group each hold whole must stay the same") {
  on_ranks(2, [](ProcessGroup& world) {
    const DeviceMesh mesh(world, {.tensor = 2});
    const auto make = [&](int seed) {
      nn::Sequential net{SplitScale(ones({2}), mesh)};
      manual_seed(seed);
      net.append(nn::Linear(2, 1));
      net.to(world.device());
      return net;
    };
    nn::Sequential differing = make(world.rank());
    CHECK_ERROR(dist::DistributedDataParallel(differing, mesh.data()),
                "'1.weight' on rank 1 is not as on rank 0; the ranks of mesh.tensor()");

    nn::Sequential net = make(0);
    dist::DistributedDataParallel model(net, mesh.data());
    (model(here(ones({1, 2}))).sum() * world.rank()).backward();
    optim::SGD(net.parameters()).step();
    CHECK_ERROR(model.check_replicas(), "must have the same seed and batches");
  });
}

TEST_CASE("a rank whose count is 0 still passes on the gradients that others find for its rows") {
  on_ranks(2, [](ProcessGroup& world) {
    namespace ops = dist::differentiable;
    std::string log;
    Witness net(log);
    dist::DistributedDataParallel model(net, world);
    const Tensor all = ops::replicate(
        ops::all_gather(model(here(full({1}, 2.0 + world.rank()))), 0, world), world);
    // A mean of the user's own, which is NaN for rank 1.
    const Tensor count = here(full({}, 1.0 - world.rank()));
    model.backward((all.sum() * count) / count, count);
    CHECK(net.weight.grad().item() == 5);
  });
}

TEST_CASE("a stage may write to its input, and all must know the same stages") {
  on_ranks(2, [](ProcessGroup& world) {
    const DeviceMesh mesh(world, {.pipeline = 2});
    std::string log;
    const auto run = [&](std::size_t second_stage) {
      dist::Pipeline net(nn::Sequential{Witness(log), AddsInPlace(), Witness(log)}, mesh,
                         {.first_layers = {0, second_stage}});
      dist::DistributedDataParallel model(net, mesh.data());
      return net.forward_backward(model, here(ones({2})), ones({2}), mean_output).item();
    };
    CHECK(run(1) == 2);
    CHECK_ERROR(run(1 + world.rank()), "a pipeline with layout");
  });
}

TEST_CASE("each stage runs ahead by the stages after it, and then alternates") {
  on_ranks(3, [](ProcessGroup& world) {
    const DeviceMesh mesh(world, {.pipeline = 3});
    std::string log;
    dist::Pipeline net(nn::Sequential{Witness(log), Witness(log), Witness(log)}, mesh);
    dist::DistributedDataParallel model(net, mesh.data());
    const Tensor x = here(arange(5).to(DType::Float32));
    net.forward_backward(model, x, x, mean_output, {.micro_batches = 6});
    CHECK(log == Strings{"FFFFFBFBBBBB", "FFFBFBFBFBBB", "FBFBFBFBFBFB"}[world.rank()]);
    log.clear();
    net.zero_grad();
    const Tensor loss =
        net.forward_backward(model, x, x, mean_output, {.micro_batches = 4, .overlap = false});
    CHECK(loss.item() == 2);
    CHECK(log == Strings{"FFFBFBBB", "FFBFBFBB", "FBFBFBFB"}[world.rank()]);
    for (int stage = 0; stage < 3; ++stage)
      CHECK(values(net.parameters()[stage].grad()) ==
            (stage == world.rank() ? Numbers{2} : Numbers{}));
  });
}

TEST_CASE(
    "a pipeline takes frozen stages, buffers, stages of its user's choice, and counts of tokens") {
  on_ranks(3, [](ProcessGroup& world) {
    const DeviceMesh mesh(world, {.pipeline = 3});
    const auto make = [&] {
      manual_seed(0);
      nn::Sequential net{nn::Linear(2, 3), nn::Tanh(), nn::Linear(3, 3), nn::BatchNorm1d(3)};
      net[0].requires_grad_(false);
      net.eval();
      net.to(world.device());
      return net;
    };
    nn::Sequential whole = make();
    dist::Pipeline net(make(), mesh, {.first_layers = {0, 1, 3}});
    dist::DistributedDataParallel model(net, mesh.data());
    const Tensor x = here(randn({5, 2}));
    const Tensor y = here(tensor<std::int64_t>({0, -100, -100, -100, 2}));
    const Tensor loss = net.forward_backward(
        model, x, y,
        [](const Tensor& outputs, const Tensor& labels) { return cross_entropy(outputs, labels); },
        {.micro_batches = 3,
         .count = [](const Tensor& labels) { return (labels >= 0).sum().item(); }});
    const Tensor whole_loss = cross_entropy(whole(x), y);
    whole_loss.backward();
    CHECK(gap(loss, whole_loss) < 1e-6);
    for (const nn::Module* module : std::initializer_list<nn::Module*>{&whole, &net})
      optim::SGD(module->parameters(), {.lr = 1}).step();
    CHECK(gap(dist::gather_state_dict(net.state_dict()), whole.state_dict()) < 1e-6);
  });
}

TEST_CASE("a pipeline refuses what it cannot do") {
  on_ranks(2, [](ProcessGroup& world) {
    const DeviceMesh mesh(world, {.pipeline = 2});
    CHECK_ERROR(dist::Pipeline(nn::Sequential{nn::Linear(1, 1), nn::ReLU()}, mesh),
                "too few for 2 stages");
    CHECK_ERROR(dist::Pipeline(nn::Sequential{nn::ReLU()}, mesh, {.first_layers = {0, 2}}),
                "first_layers must give");
    const nn::Linear tied(1, 1);
    CHECK_ERROR(
        dist::Pipeline(nn::Sequential{nn::Linear(tied.weight), nn::Linear(tied.weight)}, mesh),
        "'weight' of layer 1 is tied to a layer of stage 0");

    dist::Pipeline net(mesh);
    net.append(nn::Linear(1, 1), 1);
    CHECK_ERROR(net.append(nn::ReLU(), 0), "can go to stage 1 to 1, not 0");
    const Tensor x = ones({2, 1});
    CHECK_ERROR(net(x), "train with forward_backward");
    CHECK_ERROR(dist::DistributedDataParallel(net, world), "replicated over mesh.data()");
    nn::Linear other(1, 1);
    dist::DistributedDataParallel wrong(other, mesh.data());
    CHECK_ERROR(net.forward_backward(wrong, x, x, mean_output),
                "this pipeline's DistributedDataParallel");
    dist::DistributedDataParallel model(net, mesh.data());
    CHECK_ERROR(net.forward_backward(model, x, x, mean_output, {.micro_batches = 0}),
                "it must be 1 or more");
    CHECK_ERROR(net.forward_backward(model, x, x, mean_output, {.micro_batches = 1 + world.rank()}),
                "on 2 rows in 2 micro-batches");
  });
}
