#pragma once

#include "support/support.hpp"

namespace test {

/// Two weights that start at 0. A sample x gives a the gradient x, and b the gradient -x.
struct TwoWeights : lockstep::nn::Module {
  lockstep::Tensor forward(const lockstep::Tensor& x) const { return ((a - b) * x).mean(); }

  lockstep::Tensor a = add_parameter("a", variable({0}));
  lockstep::Tensor b = add_parameter("b", variable({0}));
};

/// Takes a step on the sample 1.
inline void step_on_one(const TwoWeights& net, lockstep::optim::Optimizer& optimizer) {
  optimizer.zero_grad();
  net.forward(here(lockstep::ones({1}))).backward();
  optimizer.step();
}

/// Runs `body` as one part of a run: on new threads, with a checkpoint in `folder` that tracks a
/// new model.
template <class Body>
void run_leg(const TempFolder& folder, const Body& body, int ranks = 1) {
  lockstep::dist::spawn(ranks, [&](lockstep::dist::ProcessGroup& world) {
    TwoWeights net;
    lockstep::dist::Checkpoint checkpoint(folder.path(), world);
    checkpoint.track("model", net);
    body(net, checkpoint, world);
  });
}

}  // namespace test
