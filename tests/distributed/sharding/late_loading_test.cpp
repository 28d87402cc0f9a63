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
