// Losses as people write them must give the one-rank gradient, however the batch is shared.

#include <cmath>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

/// One rank's view of a step on the global batch [1, 2, 3, 10], whose labels are [0, 0, 1, 1].
struct Share {
  /// A loss in which a sample x has the gradient x.
  Tensor each() const { return w * x; }
  Tensor logits() const { return stack({w * x, -w * x * x / 10}, 1); }
  std::int64_t rows() const { return x.size(0); }
  /// Returns the part of this share that `part` stands for.
  Share operator[](const data::MicroBatch& part) const {
    return {world, model, w, part.of(x), part.of(y)};
  }

  dist::ProcessGroup& world;
  dist::DistributedDataParallel<nn::Linear>& model;
  Tensor w, x, y;
};
using Loss = std::function<Tensor(const Share&)>;

Tensor doubles(const Numbers& numbers) { return here(tensor(numbers)); }

/// Runs `step` on each of `ranks` ranks, with w = 1.
void on_shares(int ranks, const std::function<void(const Share&)>& step) {
  on_ranks(ranks, [&](dist::ProcessGroup& world) {
    nn::Linear net(doubles({1}).view({1, 1}));
    dist::DistributedDataParallel model(net, world);
    const data::DataLoader loader(
        data::TensorDataset(tensor(Numbers{1, 2, 3, 10}),
                            tensor(std::vector<std::int64_t>{0, 0, 1, 1})),
        data::DistributedSampler(4, ranks, world.rank(), {.shuffle = false}),
        {.global_batch_size = 4, .device = device()});
    for (const auto& [x, y] : loader.epoch(0)) step({world, model, net.weight.view({}), x, y});
  });
}

double gradient_of(const Share& share) { return share.model.module().weight.grad().item(); }

/// Returns the whole batch, with a weight that belongs to no wrapper.
Share whole_batch(const Share& share) {
  return {share.world, share.model, variable({1}, {}), doubles({1, 2, 3, 10}),
          here(tensor(std::vector<std::int64_t>{0, 0, 1, 1}))};
}

/// Returns the gradient of `loss` on the whole batch, from autograd alone.
double gradient_alone(const Loss& loss, const Share& share) {
  const Share whole = whole_batch(share);
  loss(whole).backward();
  return whole.w.grad().item();
}

enum Form : std::uint8_t { kPlain = 1, kCounted = 2, kAccumulated = 4, kAllForms = 7 };

/// Checks each form of backward on even, uneven and empty shares. Without `given`, it expects the
/// gradient that autograd gives on the whole batch.
void check_gradient(const Loss& loss, std::optional<double> given, int forms = kAllForms) {
  for (const int ranks : {1, 2, 3, 5}) {
    on_shares(ranks, [&](const Share& share) {
      const double expected = given ? *given : gradient_alone(loss, share);
      for (const Form form : {kPlain, kCounted, kAccumulated}) {
        if ((forms & form) == 0) continue;
        share.model.module().zero_grad();
        if (form == kPlain) loss(share).backward();
        if (form == kCounted) share.model.backward(loss(share), share.rows());
        for (int i = 0; form == kAccumulated && i < 3; ++i) {
          const data::MicroBatch part(share.rows(), i, 3);
          const auto guard = share.model.no_sync(!part.is_last());
          share.model.backward(loss(share[part]), part.rows());
        }
        INFO(ranks, " ranks, form ", static_cast<int>(form));
        CHECK(std::abs(gradient_of(share) - expected) <= 1e-12);
      }
    });
  }
}

void check_like_one_rank(const Loss& loss, int forms = kAllForms) {
  check_gradient(loss, std::nullopt, forms);
}

Tensor weighted(const Share& s) {
  return cross_entropy(s.logits(), s.y, {.weight = doubles({1, 3})});
}

}  // namespace

TEST_CASE("a mean gives the one-rank gradient, also from plain backward") {
  check_gradient([](const Share& s) { return s.each().mean(); }, 4);
  check_gradient([](const Share& s) { return s.each().sum() / s.rows(); }, 4);
  check_gradient([](const Share& s) { return s.each().sum() * (1.0 / s.rows()); }, 4);
  check_gradient([](const Share& s) { return (s.each() / s.rows()).sum(); }, 4,
                 kCounted | kAccumulated);
  check_gradient([](const Share& s) { return s.each().unsqueeze(1).mean(0).sum(); }, 4);
  check_gradient([](const Share& s) { return stack({s.each().mean(), s.each().mean()}).mean(); },
                 4);
  check_gradient(
      [](const Share& s) { return s.each().mean() + 0.5 * s.w.view({1}).square().sum(); }, 5);
}

TEST_CASE("class weights and ignored targets give the one-rank gradient") {
  check_like_one_rank(weighted);
  check_like_one_rank(
      [](const Share& s) { return cross_entropy(s.logits(), where(s.x == 2, -100, s.y)); });
  check_like_one_rank(
      [](const Share& s) { return 0.25 * weighted(s) + s.w.view({1}).square().mean(); });
  check_like_one_rank([](const Share& s) {
    const Tensor mask = s.x > 1;
    return (s.each() * mask).sum() / mask.sum();
  });
}

TEST_CASE("a divisor survives a guard against 0, a stack of losses, and many penalties") {
  check_like_one_rank([](const Share& s) {
    const Tensor mask = s.x > 2;
    return (s.each() * mask).sum() / mask.sum().clamp_min(1);
  });
  check_like_one_rank([](const Share& s) { return stack({weighted(s), s.each().mean()}).mean(); },
                      kPlain | kCounted);
  check_like_one_rank(
      [](const Share& s) {
        Tensor loss = weighted(s);
        for (int i = 0; i < 70; ++i) loss = loss + s.w.view({1}).sum();
        return loss;
      },
      kCounted);
}

TEST_CASE("the weights [1, 3] of the targets [0, 0] and [1, 1] give the gradient 0.25") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    nn::Linear net(doubles({0, 0}).view({2, 1}));
    dist::DistributedDataParallel model(net, world);
    const auto gradient = [&](const Tensor& y, const CrossEntropyOptions& options, double count) {
      net.zero_grad();
      model.backward(cross_entropy(model(doubles({1, 1}).view({2, 1})), here(y), options), count);
      return values(net.weight.grad())[0];
    };
    const Tensor y = full({2}, world.rank());
    CHECK(gradient(y, {.weight = doubles({1, 3})}, 2) == doctest::Approx(0.25));
    CHECK(gradient(y, {.weight = doubles({1, 3})}, world.rank() == 0 ? 2 : 6) ==
          doctest::Approx(0.25));
    if (world.rank() == 0) y[1].fill_(-100);
    CHECK(gradient(y, {}, 2) == doctest::Approx(1.0 / 6));
  });
}

TEST_CASE("each term of a loss keeps its own divisor") {
  const Loss two_terms = [](const Share& s) {
    Tensor loss = weighted(s);
    loss += 0.1 * s.each().square().mean();
    loss /= 4;
    return loss;
  };
  check_like_one_rank(two_terms, kPlain | kCounted);
  check_like_one_rank([](const Share& s) { return exp(-s.w) * weighted(s) + s.w; }, kAccumulated);
  on_shares(2, [&](const Share& share) {
    const auto pass = [&](int i) {
      const data::MicroBatch part(2, i, 2);
      const auto guard = share.model.no_sync(i == 0);
      share.model.backward(two_terms(share[part]), 1);
    };
    pass(0);
    CHECK_ERROR(pass(1), "the terms of the loss have different divisors");
  });
}

TEST_CASE("a plain divisor that differs from the count is used, or refused in micro-batches") {
  const Loss over_number = [](const Share& s) {
    const Tensor mask = s.x > 1;
    return (s.each() * mask).sum() / mask.sum().item();
  };
  check_gradient(over_number, 5, kPlain | kCounted);
  check_gradient([](const Share& s) { return s.each().sum() / (2 * s.rows()); }, 2);
  const Loss two_terms = [](const Share& s) {
    return s.each()[s.x > 1].sum() / s.x[s.x > 1].numel() + s.each().mean();
  };
  check_gradient(two_terms, 9, kPlain | kCounted);
  on_shares(1, [&](const Share& share) {
    const auto accumulate = [&](const Loss& loss, bool counts_chosen) {
      share.model.module().zero_grad();
      for (int i = 0; i < 2; ++i) {
        const data::MicroBatch part(4, i, 2);
        const auto guard = share.model.no_sync(i == 0);
        share.model.backward(loss(share[part]), counts_chosen ? i + 1 : 2);
      }
      return gradient_of(share);
    };
    CHECK(accumulate(over_number, true) == doctest::Approx(5));
    CHECK_ERROR(accumulate(over_number, false), "give the divisor as the count");
    CHECK_ERROR(accumulate(two_terms, false), "the terms of the loss have different divisors");
  });
}

TEST_CASE("a constant divisor does not take the place of the count that a mean has hidden") {
  using S = const Share&;
  const int counted = kCounted | kAccumulated;
  check_gradient([](S s) { return (s.each() / s.rows()).sum() / 8; }, 0.5, counted);
  check_gradient([](S s) { return s.each().sum() * (1.0 / s.rows()) / 8; }, 0.5, counted);
  check_gradient([](S s) { return (s.each()[s.x > 1] / s.rows()).sum() / 5; }, 0.75, counted);
  check_gradient([](S s) { return (s.each()[s.x > 1] / s.rows()).sum() * 2; }, 7.5, counted);
  check_gradient([](S s) { return s.each()[s.x > 1].sum() * (1.0 / s.rows()) / 5; }, 0.75, counted);

  const Loss hides_nothing = [](S s) {
    return (2 * s.each()[s.x > 2]).sum() / s.x[s.x > 2].numel();
  };
  check_gradient(hides_nothing, 13, kPlain | kCounted);
  on_shares(1, [&](S share) {
    const auto accumulate = [&] {
      for (int i = 0; i < 3; ++i) {
        const data::MicroBatch part(share.rows(), i, 3);
        const auto guard = share.model.no_sync(!part.is_last());
        share.model.backward(hides_nothing(share[part]), part.rows());
      }
    };
    CHECK_ERROR(accumulate(), "give the divisor as the count");
  });
}

TEST_CASE("a summed loss gives the gradient of the whole batch's sum") {
  const Loss summed = [](const Share& s) {
    return l1_loss(s.each(), zeros_like(s.x), {.reduction = Reduction::Sum});
  };
  check_gradient(summed, 16);
  check_gradient([](const Share& s) { return s.each().sum(); }, 16);
  check_gradient([](const Share& s) { return s.each().unsqueeze(1).transpose(0, 1).sum(); }, 16,
                 kPlain | kCounted);
  check_gradient([](const Share& s) { return s.each().unsqueeze(1).sum(0).sum(); }, 16,
                 kPlain | kCounted);
  check_gradient([](const Share& s) { return s.each().unsqueeze(1).transpose(0, 1).mean(1).sum(); },
                 4);
  on_shares(2, [&](const Share& share) {
    summed(share).backward();
    CHECK_ERROR(share.model.module().weight.grad() *= 0.5,
                "this gradient is the sum over the ranks");
  });
  // A variational autoencoder's loss has this form. The penalty on w must count only once.
  check_gradient(
      [&](const Share& s) { return summed(s) - 0.5 * s.each().sum() + s.w.view({1}).sum(); }, 9);
  on_ranks(2, [](dist::ProcessGroup& world) {
    nn::Linear net(doubles({1}).view({1, 1}));
    dist::DistributedDataParallel model(net, world);
    const Tensor x = doubles(world.rank() == 0 ? Numbers{1, 2, 3} : Numbers{10}).unsqueeze(1);
    const auto backward = [&] {
      model.backward(l1_loss(model(x), zeros_like(x), {.reduction = Reduction::Sum}), x.size(0));
    };
    backward();
    CHECK(net.weight.grad().item() == doctest::Approx(16));
    const auto guard = model.no_sync();
    CHECK_ERROR(backward(), "a loss that is a Sum can be accumulated only over the rows");
  });
}

TEST_CASE("a loss that the program has weighed for the ranks is left as it is") {
  const auto ranks = [](const Share& s) { return static_cast<double>(s.world.size()); };
  check_gradient([&](const Share& s) { return s.each().sum() * ranks(s) / 4; }, 4, kPlain);
  check_gradient([&](const Share& s) { return s.each().sum() * (ranks(s) / 4); }, 4, kPlain);
  check_gradient([&](const Share& s) { return s.each().sum() * ranks(s); }, 16, kPlain);
  check_gradient([&](const Share& s) { return (s.each() * (ranks(s) / 4)).sum(); }, 4, kPlain);
  check_gradient([&](const Share& s) { return s.each().mean() * (s.rows() * ranks(s) / 4); }, 4,
                 kPlain);
}

TEST_CASE("plain backward under no_sync gives the one-rank gradient") {
  for (const int ranks : {3, 5}) {
    on_shares(ranks, [&](const Share& share) {
      const double expected = gradient_alone(weighted, share);
      const auto accumulate = [&](const auto& pass) {
        share.model.module().zero_grad();
        for (const int i : {0, 1}) {
          const auto guard = share.model.no_sync(i == 0);
          pass(i);
        }
        return gradient_of(share);
      };
      const auto in_parts = [&](const Loss& loss) {
        return accumulate([&](int i) {
          const data::MicroBatch part(share.rows(), i, 2);
          loss(share[part]).backward();
        });
      };
      CHECK(accumulate([&](int) { (weighted(share) / 2).backward(); }) ==
            doctest::Approx(expected));
      CHECK(in_parts([&](const Share& s) {
              return s.each().mean() * s.rows() / std::max<std::int64_t>(share.rows(), 1);
            }) == doctest::Approx(4));
      CHECK(in_parts([&](const Share& s) { return s.each().mean() * s.rows() * ranks / 4; }) ==
            doctest::Approx(4));
      CHECK(in_parts([&](const Share& s) { return s.each().sum() * ranks / 4; }) ==
            doctest::Approx(4));
      CHECK(in_parts([&](const Share& s) { return s.each().sum(); }) == doctest::Approx(16));
    });
  }
}

TEST_CASE("an empty rank may join the others' plain backward with backward({}, 0)") {
  on_shares(5, [&](const Share& share) {
    const double expected = gradient_alone(weighted, share);
    share.rows() > 0 ? weighted(share).backward() : share.model.backward({}, 0);
    CHECK(gradient_of(share) == doctest::Approx(expected));
  });
}

TEST_CASE("a gradient outside the wrapper can still be averaged by hand") {
  on_shares(3, [](const Share& share) {
    const Tensor outside = variable({0}, {});
    (share.each() + outside * share.x).mean().backward();
    share.world.all_reduce(outside.grad(), dist::ReduceOp::Avg);
    CHECK(outside.grad().item() == doctest::Approx(4));
  });
}

TEST_CASE("a gather inside a loss gives the one-rank gradient") {
  using namespace dist::differentiable;
  const int forms = kPlain | kCounted;
  check_gradient(
      [](const Share& s) { return (s.each() * s.world.all_gather(s.each()).mean()).mean(); }, 32,
      forms);
  check_gradient(
      [](const Share& s) { return s.world.all_gather_async(s.each()).wait().mean().square(); }, 32,
      forms);
  check_gradient([](const Share& s) { return all_gather(s.each(), 0, s.world).mean().square(); },
                 32, forms);
  check_gradient(
      [](const Share& s) {
        return replicate(all_gather(s.each(), 0, s.world), s.world).mean().square();
      },
      32, forms);
  check_gradient([](const Share& s) { return (all_reduce(s.each().sum(), s.world) / 4).square(); },
                 32, forms);
  on_shares(2, [](const Share& share) {
    const Tensor predictions = share.world.all_gather(share.each());
    share.each().mean().backward();
    CHECK(predictions.sum().item() == 16);
    CHECK(gradient_of(share) == 4);
  });
}

TEST_CASE("a function of a rank's mean is refused, and one of each row is not") {
  on_shares(2, [](const Share& s) {
    CHECK_ERROR(s.each().square().mean().sqrt().backward(), "applies sqrt to a sum or mean");
    CHECK_ERROR(s.model.backward(1 - s.each().sum() / s.each().square().sum(), 2),
                "differentiable::all_reduce");
  });
  check_gradient(
      [](const Share& s) {
        Tensor total = s.w * 0;
        for (std::int64_t i = 0; i < s.rows(); ++i)
          total = total + s.each().unsqueeze(1)[i].square().sum().sqrt();
        return total / s.rows();
      },
      4, kCounted | kAccumulated);
}

TEST_CASE("Mean weighs by real counts, and by what a loss was divided by") {
  for (const int ranks : {1, 2, 3, 5}) {
    on_shares(ranks, [](const Share& s) {
      const auto mean_of = [&](const Tensor& value) {
        dist::Mean mean;
        mean.add(value, s.rows());
        return mean.compute(s.world);
      };
      const double expected = weighted(whole_batch(s)).item();
      Tensor loss = weighted(s);
      loss += s.each().mean() + 1;
      CHECK(mean_of(loss) == doctest::Approx(expected + 5));
      const NoGradGuard no_grad;
      CHECK(mean_of(weighted(s) / 2) == doctest::Approx(expected / 2));
      CHECK(mean_of(l1_loss(s.each(), zeros_like(s.x), {.reduction = Reduction::Sum})) ==
            doctest::Approx(16));
      CHECK(mean_of(weighted(s).fill_(7) * 1) == doctest::Approx(7));

      dist::Mean mean;
      mean.add(1, 0.5);
      mean.add(3, 1.5);
      CHECK(mean.compute(s.world) == 2.5);
    });
  }
}

TEST_CASE("a wrapped batch norm uses the rows of all ranks, and one rank may evaluate alone") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    nn::BatchNorm1d net(1, {.device = device()});
    const Tensor x = here(tensor({0.0F, 2.0F}, {2, 1})) + 4 * world.rank();
    {
      const dist::DistributedDataParallel model(net, world);
      CHECK(gap(world.all_gather(model(x)), Numbers{-1.34164, -0.44721, 0.44721, 1.34164}) <= 1e-5);
      CHECK(gap(cat({net.running_mean, net.running_var}), Numbers{0.3, 1.566667}) <= 1e-6);
      if (world.rank() == 0) {
        net.eval();
        model(x);
        net.train();
        const NoGradGuard no_grad;
        CHECK(gap(model(x), Numbers{-1, 1}) <= 1e-5);
      }
    }
    CHECK(gap(net(x), Numbers{-1, 1}) <= 1e-5);
  });
}

TEST_CASE("a gradient that was kept is not overwritten by the next step") {
  on_shares(2, [](const Share& share) {
    nn::Linear& net = share.model.module();
    const auto pass = [&](double x) { share.model.backward(share.w * x, 1); };
    const std::vector<std::function<Tensor(const Tensor&)>> ways_to_keep{
        [](const Tensor& g) { return g; }, [](const Tensor& g) { return g.detach(); },
        [](const Tensor& g) { return g.flatten().detach(); }, [](const Tensor& g) { return g[0]; }};
    for (const auto& keep : ways_to_keep) {
      net.zero_grad();
      pass(1);
      const Tensor kept = keep(net.weight.grad());
      net.zero_grad();
      pass(5);
      CHECK(Numbers{kept.item(), gradient_of(share)} == Numbers{1, 5});
    }
    // A gradient that is zeroed in place stays the parameter's, as it does without a wrapper.
    const Tensor live = net.weight.grad();
    for (const double x : {2, 3, 4}) {
      live.zero_();
      pass(x);
      CHECK(live.item() == x);
    }
  });
}
