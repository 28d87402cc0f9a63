// When the model does not fit: a replica's memory, sharding, splitting a layer
//
// Measures one replica's memory. Then it shards the optimizer's state, and splits two layers.

#include <cmath>

#include "lesson.hpp"
#include "memory.hpp"

using namespace lesson;

constexpr int kRanks = 4;
constexpr int kSteps = 5;

void count_a_replica() {
  std::printf("One replica, with AdamW and a batch of 256 rows:\n");
  const Batch batch = make_batch(256, 0);
  MemoryMeter meter;
  nn::Sequential model = make_model(256, 4);
  const double weights = meter.growth("weights");
  {
    const Tensor loss = loss_on(batch, model);
    meter.growth("activations");
  }
  meter.reset();  // The activations were freed with the loss. Backward frees them too.
  loss_on(batch, model).backward();
  const double gradients = meter.growth("gradients");
  optim::AdamW optimizer(model.parameters());
  optimizer.step();
  const double state = meter.growth("optimizer state");
  claim(std::abs(gradients / weights - 1) < 0.05 && std::abs(state / weights - 2) < 0.05,
        "training holds 4 times the weights, before any activation");
}

void shard_the_optimizer(dist::ProcessGroup& world) {
  nn::Sequential model = make_model(256, 4), whole = make_model(256, 4);
  // The replicas are equal, so a reduce-scatter with Max simply returns this rank's shard.
  const Tensor shard = world.reduce_scatter(pack(model.parameters()), dist::ReduceOp::Max);
  // A smaller eps would magnify the rounding errors in tiny gradients.
  const optim::AdamWOptions options{.eps = 1e-4};
  optim::AdamW optimizer({shard.requires_grad_()}, options);
  optim::AdamW whole_optimizer(whole.parameters(), options);
  for (int step = 0; step < kSteps; ++step) {
    const Batch batch = make_batch(60, step);
    model.zero_grad();
    loss_on(batch.share_of(world), model).backward();
    const Tensor gradient = pack(gradients_of(model.parameters()));
    shard.set_grad(world.reduce_scatter(gradient, dist::ReduceOp::Avg));
    optimizer.step();
    unpack(world.all_gather(shard.detach()), model.parameters());

    whole.zero_grad();
    loss_on(batch, whole).backward();
    whole_optimizer.step();
  }
  if (world.rank() != 0) return;
  const double mine = state_bytes(optimizer), all = state_bytes(whole_optimizer);
  const double error = distance(pack(model.parameters()), pack(whole.parameters()));
  std::printf(
      "\nSharded: a rank has %.0f kB of optimizer state, not %.0f. Error in the weights: %.2g\n",
      mine / 1e3, all / 1e3, error);
  claim(mine < 1.01 * all / kRanks && error < kRounding, "1/N of the state takes the same steps");
}

/// An all-reduce that autograd records. Its backward needs no communication: every rank computes
/// the same loss from the sum, and the gradient of a sum is also the gradient of each term.
Tensor sum_over_ranks(const Tensor& term, const dist::ProcessGroup& world) {
  return custom_op(
      "sum_over_ranks", {term},
      [&](OpContext&) { return world.all_reduce_async(term.clone()).wait(); },
      [](const OpContext&, const Tensor& gradient) { return std::vector{gradient}; });
}

void split_the_layers(dist::ProcessGroup& world) {
  const Batch batch = make_batch(64, 0);  // Every rank gets the whole batch.
  const Tensor up = (randn({240, 16}) / 4).requires_grad_();
  const Tensor down = (randn({4, 240}) / 16).requires_grad_();
  cross_entropy(linear(tanh(linear(batch.x, up)), down), batch.y).backward();

  const auto mine = [&](const Tensor& t, int dim) { return t.chunk(kRanks, dim)[world.rank()]; };
  const Tensor my_up = mine(up, 0).detach().clone().requires_grad_();
  const Tensor my_down = mine(down, 1).detach().clone().requires_grad_();
  const Tensor logits = sum_over_ranks(linear(tanh(linear(batch.x, my_up)), my_down), world);
  cross_entropy(logits, batch.y).backward();

  const double error = world.sum(distance(my_up.grad(), mine(up.grad(), 0)) +
                                 distance(my_down.grad(), mine(down.grad(), 1)));
  if (world.rank() != 0) return;
  const double held = pack({my_up, my_down}).numel(), all = pack({up, down}).numel();
  std::printf("\nSplit: a rank has %.0f weights, not %.0f. Error in the gradients: %.2g\n", held,
              all, error);
  claim(held == all / kRanks && error < kRounding, "1/N of the weights get the same gradients");
}

int main() {
  count_a_replica();  // Do this first, because ranks would share the allocator's counters.
  dist::spawn(kRanks, shard_the_optimizer);
  dist::spawn(kRanks, split_the_layers);
  return exit_code;
}
