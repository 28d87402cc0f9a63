// A model that skips its initialisation may be sharded and wrapped before it is loaded.

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

TEST_CASE("sharding and wrapping do not hide that a model has no values yet") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    manual_seed(1);
    nn::Sequential trained{nn::Linear(2, 4), nn::Linear(4, 2)};
    trained.to(device());
    const nn::SkipInit skip;
    nn::Sequential net{dist::FullySharded(nn::Linear(2, 4, {.device = device()}), world),
                       nn::Linear(4, 2, {.device = device()})};
    dist::DistributedDataParallel model(net, world, {.sharded = true});
    const Tensor x = here(ones({1, 2}));
    CHECK_ERROR(model(x), "'weight' was made under a SkipInit");
    net.load_state_dict(trained.state_dict());
    CHECK(gap(model(x), trained(x)) == 0);
  });
}

TEST_CASE("evaluating a sharded layer that has no values yet is an error") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    const nn::SkipInit skip;
    dist::FullySharded layer(nn::Linear(2, 4, {.device = device()}), world);
    const NoGradGuard no_grad;
    CHECK_ERROR(layer(here(ones({1, 2}))), "'weight' was made under a SkipInit");
  });
}

TEST_CASE("the ranks refuse to save a model that has no values yet") {
  const TempFolder folder;
  on_ranks(2, [&](dist::ProcessGroup& world) {
    const nn::SkipInit skip;
    dist::FullySharded net(nn::Linear(2, 4, {.device = device()}), world);
    const char* words = "'weight' was made under a SkipInit";
    CHECK_ERROR(dist::save_weights(folder / "net", net, world), words);
    CHECK_ERROR(dist::save_sharded_weights(folder / "shards", net, world), words);
    const StateDict whole = dist::gather_state_dict(net.state_dict());
    CHECK_ERROR(data::save_safetensors(folder / "net", whole), words);
    dist::Checkpoint checkpoint(folder / "run", world);
    checkpoint.track("model", net);
    CHECK_ERROR(checkpoint.save(), words);
  });
}
