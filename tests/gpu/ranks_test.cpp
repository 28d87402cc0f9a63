// Tests that apply only to several ranks on GPUs.

#include "support/subprocess.hpp"

using namespace lockstep;
using namespace test;

TEST_CASE("NCCL sums a tensor over two ranks") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    const Tensor data = here(full({1000}, world.rank() + 1.0));
    world.all_reduce(data);
    CHECK(data.mean().item() == 3);
  });
}

TEST_CASE("groups that have used the GPU can be dropped, by each rank in its own time") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    std::optional<dist::ProcessGroup> kept;
    for (int round = 0; round < 4; ++round) {
      const dist::ProcessGroup group = world.split(0);
      const Tensor data = here(ones({2}));
      group.all_reduce(data);
      if (group.rank() == 0) group.send(data, 1);
      if (group.rank() == 1) group.recv(data, 0);
      CHECK(values(data) == Numbers{2, 2});
      if (world.rank() == round % 2) kept = group;
    }
  });
}

TEST_CASE("a bad target on another rank stops every kind of save, once") {
  for (const bool sharded : {false, true}) {
    on_ranks(2, [sharded](dist::ProcessGroup& world) {
      const TempFolder folder;
      nn::Linear net(2, 3, {.device = device()});
      // The drift check would read from the GPU, and so find the error by itself.
      dist::DistributedDataParallel model(net, world, {.drift_check_every = 0, .sharded = sharded});
      dist::Checkpoint checkpoint(folder / "state", world);
      const auto learn = [&](int target_of_rank_1) {
        const Tensor target = here(tensor({world.rank() == 1 ? target_of_rank_1 : 0}));
        net.zero_grad();
        model.backward(cross_entropy(model(here(ones({1, 2}))), target), 1);
      };

      learn(7);
      if (world.rank() == 0)
        CHECK_ERROR(data::save_safetensors(folder / "w", net.state_dict()),
                    "a target of cross_entropy");
      CHECK_ERROR(dist::save_weights(folder / "w", net, world), "the target of row 0 is 7");
      learn(8);
      CHECK_ERROR(checkpoint.save(), "the target of row 0 is 8");
      CHECK_ERROR(data::save_npy(folder / "w", ones({1})), "nothing was saved");
      CHECK_FALSE(std::filesystem::exists(folder / "w"));
      CHECK_FALSE(std::filesystem::exists(folder / "state/checkpoint.safetensors"));

      // The errors have been reported, so the program may go on.
      data::save_safetensors(folder / "w", net.state_dict());
      CHECK(gap(data::load_safetensors(folder / "w"), net.state_dict()) == 0);
    });
  }
}
