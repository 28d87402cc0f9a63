// Checks that overlap changes no result, whatever a model does. background_test.cpp checks that the
// transfers do overlap.

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

constexpr std::int64_t kOverlapRows = 6;
using Order = std::vector<int>;

/// Four float64 layers that a test may call in any order. Without `overlap`, they are not sharded.
struct FourLayers : nn::Module {
  FourLayers(const dist::ProcessGroup& world, std::optional<bool> overlap) {
    manual_seed(1);
    for (int i = 0; i < 4; ++i) {
      nn::Linear layer(5, 5, {.device = world.device(), .dtype = DType::Float64});
      if (overlap) {
        layers.append(dist::FullySharded(std::move(layer), world, {.overlap = *overlap}));
      } else {
        layers.append(std::move(layer));
      }
    }
    const std::int64_t rows = overlap ? kOverlapRows / world.size() : kOverlapRows;
    const std::int64_t first = overlap ? rows * world.rank() : 0;
    x = here(randn({kOverlapRows, 5}, {.dtype = DType::Float64})).slice(0, first, first + rows);
  }

  Tensor run(const Order& order, Tensor h) {
    for (const int i : order) h = tanh(layers[i](h));
    return h;
  }
  void learn(const Tensor& loss) {
    loss.backward();
    optim::SGD(parameters(), {.lr = 0.5}).step();
    zero_grad();
  }
  void learn(const Order& order) { learn(square(run(order, x)).mean()); }

  nn::Sequential& layers = add_module("layers", nn::Sequential());
  Tensor x;
};

/// Checks that `program` gives the same bits with and without overlap, and one rank's weights.
void check_overlap_changes_nothing(const std::function<void(FourLayers&)>& program) {
  on_ranks(3, [&](dist::ProcessGroup& world) {
    const auto weights = [&](std::optional<bool> overlap) {
      FourLayers net(world, overlap);
      for (int step = 0; step < 2; ++step) net.learn(Order{0, 1, 2, 3});
      program(net);
      net.learn(Order{0, 1, 2, 3});
      return dist::gather_state_dict(net.state_dict());
    };
    const StateDict overlapped = weights(true);
    CHECK(gap(overlapped, weights(false)) == 0);
    CHECK(gap(overlapped, weights(std::nullopt)) < 1e-12);
  });
}

struct Interruption {};

/// Returns how many all-gathers this rank runs in `work`.
std::int64_t gathers_in(const dist::ProcessGroup& world, const std::function<void()>& work) {
  const dist::Profiler profiler(world);
  work();
  world.barrier();
  return std::ranges::count_if(profiler.collect(), [&](const dist::TraceSpan& span) {
    return span.name == "all_gather" && span.rank == world.rank() && !span.on_gpu;
  });
}

}  // namespace

TEST_CASE("overlap: sharded layers may be reordered, skipped and repeated") {
  check_overlap_changes_nothing([](FourLayers& net) {
    for (const Order& order : {Order{0, 1}, {3, 2, 1, 0}, {0, 2}, {1, 1, 0, 1, 2, 1}, {2}}) {
      for (int step = 0; step < 3; ++step) net.learn(order);
    }
  });
}

TEST_CASE("overlap: sharded layers may be recomputed, penalised and run backward twice") {
  check_overlap_changes_nothing([](FourLayers& net) {
    for (int step = 0; step < 3; ++step) {
      const auto middle = [&](const Tensor& h) { return net.run({1, 2}, h); };
      Tensor loss = square(net.run({3, 0}, recompute(middle, net.run({0}, net.x)))).mean();
      for (const Tensor& p : net.parameters()) loss = loss + 0.01 * square(dist::unshard(p)).sum();
      loss.backward({}, {.retain_graph = true});
      net.learn(loss);
    }
  });
}

TEST_CASE("overlap: a step may throw in forward or in backward, and the next one is right") {
  check_overlap_changes_nothing([](FourLayers& net) {
    const Tensor middle = net.run({0, 1}, net.x);
    CHECK_ERROR(net.run({2}, middle.slice(1, 0, 2)), "the input has shape");
    for (int step = 0; step < 3; ++step) net.learn(Order{0, 1, 2, 3});

    const Tensor hooked = net.run({0, 1}, net.x);
    hooked.register_hook([](const Tensor&) { throw Interruption(); });
    CHECK_THROWS_AS(net.run({2, 3}, hooked).sum().backward(), Interruption);
    net.zero_grad();
  });
}

TEST_CASE("overlap: a weight that changes after it was prefetched is gathered again") {
  check_overlap_changes_nothing([](FourLayers& net) {
    const Tensor middle = net.run({0, 1}, net.x);
    // Only the rank with the weight's first element writes, so only it knows of the change.
    const Tensor weight = net.layers[2].parameters()[0].detach();
    if (weight.numel() == 25 || weight.numel() == 9) weight.view({-1})[0].fill_(3);
    net.learn(square(net.run({2, 3}, middle)).mean());
  });
}

TEST_CASE("overlap: ranks that have disagreed on the next layer can go on together") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    FourLayers net(world, true);
    std::optional<NoGradGuard> no_grad(std::in_place);
    const Tensor expected = net.run({0, 1, 2, 3}, net.x);
    CHECK_ERROR(net.run({0, 1 + world.rank()}, net.x), "the ranks disagree");
    CHECK(gap(net.run({0, 1, 2, 3}, net.x), expected) == 0);
    // The ranks now learn different orders, since only one records its ops.
    if (world.rank() == 0) no_grad.reset();
    for (int pass = 0; pass < 2; ++pass) CHECK(gap(net.run({0, 1, 2, 3}, net.x), expected) == 0);
  });
}

TEST_CASE("overlap: a steady order wastes no gather, and a changing one soon stops guessing") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    FourLayers net(world, true);
    // Forward gathers 8 tensors. Backward gathers the weights of all layers but the first.
    for (int step = 0; step < 3; ++step)
      CHECK(gathers_in(world, [&] { net.learn(Order{0, 1, 2, 3}); }) == 11);
    CHECK(gathers_in(world, [&] { net.learn(Order{0, 2}); }) > 5);
    net.learn(Order{0, 3});
    for (const int second : {2, 3, 2})
      CHECK(gathers_in(world, [&] { net.learn(Order{0, second}); }) <= 5);
  });
}

TEST_CASE("overlap: a sharded step is captured, and gives the bits of a plain one") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    for (const std::optional<bool> overlap : {std::optional<bool>(), {true}, {false}}) {
      const auto train = [&](bool enabled) {
        FourLayers net(world, overlap);
        dist::DistributedDataParallel model(net, world, {.sharded = true});
        dist::ShardedOptimizer<optim::AdamW> optimizer(net.parameters(), {.lr = 0.1});
        dist::StepGraph step(world,
                             [&](const Tensor& x) {
                               optimizer.zero_grad();
                               Tensor loss = square(net.run({0, 1, 2}, x)).mean();
                               model.backward(loss, x.size(0));
                               optim::clip_grad_norm_(net.parameters(), 0.1);
                               optimizer.step();
                               return loss;
                             },
                             {enabled});
        std::vector<Tensor> results;
        for (int call = 0; call < 8; ++call) {
          results.push_back(step(net.x * (call + world.rank())));
          const NoGradGuard no_grad;
          results.push_back(net.run({3, 0}, net.x).sum());
        }
        if (enabled && !device().is_cpu()) {
          INFO(step.obstacle());
          CHECK(step.replays() == 5);
        }
        StateDict all = dist::gather_state_dict(net.state_dict());
        all.insert("results", stack(results));
        return all;
      };
      CHECK(gap(train(true), train(false)) == 0);
    }
  });
}

TEST_CASE("overlap: a pipeline gives the same bits with and without it") {
  on_ranks(3, [](dist::ProcessGroup& world) {
    const dist::DeviceMesh mesh(world, {.pipeline = 3});
    const auto loss = [](const Tensor& z, const Tensor& y) { return mse_loss(z, y); };
    const auto train = [&](bool overlap, bool agrees = true) {
      manual_seed(2);
      dist::Pipeline net(nn::Sequential{nn::Linear(3, 4), nn::Dropout(0.3), nn::Linear(4, 5),
                                        nn::Dropout(0.3), nn::Linear(5, 3)},
                         mesh);
      net.to(world.device());
      dist::DistributedDataParallel model(net, mesh.data());
      const Tensor x = here(randn({11, 3}));
      if (!agrees) overlap = world.rank() == 0;
      for (const int parts : {1, 3, 8, 13}) {
        net.zero_grad();
        net.forward_backward(model, x, x, loss, {.micro_batches = parts, .overlap = overlap});
        optim::SGD(net.parameters(), {.lr = 0.1}).step();
      }
      return dist::gather_state_dict(net.state_dict());
    };
    CHECK(gap(train(true), train(false)) == 0);
    CHECK_ERROR(train(true, false), "no overlap");
  });
}
