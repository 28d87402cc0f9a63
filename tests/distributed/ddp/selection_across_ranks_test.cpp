// Masks, class losses and sampling give the one-rank result, however the batch is shared.

#include <cmath>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

/// A loss of the scores, [rows, 3], and the labels, [rows].
using ScoresLoss = Tensor (*)(const Tensor& z, const Tensor& y);

Tensor three_weights() { return here(tensor(Numbers{1, 3, 0.5})); }

/// Checks plain, counted and accumulated backward against the whole batch, on even, uneven and
/// empty shares.
void check_loss_on_ranks(const std::vector<ScoresLoss>& losses, bool has_scope = true) {
  for (const int ranks : {2, 3, 5}) {
    on_ranks(ranks, [&](dist::ProcessGroup& world) {
      manual_seed(1);
      const Tensor all_x = here(randn({4, 2}, {.dtype = DType::Float64}));
      const Tensor all_y = here(tensor({1, 0, 2, 0}));
      nn::Linear net(2, 3, {.device = device(), .dtype = DType::Float64});
      std::vector<Tensor> expected;
      for (const ScoresLoss loss : losses) {
        const Tensor weight = net.weight.detach().requires_grad_();
        loss(linear(all_x, weight, net.bias.detach()), all_y).backward();
        expected.push_back(weight.grad());
      }
      dist::DistributedDataParallel model(net, world);
      std::optional<data::BatchScope> scope;
      if (has_scope) scope.emplace(4, ranks, world.rank());
      const auto own = [&](const Tensor& all) {
        return scope ? scope->of(all) : all.slice(0, world.rank(), 4, ranks);
      };
      const Tensor x = own(all_x);
      const Tensor y = own(all_y);
      for (std::size_t i = 0; i < losses.size(); ++i) {
        for (int form = has_scope ? 0 : 1; form < 3; ++form) {
          net.zero_grad();
          if (form == 0) losses[i](model(x), y).backward();
          if (form == 1) model.backward(losses[i](model(x), y), x.size(0));
          for (int k = 0; form == 2 && k < 2; ++k) {
            const data::MicroBatch part(x.size(0), k, 2);
            const auto guard = model.no_sync(!part.is_last());
            model.backward(losses[i](model(part.of(x)), part.of(y)), part.rows());
          }
          INFO("loss ", i, " on ", ranks, " ranks, form ", form);
          CHECK(gap(net.weight.grad(), expected[i]) < 1e-12);
        }
      }
    });
  }
}

/// A random function of the features, [rows, 4], and of a mask that keeps some of the rows.
using MaskedProgram = std::function<Tensor(const Tensor& z, const Tensor& mask)>;

/// Trains on 12 rows for one step, and returns the gradient of the sum of the program's squares.
/// The mask keeps 3 rows of the first half, and 4 of the second.
Tensor masked_gradient(const MaskedProgram& program, const dist::ProcessGroup& world, int parts) {
  manual_seed(3);
  nn::Linear net(2, 4, {.device = device()});
  const Tensor all = here(randn({12, 2}));
  const Tensor kept = here(tensor({1, 0, 1, 0, 1, 0, 1, 1, 0, 1, 0, 1})) > 0;
  dist::DistributedDataParallel model(net, world);
  const data::BatchScope scope(12, world.size(), world.rank());
  for (int i = 0; i < parts; ++i) {
    const data::MicroBatch part(scope.rows(), i, parts);
    const auto guard = model.no_sync(!part.is_last());
    const Tensor result = program(model(part.of(scope.of(all))), part.of(scope.of(kept)));
    model.backward(result.square().sum(), part.rows());
  }
  return net.weight.grad().clone();
}

/// Checks that each program runs on one rank, and fails in its first step if the batch is divided.
void check_refused(const std::vector<MaskedProgram>& programs, const char* words) {
  on_ranks(2, [&](dist::ProcessGroup& world) {
    const dist::ProcessGroup alone = world.split(world.rank());
    for (std::size_t i = 0; i < programs.size(); ++i) {
      INFO("program ", i);
      CHECK_NOTHROW(masked_gradient(programs[i], alone, 1));
      CHECK_ERROR(masked_gradient(programs[i], world, 1), words);
      CHECK_ERROR(masked_gradient(programs[i], alone, 2), words);
    }
  });
}

Tensor normal(const Shape& shape) { return here(randn(shape)); }
Tensor uniform(const Shape& shape) { return here(rand(shape)); }
Tensor backwards(std::int64_t count) { return here(count - 1 - arange(count)); }

/// Puts `x[mask]` back into the mask's places, by an index that is built on the host.
Tensor scattered(const Tensor& chosen, const Tensor& mask) {
  std::vector<std::int64_t> places;
  std::int64_t next = 0;
  for (const std::uint8_t flag : mask.to_vector<std::uint8_t>())
    places.push_back(flag != 0 ? ++next : 0);
  Shape one_row = chosen.shape();
  one_row[0] = 1;
  return cat({here(zeros(one_row)), chosen}).index_select(0, here(tensor(places)));
}

}  // namespace

TEST_CASE("a mean over masked rows gives the one-rank gradient, though some ranks choose none") {
  using Z = const Tensor&;
  const std::vector<ScoresLoss> losses{
      [](Z z, Z y) { return z[y > 0].square().mean(); },
      [](Z z, Z y) { return 2 * z[y < 2].sum(1).tanh().mean(); },
      [](Z z, Z /*y*/) { return z[z > 0].mean(); },
      [](Z z, Z y) { return mse_loss(z[y > 0], z.detach()[y > 0] * 3); },
      [](Z z, Z y) { return cross_entropy(z[y > 0], y[y > 0]); },
      [](Z z, Z y) { return cross_entropy(z[y < 2], y[y < 2], {.ignore_index = std::nullopt}); }};
  check_loss_on_ranks(losses);
  check_loss_on_ranks(losses, /*has_scope=*/false);
}

TEST_CASE("a masked sum over a plain number gives the one-rank gradient") {
  using Z = const Tensor&;
  check_loss_on_ranks({[](Z z, Z y) { return z[y > 0].square().sum() / z[y > 0].numel(); },
                       [](Z z, Z y) { return 2 * z[y < 2].square().sum() / z[y < 2].size(0); },
                       [](Z z, Z /*y*/) { return z[z > 0].sum() / (z > 0).sum().item(); },
                       [](Z z, Z y) { return z[y < 2].square().sum() * (1.0 / z[y < 2].numel()); },
                       [](Z z, Z y) { return z[y > 0].square().sum() / z.size(0); },
                       [](Z z, Z y) { return z[y > 1].square().sum() / z.size(0) / 1; },
                       [](Z z, Z y) {
                         const Tensor total =
                             cross_entropy(z[y < 2], y[y < 2], {.reduction = Reduction::Sum});
                         return total / y[y < 2].numel();
                       }});
  check_loss_on_ranks({[](Z z, Z y) { return z[y > 0].square().sum() / z[y > 0].numel(); }},
                      /*has_scope=*/false);
}

TEST_CASE("a part in which a mask has chosen nothing has no weight, though it divides by 1") {
  for (const auto& split : {std::pair{1, 1}, {2, 1}, {1, 2}}) {
    const int ranks = split.first, parts = split.second;
    on_ranks(ranks, [&](dist::ProcessGroup& world) {
      nn::Linear net(here(ones({1, 1})));
      dist::DistributedDataParallel model(net, world);
      const data::BatchScope scope(4, ranks, world.rank());
      const Tensor x = scope.of(here(tensor({1.0F, 2.0F, 3.0F, 10.0F}, {4, 1})));
      for (int i = 0; i < parts; ++i) {
        const data::MicroBatch part(x.size(0), i, parts);
        const auto guard = model.no_sync(!part.is_last());
        const Tensor chosen = model(part.of(x))[part.of(x) > 2];
        model.backward(chosen.sum() / std::max<std::int64_t>(chosen.numel(), 1), part.rows());
      }
      CHECK(net.weight.grad().item() == 6.5);
    });
  }
}

TEST_CASE("nll_loss and soft targets give the one-rank gradient") {
  using Z = const Tensor&;
  check_loss_on_ranks(
      {[](Z z, Z y) { return nll_loss(z.log_softmax(1), y, {.ignore_index = std::nullopt}); },
       [](Z z, Z y) { return nll_loss(z.log_softmax(1), y, {three_weights(), 0}); },
       [](Z z, Z y) { return nll_loss(z.log_softmax(1), y, {.reduction = Reduction::Sum}); },
       [](Z z, Z /*y*/) { return cross_entropy(z, (-z).detach().softmax(1), {three_weights()}); },
       [](Z z, Z /*y*/) {
         return cross_entropy(z, (-z).detach().softmax(1), {.reduction = Reduction::Sum});
       },
       [](Z z, Z /*y*/) {
         return (z.topk(2).values.cumsum(1) * z.sort().values.slice(1, 1)).mean();
       }});
}

TEST_CASE("a masked term keeps its own divisor beside another, and a function of it is refused") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    nn::Linear net(here(ones({1, 1}, {.dtype = DType::Float64})));
    dist::DistributedDataParallel model(net, world);
    const data::BatchScope scope(4, 2, world.rank());
    const Tensor x = scope.of(here(tensor(Numbers{1, 2, 3, 10}).view({4, 1})));
    for (const double least : {1, 5, 20}) {
      net.zero_grad();
      model.backward(model(x).mean() + model(x)[x > least].mean(), 2);
      CHECK(gap(net.weight.grad(), {least == 1 ? 9.0 : least == 5 ? 14.0 : 4.0}) < 1e-12);
    }
    CHECK_ERROR(model(x).topk(1, 0), "[topk] dimension 0 holds only this rank's rows");
    CHECK(model(x).detach().topk(1, 0).values.numel() == 1);
    CHECK_ERROR(model.backward(model(x)[x > 0].mean().sqrt(), 2), "the loss applies sqrt");
  });
}

TEST_CASE("each sample of a batch gets the draws of multinomial that it gets on one rank") {
  const auto draw = [](const Tensor& weights) {
    const Tensor each = here(ones({7})).multinomial(weights.size(0), true).unsqueeze(1);
    return cat({weights.multinomial(2), weights.multinomial(3, true), each}, 1);
  };
  for (const int ranks : {2, 3, 5}) {
    on_ranks(ranks, [&](dist::ProcessGroup& world) {
      manual_seed(6);
      nn::Linear net(1, 1, {.device = device()});
      const Tensor weights = here(rand({4, 6}));
      const Tensor start = get_rng_state();
      const Tensor expected = draw(weights);
      const Tensor next = rand({9});
      set_rng_state(start);
      const dist::DistributedDataParallel model(net, world);
      const data::BatchScope scope(4, ranks, world.rank());
      CHECK(gap(draw(scope.of(weights)), scope.of(expected), {.empty = true}) == 0);
      CHECK(gap(rand({9}), next) == 0);
    });
  }
}

TEST_CASE("multinomial on the flattened tokens of a batch draws what it draws on one rank") {
  const auto draw = [](const Tensor& weights) {
    const Tensor tokens = weights.flatten(0, 1);
    return cat({tokens.multinomial(1), tokens.multinomial(3, true)}, 1)
        .view({weights.size(0), 4, 4});
  };
  on_ranks(2, [&](dist::ProcessGroup& world) {
    manual_seed(6);
    nn::Linear net(1, 1, {.device = device()});
    const Tensor weights = here(rand({5, 4, 6}));
    const Tensor start = get_rng_state();
    const Tensor expected = draw(weights);
    const Tensor next = rand({9});
    set_rng_state(start);
    const dist::DistributedDataParallel model(net, world);
    const data::BatchScope scope(5, 2, world.rank());
    for (int i = 0; i < 3; ++i) {  // The last micro-batch of rank 1 is empty.
      const data::MicroBatch part(scope.rows(), i, 3);
      const Tensor drawn = draw(part.of(scope.of(weights)));
      CHECK(gap(drawn, part.of(scope.of(expected)), {.empty = true}) == 0);
    }
    CHECK(gap(rand({9}), next) == 0);
    set_rng_state(start);
    CHECK(gap(draw(scope.of(weights)), scope.of(expected)) == 0);
  });
}

TEST_CASE("dropout on rows that a mask chose from a part of a batch is refused") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    manual_seed(0);
    nn::Linear net(3, 3, {.device = device()});
    const Tensor all = here(arange(24).to(DType::Float32).view({8, 3}));
    const Tensor kept = here(tensor({true, false, true}));
    const auto chosen = [](const Tensor& x) { return x[x.select(1, 0) > 5].tanh(); };
    {
      const data::BatchScope whole(8, 1, 0);
      CHECK(dropout(chosen(whole.of(all))).size(0) == 6);
      const data::MicroBatch part(8, 0, 2);
      CHECK_ERROR(dropout(chosen(part.of(whole.of(all)))), "apply dropout before the mask");
    }
    const dist::DistributedDataParallel model(net, world);
    const data::BatchScope scope(8, 2, world.rank(), {.interleaved = true});
    const Tensor x = scope.of(all);
    CHECK_ERROR(dropout(chosen(x)), "[dropout] x[mask] has chosen the input's rows");
    const Tensor q = chosen(x).unsqueeze(1);
    CHECK_ERROR(scaled_dot_product_attention(q, q, q, {.dropout_p = 0.1}), "x[mask] has chosen");

    // None of these depends on what the other rank has chosen.
    CHECK(dropout(chosen(x), 0.5, false).size(0) == 3);
    CHECK(chosen(dropout(x, 1e-9)).size(0) == 3);
    CHECK(dropout(linear(x, net.weight[kept])).size(0) == 4);
    CHECK(dropout(net.weight[here(ones({3})) > 0]).size(0) == 3);
    CHECK(dropout(x[x == x.select(1, 1).unsqueeze(1)]).size(0) == 4);
    CHECK(dropout(x[x >= 0]).size(0) == 12);
    const NoGradGuard evaluation;
    CHECK(dropout(chosen(x)).size(0) == 3);
  });
}

TEST_CASE("noise for rows that a mask chose is refused, but not a draw of that size by chance") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    manual_seed(0);
    nn::Linear net(1, 1, {.device = device()});
    const dist::DistributedDataParallel model(net, world);
    const auto steps = [&](const auto& noise) {
      for (const int count : {2, 2, 3, 1}) {
        const data::BatchScope scope(8, 2, world.rank(), {.interleaved = true});
        const Tensor x = scope.of(here(arange(8)));
        const Tensor mask = x < 2 * count;
        noise(x[mask], mask);
      }
    };
    using In = const Tensor&;
    CHECK_ERROR(steps([](In rows, In) { randn(rows.shape()); }), "as in randn(x.shape())[mask]");
    CHECK_NOTHROW(steps([](In, In mask) { here(randn(mask.shape()))[mask]; }));
    CHECK_NOTHROW(steps([](In rows, In) { randn(rows.shape(), {.per_sample = false}); }));
    CHECK_NOTHROW(steps([](In, In) { cat({rand({1}), rand({2}), rand({3})}); }));
  });
}

TEST_CASE("noise that meets the rows that a mask chose is refused in the first step") {
  using In = const Tensor&;
  check_refused(
      {[](In z, In m) { return z[m] + normal(z[m].shape()); },
       [](In z, In m) { return z[m] + 0.1 * normal({z[m].size(0), 4}).tanh(); },
       [](In z, In m) { return z[m] * (uniform({z[m].size(0), 1}) > 0.5); },
       [](In z, In m) { return z[m].masked_fill(uniform(z[m].shape()) < 0.5, 0); },
       [](In z, In m) { return z[m].flatten() * here(randint(0, 9, {z[m].numel()})); },
       [](In z, In m) { return z[m].transpose(0, 1) + normal({4, z[m].size(0)}); },
       [](In z, In m) { return cat({z[m], normal({z[m].size(0), 2})}, 1); },
       [](In z, In m) { return z[m] + linear(normal({z[m].size(0), 2}), here(ones({4, 2}))); },
       [](In z, In m) { return z[m][uniform({z[m].size(0)}) < 0.5]; },
       [](In z, In m) { return z[m].gather(1, here(randint(0, 4, {z[m].size(0), 1}))); },
       [](In z, In m) { return z[m].unsqueeze(1).matmul(normal({z[m].size(0), 4, 2})); },
       [](In z, In m) { return cross_entropy(z[m], here(randint(0, 4, {z[m].size(0)}))); },
       [](In z, In m) { return z[m].clone() += normal(z[m].shape()); },
       [](In z, In m) { return z[m].gather(1, z[m].detach().softmax(1).multinomial(1)); },
       [](In z, In m) {
         const Tensor noise = zeros_like(z[m]);
         nn::init::normal_(noise);
         return z[m] + noise;
       }},
      "as in randn(x.shape())[mask]");
}

TEST_CASE("dropout is refused wherever the rows that a mask chose have gone") {
  using In = const Tensor&;
  check_refused(
      {[](In z, In m) { return dropout(z[m].reshape({-1, 2})); },
       [](In z, In m) { return dropout(z[m].flatten().tanh()); },
       [](In z, In m) { return dropout(z[m].unsqueeze(0)); },
       [](In z, In m) { return dropout(z[m].view({1, -1, 4}).permute({2, 0, 1})); },
       [](In z, In m) { return dropout(z[m].expand({2, -1, 4}).sum(0)); },
       [](In z, In m) { return dropout(cat({z[m], z[m]})); },
       [](In z, In m) { return dropout(z[m].index_select(0, backwards(z[m].size(0)))); },
       [](In z, In m) { return dropout(z[m].index_select(0, backwards(z[m].size(0) - 1))); },
       [](In z, In m) { return dropout(z[m].gather(0, backwards(z[m].size(0)).unsqueeze(1))); },
       [](In z, In m) { return dropout(embedding(backwards(z[m].size(0)), z[m])); },
       [](In z, In m) {
         const Tensor scores = z.slice(0, 0, z[m].size(0));
         return dropout(cross_entropy(scores, z[m].argmax(1), {.reduction = Reduction::None}));
       },
       [](In z, In m) { return dropout(stack({z[m], z[m]})); },
       [](In z, In m) { return z[m] * dropout(embedding(z[m].argmax(1), here(eye(4)))); },
       [](In z, In m) { return dropout(here(ones({5, 4})).matmul(z[m].transpose(0, 1))); },
       [](In z, In m) { return z[m] * dropout(ones_like(z[m])); }},
      "apply dropout before the mask");

  // A micro-batch's rows need no loader or scope.
  on_ranks(2, [](dist::ProcessGroup& /*world*/) {
    const data::MicroBatch part(4, 0, 2);
    const Tensor x = part.of(here(tensor({1.0F, 2.0F, 3.0F, 4.0F}))).tanh();
    CHECK_ERROR(dropout(x[x > 0.9]), "apply dropout before the mask");
  });
}

TEST_CASE("dropout and noise beside a mask give the one-rank gradient where they can") {
  using In = const Tensor&;
  const auto first_two = [](In z) { return z[(z * 0 + here(arange(4))) < 2]; };
  const std::vector<MaskedProgram> programs{
      [](In z, In m) { return dropout(z)[m] + normal(z.shape())[m]; },
      [](In z, In m) { return (z + normal(z.shape()))[m].flatten() * z[m].flatten(); },
      // This noise is for all rows alike, also where the mask has chosen 4 of them, or 1.
      [](In z, In m) { return z[m] + here(randn({4}, {.per_sample = false})); },
      [](In z, In m) { return z[m] * uniform({}) + uniform({1, 1}); },
      [](In z, In m) {
        const Tensor labels = here(randint(0, 4, {z.size(0)}));
        return cross_entropy(z[m], labels[m], {.reduction = Reduction::None});
      },
      // The chosen rows go back to their places in the batch.
      [](In z, In m) { return dropout(scattered(z[m].tanh(), m)) + normal(z.shape()); },
      [](In z, In) { return dropout(scattered(z[z > 0], z > 0).view(z.shape())); },
      [](In z, In m) {
        return dropout(cat({here(zeros({1, 4})), z[m].tanh()}).index_select(0, m.cumsum(0) * m));
      },
      [](In z, In m) {
        const Tensor rows = here(arange(z.size(0)));
        const Tensor places = (rows.unsqueeze(1) == rows[m]).to(z.dtype());
        return dropout(places.matmul(z[m])) + normal(z.shape());
      },
      // Every sample gives equally many entries.
      [&](In z, In) { return dropout(first_two(z)); },
      [&](In z, In) { return dropout(first_two(z).view({-1, 2})) + normal({z.size(0), 2}); }};
  for (const auto& split : {std::pair{2, 1}, {1, 2}, {3, 2}}) {
    on_ranks(split.first, [&](dist::ProcessGroup& world) {
      const dist::ProcessGroup alone = world.split(world.rank());
      for (std::size_t i = 0; i < programs.size(); ++i) {
        INFO("program ", i, " on ", split.first, " ranks, in ", split.second, " parts");
        // Every group has its own dropout masks, and those of rank 0 are the whole job's.
        const Tensor expected = masked_gradient(programs[i], alone, 1);
        world.broadcast(expected, 0);
        CHECK(gap(masked_gradient(programs[i], world, split.second), expected) < 1e-4);
      }
    });
  }
}

TEST_CASE("noise for the features is no error if a mask has chosen as many rows") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    manual_seed(0);
    nn::Linear net(1, 1, {.device = device()});
    const dist::DistributedDataParallel model(net, world);
    const data::BatchScope scope(10, 2, world.rank());
    const Tensor chosen = scope.of(here(ones({10, 3})))[here(arange(5)) < 3];
    CHECK_NOTHROW(chosen + normal({3}) + normal({1, 3}).expand({3, 3}));
    CHECK_NOTHROW(linear(chosen, normal({3, 3}), normal({3})) + chosen);
    CHECK_NOTHROW(chosen + here(randn({3, 3}, {.per_sample = false})));
  });
}

TEST_CASE("parts of one row compare how many entries the mask before a dropout has chosen") {
  // Some samples keep all their entries, and the others one.
  const MaskedProgram program = [](const Tensor& z, const Tensor& m) {
    return dropout(z[m.unsqueeze(1) | (here(arange(4)) == 0)]);
  };
  on_ranks(1, [&](dist::ProcessGroup& world) {
    CHECK_ERROR(masked_gradient(program, world, 12), "apply dropout before the mask");
  });
  on_ranks(2, [&](dist::ProcessGroup& world) {
    manual_seed(0);
    nn::Linear net(1, 4, {.device = device()});
    dist::DistributedDataParallel model(net, world);
    const data::BatchScope scope(2, 2, world.rank());
    const Tensor x = scope.of(here(tensor({0.0F, 1.0F}, {2, 1})));
    CHECK_ERROR(program(model(x), x.flatten() > 0).mean().backward(),
                "x[mask] has chosen more rows of some ranks' samples");
  });
}
