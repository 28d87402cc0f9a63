// Attention and recompute under each kind of parallelism.

#include "support/subprocess.hpp"
#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

/// Self-attention and batch norm on [rows, 3, 4]. It runs twice, so its weights are shared.
struct TwiceAttending : nn::Layer {
  explicit TwiceAttending(bool recomputes) : recomputes(recomputes) {}

  Tensor forward(const Tensor& input) override {
    const auto once = [this](const Tensor& x) {
      const Tensor by_length = x.transpose(0, 1);
      const Tensor attended = attention(by_length, by_length, by_length, {.is_causal = true});
      const Tensor h = (x + attended.transpose(0, 1)).flatten(1);
      return ((normalizes ? norm(h) : h * norm.weight + norm.bias) + here(randn(h.shape())))
          .view(x.shape());
    };
    return recomputes ? recompute(once, recompute(once, input)) : once(once(input));
  }

  bool recomputes;
  bool normalizes = false;
  nn::MultiheadAttention& attention =
      add_module("attention", nn::MultiheadAttention(4, 2, {.dropout = 0.3}));
  nn::BatchNorm1d& norm = add_module("norm", nn::BatchNorm1d(12));
};

enum class Sharding : std::uint8_t { None, AroundRecompute, InsideRecompute };

struct AttentionPlan {
  bool recomputes = false;
  bool normalizes = false;
  int micro_batches = 1;
  Sharding sharding = Sharding::None;
};

/// Returns the state after a step on a batch of 5 rows, and another on 2 rows that rank 0 has.
StateDict train_attention(const dist::ProcessGroup& world, const AttentionPlan& plan) {
  manual_seed(0);
  const bool is_outermost = plan.sharding == Sharding::InsideRecompute;
  TwiceAttending layer(plan.recomputes && !is_outermost);
  layer.normalizes = plan.normalizes;
  layer.to(DType::Float64);
  layer.to(device());
  nn::Sequential net;
  if (plan.sharding == Sharding::None) {
    net.append(std::move(layer));
  } else {
    net.append(dist::FullySharded(std::move(layer), world));
  }
  dist::DistributedDataParallel model(
      net, world, {.bucket_cap_mb = 0, .sharded = plan.sharding != Sharding::None});
  optim::SGD optimizer(net.parameters(), {.lr = 0.1});
  int ready = 0;
  net.parameters()[0].register_post_accumulate_grad_hook([&](const Tensor&) { ++ready; });
  const Tensor all = here(randn({5, 3, 4}, {.dtype = DType::Float64}));
  for (const std::int64_t rows : {5, 2}) {
    const data::BatchScope batch(
        rows, world.size(), world.rank(),
        rows == 5 ? data::BatchScopeOptions{.interleaved = true}
                  : data::BatchScopeOptions{.start = 2 * world.rank(), .end = 2});
    const Tensor x = batch.of(all.slice(0, 0, rows));
    optimizer.zero_grad();
    for (int i = 0; i < plan.micro_batches; ++i) {
      const data::MicroBatch part(x.size(0), i, plan.micro_batches);
      const auto guard = model.no_sync(!part.is_last());
      const Tensor y = is_outermost ? recompute([&](const Tensor& h) { return net(h); }, part.of(x))
                                    : model(part.of(x));
      model.backward(y.sin().mean(), part.rows());
    }
    optimizer.step();
  }
  if (world.size() == 1 && plan.micro_batches == 1) CHECK(ready == 2);
  return dist::gather_state_dict(net.state_dict());
}

/// Checks that two ranks give what one rank gives without `recompute`.
void check_attention_plan(const AttentionPlan& plan) {
  on_ranks(2, [&](dist::ProcessGroup& world) {
    const StateDict expected =
        train_attention(world.split(world.rank()), {.normalizes = plan.normalizes});
    const StateDict found = train_attention(world, plan);
    // Alone, the other rank draws other masks than a job of one rank does.
    if (world.rank() == 0) CHECK(gap(found, expected) <= 1e-12);
  });
}

}  // namespace

TEST_CASE("attention's dropout does not depend on ranks or micro-batches") {
  check_attention_plan({.micro_batches = 2});
}

TEST_CASE("dropout follows the samples when they are not the first dimension") {
  const auto dropped = [](const dist::ProcessGroup& world) {
    manual_seed(0);
    nn::MultiheadAttention attention(4, 2);
    nn::RMSNorm norm({4});
    nn::LayerNorm other_norm({4});
    for (nn::Module* layer : std::array<nn::Module*, 3>{&attention, &norm, &other_norm})
      layer->to(device());
    // Each of two ranks gets as many rows as the length, so no shape says where the samples are.
    const Tensor all = here(randn({6, 3, 4}));
    const data::BatchScope batch(6, world.size(), world.rank());
    const Tensor x = batch.of(all).transpose(0, 1);
    const Tensor h = other_norm(x + dropout(attention(norm(x)), 0.5));
    const Tensor last = dropout(h.permute({0, 2, 1}), 0.5);
    CHECK(last.is_contiguous());
    return world.all_gather(dropout(last.permute({2, 0, 1}), 0.5).detach());
  };
  on_ranks(2, [&](dist::ProcessGroup& world) {
    const Tensor expected = dropped(world.split(world.rank()));
    const Tensor found = dropped(world);
    if (world.rank() == 0) CHECK(gap(found, expected) <= 1e-5);
  });
}

TEST_CASE("recompute gives one rank's result under DDP, accumulation and full sharding") {
  check_attention_plan({.recomputes = true, .micro_batches = 2});
  check_attention_plan({.recomputes = true, .normalizes = true});
  check_attention_plan({.recomputes = true, .sharding = Sharding::AroundRecompute});
  check_attention_plan({.recomputes = true, .sharding = Sharding::InsideRecompute});
}

TEST_CASE("attention on split heads gives one rank's result, and a split head is an error") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    const dist::DeviceMesh mesh(world, {.tensor = 2});
    const auto outcome = [&](std::int64_t heads, bool is_split) {
      manual_seed(0);
      const nn::LinearOptions options{.device = device(), .dtype = DType::Float64};
      nn::Linear in(2, 2 * heads, options);
      nn::Linear out(2 * heads, 2, options);
      dist::ColumnParallelLinear split_in(in, mesh);
      dist::RowParallelLinear split_out(out, mesh);
      const Tensor x = variable(values(randn({2, 3, 2})), {2, 3, 2});
      const auto attend = [](const Tensor& features) {
        const Tensor h = features.view({2, 3, -1, 2}).transpose(1, 2);
        const Tensor attended = scaled_dot_product_attention(h, h, h, {.dropout_p = 0.4});
        return dropout(attended.transpose(1, 2).flatten(2), 0.2);
      };
      const Tensor y = is_split ? split_out(recompute(attend, split_in(x))) : out(attend(in(x)));
      y.square().sum().backward();
      if (const Tensor h = split_in(x); is_split)
        CHECK_ERROR(scaled_dot_product_attention(h, h, h), "give each rank whole heads");
      return stack({y, x.grad()});
    };
    for (const std::int64_t heads : {2, 4})
      CHECK(gap(outcome(heads, true), outcome(heads, false)) <= 1e-13);
  });
}

TEST_CASE("each rank's heads of a fused layer get their own dropout masks") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    const dist::DeviceMesh mesh(world, {.tensor = 2});
    for (const std::int64_t heads : {1, 2}) {  // Of each rank.
      manual_seed(0);
      const nn::LinearOptions options{.device = device(), .dtype = DType::Float64};
      nn::Linear in(2, 12 * heads, options);
      nn::Linear out(4 * heads, 2, options);
      dist::ColumnParallelLinear split_in(in, mesh);
      dist::RowParallelLinear split_out(out, mesh);
      const Tensor x = here(randn({2, 3, 2}, {.dtype = DType::Float64}));
      const auto attend = [](const auto& part) {
        manual_seed(1);
        const Tensor by_hand = matmul(dropout(matmul(part(0), part(1).transpose(2, 3))), part(2));
        const Tensor fused =
            scaled_dot_product_attention(part(0), part(1), part(2), {.dropout_p = 0.4});
        return (by_hand + fused).transpose(1, 2).flatten(2);
      };
      // The whole layer holds the queries, keys and values of rank 0, and then those of rank 1.
      const Tensor whole = in(x).view({2, 3, 2, 3, heads, 2});
      const Tensor expected =
          out(attend([&](int i) { return whole.select(3, i).flatten(2, 3).transpose(1, 2); }));
      const Tensor own = split_in(x);
      const Tensor viewed = own.view({2, 3, 3, heads, 2});
      const auto check = [&](const auto& part) {
        CHECK(gap(split_out(attend(part)), expected) <= 1e-13);
      };
      check([&](int i) { return viewed.select(2, i).transpose(1, 2); });
      check([&](int i) { return viewed.permute({2, 0, 3, 1, 4})[i]; });
      check([&](int i) { return own.chunk(3, 2)[i].view({2, 3, heads, 2}).transpose(1, 2); });

      // A sum over the ranks makes a part whole, and then they all need the same mask.
      const Tensor sum = own.detach().chunk(3, 2)[0].clone();
      mesh.tensor().all_reduce(sum);
      const Tensor both = mesh.tensor().all_gather(dropout(sum)).view({2, -1});
      CHECK(gap(both[0], both[1]) == 0);
    }
  });
}

TEST_CASE("recompute inside the stages of a pipeline changes no gradient") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    const dist::DeviceMesh mesh(world, {.pipeline = 2});
    const auto gradients = [&](bool recomputes) {
      manual_seed(0);
      dist::Pipeline net(mesh);
      for (const int stage : {0, 1}) net.append(TwiceAttending(recomputes), stage);
      net.to(device());
      dist::DistributedDataParallel model(net, mesh.data());
      const auto loss = [](const Tensor& z, const Tensor& y) { return mse_loss(z, y); };
      const Tensor all = here(randn({3, 3, 4}));
      for (int step = 0; step < 2; ++step) {
        const data::BatchScope batch(3, 1, 0);
        net.forward_backward(model, batch.of(all), batch.of(all), loss, {.micro_batches = 3});
      }
      std::vector<Tensor> own{here(rand({2}))};
      for (const Tensor& parameter : net.parameters()) {
        if (parameter.numel() > 0) own.push_back(parameter.grad().flatten());
      }
      return cat(own);
    };
    const Tensor expected = gradients(false);
    CHECK(gap(gradients(true), expected) == 0);
  });
}

TEST_CASE("a replayed graph draws new attention masks, also when it recomputes them") {
  on_ranks(1, [](dist::ProcessGroup& world) {
    const auto gradients = [&](bool enabled) {
      manual_seed(0);
      const Tensor w = here(randn({2, 3, 2})).requires_grad_();
      const auto attend = [w](const Tensor& x) {
        return scaled_dot_product_attention(x, w, w, {.dropout_p = 0.5});
      };
      dist::StepGraph step(world,
                           [&](const Tensor& x) {
                             w.set_grad({});
                             (enabled ? recompute(attend, x) : attend(x)).sin().sum().backward();
                             return w.grad().clone();
                           },
                           {enabled});
      const Tensor x = here(randn({2, 3, 2}));
      std::vector<Tensor> all(6);
      for (Tensor& gradient : all) gradient = step(x);
      if (enabled && !device().is_cpu()) CHECK(step.replays() >= 2);
      return stack(all);
    };
    const Tensor replayed = gradients(true);
    CHECK(gap(replayed, gradients(false)) == 0);
    CHECK(gap(replayed[4], replayed[5]) > 0);
  });
}
