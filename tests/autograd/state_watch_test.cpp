#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

/// One weight under two names. It starts at 0, and its gradient is always 1.
struct TiedWeight : nn::Module {
  Tensor w = add_parameter("w", variable({0}));
  Tensor tied = add_parameter("tied", w);

  void train_with(optim::Optimizer& optimizer) const {
    optimizer.zero_grad();
    w.backward();
    optimizer.step();
  }
};

/// Lets a checkpoint track a dict.
struct KeptDict {
  StateDict kept;
  StateDict state_dict() const { return kept; }
  void load_state_dict(const StateDict& state) { kept = state; }
};

}  // namespace

TEST_CASE("a state dict that has followed training cannot be loaded or saved, but a clone can") {
  const TempFolder folder;
  on_ranks(1, [&](dist::ProcessGroup& world) {
    TiedWeight net;
    optim::SGD optimizer(net.parameters(), {.lr = 0.1, .momentum = 0.9});
    net.train_with(optimizer);
    KeptDict best{net.state_dict()};
    const StateDict snapshot = best.kept.clone();
    const StateDict momenta = optimizer.state_dict();
    net.train_with(optimizer);

    CHECK_ERROR(net.load_state_dict(best.kept), "'w' has changed since state_dict() returned it");
    CHECK_ERROR(data::save_safetensors(folder / "best", best.kept), "state_dict().clone()");
    CHECK_ERROR(data::save_safetensors(folder / "best", {{"renamed", best.kept.at("w")}}),
                "'renamed' has changed");
    CHECK_ERROR(dist::gather_state_dict(best.kept), "state_dict().clone()");
    CHECK_ERROR(optimizer.load_state_dict(momenta), "state_dict().clone()");
    dist::Checkpoint checkpoint(folder / "run", world);
    checkpoint.track("net", net);
    checkpoint.track("optimizer", optimizer);
    checkpoint.track("best", best);
    CHECK_ERROR(checkpoint.save(), "state_dict().clone()");

    const StateDict latest = net.state_dict();
    net.load_state_dict(snapshot);
    CHECK(net.w.item() == -0.1);
    CHECK_ERROR(net.load_state_dict(latest), "state_dict().clone()");
  });
}

TEST_CASE("a moving average may be written through a state dict") {
  TiedWeight net;
  TiedWeight average;
  optim::SGD optimizer(net.parameters(), {.lr = 1});
  const StateDict live = net.state_dict();
  const StateDict kept = average.state_dict();
  average.load_state_dict(net.state_dict());  // This is what a resume does.
  for (int step = 0; step < 2; ++step) {
    net.train_with(optimizer);
    kept.at("w")[0] *= 0.5;
    kept.at("tied").detach() += 0.5 * live.at("w");
  }
  CHECK(average.w.item() == -1.25);
  average.load_state_dict(kept);
  net.load_state_dict(kept);
  CHECK(net.w.item() == -1.25);
}

TEST_CASE("a moving average that shares the elements of the trained model is refused") {
  TiedWeight net;
  optim::SGD optimizer(net.parameters(), {.lr = 1});
  const StateDict average = net.state_dict();
  for (int step = 0; step < 2; ++step) {
    net.train_with(optimizer);
    average.at("w").copy_(0.5 * average.at("w") + 0.5 * net.w.detach());
  }
  CHECK_ERROR(net.load_state_dict(average), "state_dict().clone()");
}
