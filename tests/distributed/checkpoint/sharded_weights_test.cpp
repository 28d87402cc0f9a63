#include "support/support.hpp"

using namespace lockstep;
using namespace test;

TEST_CASE("a model that is spread over ranks is saved to several files, and loaded from them") {
  const TempFolder folder;
  on_ranks(2, [&](dist::ProcessGroup& world) {
    manual_seed(0);
    nn::Linear net(3, 5, {.device = world.device()}), other(3, 5, {.device = world.device()});
    const StateDict whole = net.state_dict().clone();
    const dist::FullySharded<nn::Linear> model(std::move(net), world);
    dist::save_sharded_weights(folder / "model", model, world, {.max_shard_size = 64});
    dist::load_weights(folder / "model", other, world);
    CHECK(gap(other.state_dict(), whole) == 0);
    CHECK_ERROR(
        dist::save_sharded_weights(folder / "model/model.safetensors.index.json", other, world),
        "cannot create the folder");
    if (world.rank() == 0)
      CHECK(data::load_safetensors(folder / "model/model-00002-of-00002.safetensors")
                .contains("bias"));
  });
}
