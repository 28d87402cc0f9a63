#include <cmath>

#include <lockstep/autograd/graph.hpp>

#include "support/subprocess.hpp"

using namespace lockstep;
using namespace test;
using dist::ProcessGroup;

namespace {

/// A module with two weights of three elements each, so that two ranks get unequal shards.
struct Branches : nn::Module {
  Tensor a = add_parameter("a", here(zeros({3}, {.dtype = DType::Float64})));
  Tensor b = add_parameter("b", here(zeros({3}, {.dtype = DType::Float64})));
  Tensor forward(const Tensor& weight, double x) { return (weight * x).sum(); }
};

/// A module whose weight three ops save for backward. Its `forward` takes two arguments, and it
/// contains a layer that can be sharded separately.
struct Block : nn::Module {
  explicit Block(const ProcessGroup* world) : inner(make_inner(world)) {}
  Tensor forward(const Tensor& x, double scale) {
    return inner(tanh(linear(x, weight))).matmul(weight) * weight[0] * scale;
  }

  nn::Layer& make_inner(const ProcessGroup* world) {
    if (world == nullptr) return add_module("inner", nn::Linear(3, 3));
    return add_module("inner", dist::FullySharded(nn::Linear(3, 3), *world));
  }
  Tensor weight = add_parameter("weight", randn({3, 3}));
  nn::Layer& inner;
};

StateDict stepped(nn::Module& module) {
  optim::SGD(module.parameters(), {.lr = 1}).step();
  return dist::gather_state_dict(module.state_dict());
}

}  // namespace

TEST_CASE("a sharded optimizer handles unused weights, empty ranks and uncleared gradients") {
  on_ranks(2, [](ProcessGroup& world) {
    Branches net;
    dist::DistributedDataParallel model(net, world, {.sharded = true});
    dist::ShardedOptimizer<optim::SGD> optimizer({net.a}, {.lr = 1});
    optimizer.add_param_group({net.b}, {.lr = 10});
    CHECK(optimizer.parameters()[0].numel() == 2 - world.rank());

    model.backward(world.rank() == 0 ? model(net.a, 4) : model(net.b, 2), 1);
    CHECK(!net.a.grad().defined());
    optimizer.step();
    CHECK(values(net.a) == Numbers(3, -2));
    CHECK(values(net.b) == Numbers(3, -10));

    optimizer.zero_grad();
    model.backward(world.rank() == 0 ? model(net.a, 3) : Tensor(), world.rank() == 0 ? 5 : 0);
    model(net.a, 2 * world.rank()).backward();
    CHECK(!optimizer.parameters()[1].grad().defined());
    optimizer.step();
    CHECK(values(net.a) == Numbers(3, -6));
    CHECK(values(net.b) == Numbers(3, -10));

    net.zero_grad();
    CHECK(!optimizer.parameters()[0].grad().defined());
  });
}

TEST_CASE("clipping finds the whole norm, given the parameters or their shards") {
  on_ranks(4, [](ProcessGroup& world) {
    Branches net;
    dist::DistributedDataParallel model(net, world, {.sharded = true});
    dist::ShardedOptimizer<optim::SGD> optimizer(net.parameters(), {.lr = 1});
    (net.a * here(tensor({3.0, 0.0, -4.0}))).sum().backward();
    CHECK(optim::clip_grad_norm_(net.parameters(), 99, INFINITY).item() == 4);
    CHECK(optim::clip_grad_norm_(optimizer.parameters(), 1).item() == doctest::Approx(5));
    optimizer.step();
    CHECK(gap(net.a, {-0.6, 0, 0.8}) < 1e-6);
  });
}

TEST_CASE("sharding that is set up by halves is refused") {
  on_ranks(2, [](ProcessGroup& world) {
    using Sharded = dist::ShardedOptimizer<optim::SGD>;
    Branches net;
    CHECK_ERROR(Sharded(net.parameters()), "has no shards");
    CHECK_ERROR(dist::DistributedDataParallel(
                    net, world, {.sharded = true, .comm_hook = dist::bf16_compress_hook}),
                "sharded excludes comm_hook");
    dist::DistributedDataParallel model(net, world, {.sharded = true});
    Sharded optimizer(net.parameters());
    model(net.a, 1).backward();
    CHECK_ERROR(optim::SGD(net.parameters()).step(), "use a dist::ShardedOptimizer");
    {
      const auto guard = model.no_sync();
      model(net.a, 1).backward();
      CHECK_ERROR(optimizer.step(), "must be outside no_sync");
    }
    optimizer.zero_grad();
    net.b.set_grad(net.a.detach());
    CHECK_ERROR(optimizer.step(), "a whole parameter was given a gradient");
    net.to(DType::Float32);
    CHECK_ERROR(model(net.a, 1).backward(), "'a' was moved after it was sharded");

    dist::FullySharded layer(nn::Linear(2, 2), world);
    CHECK_ERROR(dist::DistributedDataParallel(layer, world), "'weight' is in a FullySharded layer");
    CHECK_ERROR(dist::FullySharded(nn::Linear(2, 2 + world.rank()), world),
                "where rank 1 has 'weight', float32 [3, 2]");
  });
}

TEST_CASE("FullySharded takes any module, nests, and alone averages over the ranks") {
  on_ranks(2, [](ProcessGroup& world) {
    manual_seed(0);
    Block whole(nullptr);
    manual_seed(world.rank());
    dist::FullySharded sharded(Block(&world), world);
    for (nn::Module* module : std::initializer_list<nn::Module*>{&whole, &sharded}) {
      module->to(world.device());
      module->to(DType::Float64);
    }
    CHECK(sharded.module().weight.shape() == Shape{1, 5 - world.rank()});

    const Tensor x = here(arange(6).reshape({2, 3}).to(DType::Float64));
    // The sum over both rows equals two backward passes of the mean over the two ranks.
    whole.forward(x, 2).sum().backward();
    const Tensor loss = sharded(x.slice(0, world.rank(), world.rank() + 1), 2).sum();
    loss.backward({}, {.retain_graph = true});
    loss.backward();
    CHECK(gap(stepped(sharded), stepped(whole)) < 1e-12);
    CHECK(dist::DistributedDataParallel(sharded, world, {.sharded = true})(x, 2).size(0) == 2);
    CHECK_ERROR(sharded.forward(x), "does not take one tensor");
  });
}

TEST_CASE("FullySharded keeps tied and frozen weights so") {
  on_ranks(2, [](ProcessGroup& world) {
    const auto train = [&](bool sharded) {
      manual_seed(0);
      nn::Sequential net;
      const auto append = [&](nn::Linear layer) {
        Tensor weight = layer.weight;
        if (sharded) {
          net.append(dist::FullySharded(std::move(layer), world));
        } else {
          net.append(std::move(layer));
        }
        return weight;
      };
      const Tensor tied = append(nn::Linear(3, 3));
      append(nn::Linear(3, 3)).requires_grad_(false);
      append(nn::Linear(tied));
      net.to(world.device());
      net(here(ones({1, 3}))).sum().backward();
      return stepped(net);
    };
    CHECK(gap(train(true), train(false)) < 1e-6);
  });
}

TEST_CASE(
    "beside a FullySharded layer, a rank may leave a weight unused, or have a NaN for no items") {
  on_ranks(2, [](ProcessGroup& world) {
    struct Net : Branches {
      explicit Net(const ProcessGroup& ranks)
          : layer(add_module(
                "layer", dist::FullySharded(
                             nn::Linear(here(ones({1, 3}, {.dtype = DType::Float64}))), ranks))) {}
      nn::Layer& layer;
    } net(world);
    dist::DistributedDataParallel model(net, world, {.sharded = true});
    dist::ShardedOptimizer<optim::SGD> optimizer(net.parameters(), {.lr = 1});
    const double count = 1 - world.rank();
    const Tensor loss =
        net.layer(net.a + 2).sum() + (world.rank() == 0 ? net.b.sum() : here(zeros({})));
    model.backward(loss * count / count, count);
    optimizer.step();
    const StateDict weights = dist::gather_state_dict(net.state_dict());
    for (const char* name : {"a", "b", "layer.weight"})
      CHECK(values(weights.at(name)) == Numbers(3, -1));
  });
}

TEST_CASE("FullySharded notices a step before backward, and ranks in different layers") {
  on_ranks(2, [](ProcessGroup& world) {
    dist::FullySharded first(nn::Linear(2, 2, {.device = world.device()}), world);
    dist::FullySharded second(nn::Linear(2, 2, {.device = world.device()}), world);
    const Tensor x = here(ones({1, 2})).requires_grad_();
    first(x).sum().backward();
    const Tensor loss = first(x).sum();
    optim::SGD(first.parameters()).step();
    CHECK_ERROR(loss.backward(), "which SGD::step then changed in place");

    CHECK_ERROR((world.rank() == 0 ? first : second)(x), "the ranks disagree");
    CHECK_ERROR(first(here(ones({1, 5}))), "[linear] the input has shape [1, 5]");
    CHECK(first.module().weight.shape() == Shape{1, 2});
  });
}

TEST_CASE("a comm hook sees each bucket in turn, and its sum is divided by the counts") {
  on_ranks(2, [](ProcessGroup& world) {
    Branches net;
    Numbers seen;
    double factor = 1;
    const auto halving = [&](const dist::GradBucket& bucket, const ProcessGroup& group) {
      seen.push_back(static_cast<double>(bucket.index));
      return dist::PendingSum{group.all_reduce_async(bucket.gradients / 2),
                              [&](const Tensor& sum) { return factor > 0 ? sum * 2 : sum.sum(); }};
    };
    dist::DistributedDataParallel model(net, world, {.bucket_cap_mb = 0, .comm_hook = halving});
    model.backward(model(net.a, world.rank() == 0 ? 2 : 10), world.rank() == 0 ? 3 : 1);
    CHECK(seen == Numbers{0, 1});
    CHECK(values(net.a.grad()) == Numbers(3, 4));
    CHECK(!net.b.grad().defined());

    factor = 0;
    CHECK_ERROR(model(net.a, 1).backward(),
                "the comm_hook gave shape [] for a bucket of shape [16]");
    CHECK(values(net.a.grad()) == Numbers(3, 4));
  });
}

TEST_CASE("a comm hook may finish before it returns") {
  on_ranks(2, [](ProcessGroup& world) {
    Branches net;
    const auto blocking = [](const dist::GradBucket& bucket, const ProcessGroup& group) {
      group.all_reduce(bucket.gradients);
      return dist::PendingSum{};
    };
    dist::DistributedDataParallel model(net, world, {.comm_hook = blocking});
    model(net.a, 2 * world.rank()).backward();
    CHECK(values(net.a.grad()) == Numbers(3, 1));
  });
}

TEST_CASE("micro-batches cover the rows, and refuse what does not fit") {
  Numbers rows;
  for (int i = 0; i < 3; ++i) {
    const data::MicroBatch part(4, i, 3);
    rows.push_back(part.of(arange(4)).sum().item());
    CHECK_ERROR(part.of(arange(5)), "shape [5] is not a batch of 4 rows");
    CHECK_ERROR(data::MicroBatch(4, 0, 1), "another one is still alive");
  }
  CHECK(rows == Numbers{1, 2, 3});
  CHECK_ERROR(data::MicroBatch(4, 3, 3), "no part 3 of 3");

  const auto mask_of = [](int index) {
    const data::MicroBatch part(2, index, 2);
    return values(dropout(here(ones({1, 64})), 0.5));
  };
  CHECK(mask_of(0) != mask_of(1));
}

TEST_CASE("FullySharded gathers a weight once for each backward, and holds it no longer") {
  on_ranks(2, [](ProcessGroup& world) {
    struct Twice : nn::Module {
      Tensor weight = add_parameter("weight", here(eye(256)));
      Tensor forward(const Tensor& x) { return linear(linear(x, weight), weight); }
    };
    dist::FullySharded layer(Twice(), world);
    const Tensor x = here(ones({1, 256})).requires_grad_();
    const Tensor loss = layer(x).sum();
    const auto& saved = detail::impl_of("test", loss).node->inputs[0]->saved;
    CHECK(saved[1].array.numel() == 256 * 256 / 2);

    // Two ops read the weight. The first read gathers it, and the second frees it.
    const auto read = [](const detail::SavedTensor& weight) { return weight.unpack(weight.array); };
    const auto& earlier = detail::impl_of("test", loss).node->inputs[0]->inputs[0]->saved;
    for (int pass = 0; pass < 2; ++pass) {
      const detail::Array first = read(saved[1]);
      CHECK(read(earlier[1]).is_same_view(first));
      CHECK(first.shared_storage().use_count() == 1);
    }
    loss.backward();
    CHECK(values(x.grad()) == Numbers(256, 1));
  });
}
