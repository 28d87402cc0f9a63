// Uses of a shard outside its module, and of a tensor that a collective has yet to finish with.

#include <chrono>
#include <thread>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

nn::Linear one_to_four() { return nn::Linear(here(tensor({1.0, 2.0, 3.0, 4.0}, {1, 4}))); }

Tensor whole_weight(const nn::Module& layer) {
  return dist::gather_state_dict(layer.state_dict()).at("weight");
}

/// Makes rank 1 come late to its next call.
void delay_rank_1(const dist::ProcessGroup& world) {
  if (world.rank() == 1) std::this_thread::sleep_for(std::chrono::milliseconds(30));
}

}  // namespace

TEST_CASE("a penalty needs the whole parameter, which unshard gives") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    dist::FullySharded layer(one_to_four(), world);
    dist::DistributedDataParallel model(layer, world, {.sharded = true});
    dist::ShardedOptimizer<optim::SGD> optimizer(layer.parameters(), {.lr = 0.1});
    const Tensor shard = layer.parameters()[0];
    const int rows = world.rank() == 0 ? 3 : 1;
    constexpr const char* kRefusal = "a parameter is a shard";
    CHECK_ERROR(model.backward(square(shard).sum() / 2, rows), kRefusal);
    CHECK_ERROR(abs(cat({shard.flatten(), shard[0]})).mean().backward(), kRefusal);
    CHECK_ERROR((model(variable({0, 0, 0, 0})).sum() += square(shard).sum()).backward(), kRefusal);
    CHECK_ERROR(model.backward(dist::differentiable::all_reduce(shard.sum(), world), rows),
                kRefusal);
    // A program may add up the shards' terms itself, to report them.
    CHECK(world.sum(square(shard).sum().item()) == 30);

    const Tensor loss = square(dist::unshard(shard)).sum() / 2;
    CHECK(loss.item() == 15);
    model.backward(loss, rows);
    optimizer.step();
    CHECK(gap(whole_weight(layer), {0.9, 1.8, 2.7, 3.6}) < 1e-12);
  });
}

TEST_CASE("a shard has the dimensions of its parameter, so weight decay finds the matrices") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    dist::FullySharded layer(nn::Linear(one_to_four().weight, here(tensor({5.0}))), world);
    std::vector<Tensor> matrices;
    std::vector<Tensor> others;
    for (const Tensor& p : layer.parameters()) (p.dim() >= 2 ? matrices : others).push_back(p);
    optim::SGD optimizer(others, {.lr = 0.1});
    optimizer.add_param_group(matrices, {.lr = 0.1, .weight_decay = 1});
    (layer(variable({0, 0, 0, 0})).sum() * 0).backward();
    optimizer.step();
    CHECK(gap(whole_weight(layer), {0.9, 1.8, 2.7, 3.6}) < 1e-12);
    CHECK(dist::gather_state_dict(layer.state_dict()).at("bias").item() == 5);

    nn::Linear plain = one_to_four();
    const dist::DistributedDataParallel model(plain, world, {.sharded = true});
    CHECK(dist::ShardedOptimizer<optim::SGD>(plain.parameters()).parameters()[0].dim() == 2);
  });
}

TEST_CASE("a parameter of another stage has its dimensions, and cannot be part of a loss") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    const dist::DeviceMesh mesh(world, {.pipeline = 2});
    const dist::Pipeline net(nn::Sequential{one_to_four(), one_to_four()}, mesh);
    const Tensor own = net.parameters()[world.rank()];
    const Tensor other = net.parameters()[1 - world.rank()];
    CHECK(other.shape() == Shape{1, 0});
    CHECK_ERROR((own.sum() + other.sum()).backward(), "belongs to another pipeline stage");
    own.sum().backward();
    CHECK(values(own.grad()) == Numbers(4, 1));
  });
}

TEST_CASE("a shard is not updated by a norm of that shard alone") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    dist::FullySharded layer(one_to_four(), world);
    layer(variable({1, 2, 2, 4})).sum().backward();
    const Tensor shard = layer.parameters()[0];
    const NoGradGuard no_grad;
    const Tensor squares = square(shard.grad()).sum();
    CHECK_ERROR(shard.grad() /= sqrt(squares), "a parameter is a shard");
    CHECK_ERROR(shard -= shard.grad() / sqrt(squares), "a parameter is a shard");
    world.all_reduce(squares);
    shard -= shard.grad() / sqrt(squares);
    CHECK(gap(whole_weight(layer), {0.8, 1.6, 2.6, 3.2}) < 1e-12);
  });
}

TEST_CASE("a use of a tensor waits for the operation that is writing it") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    const auto own = [&] { return here(full({1}, 1.0 + 2 * world.rank())); };
    const Tensor read = own();
    delay_rank_1(world);
    const dist::Work work = world.all_reduce_async(read);
    CHECK((read / 2).item() == 2);
    CHECK(work.wait().is_same(read));

    const Tensor written = own();
    delay_rank_1(world);
    const dist::Work overwritten = world.broadcast_async(written, 1);
    written += 4;
    CHECK(overwritten.wait().item() == 7);

    const Tensor weight = here(zeros({1})).requires_grad_();
    weight.set_grad(own());
    delay_rank_1(world);
    world.all_reduce_async(weight.grad());
    optim::SGD({weight}, {.lr = 1}).step();
    CHECK(weight.item() == -4);

    // The receive and the all-reduce are in different queues.
    const Tensor passed = own();
    delay_rank_1(world);
    const dist::Work message =
        world.rank() == 0 ? world.recv_async(passed, 1) : world.send_async(passed, 0);
    world.all_reduce(passed);
    CHECK(passed.item() == 6);
    message.wait();
  });
}

TEST_CASE("a use waits inside a captured step too") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    dist::StepGraph step(world, [&](const Tensor& x) {
      const Tensor total = x.clone();
      const dist::Work work = world.all_reduce_async(total);
      Tensor mean = total / 2;
      work.wait();
      return mean;
    });
    for (int call = 0; call < 8; ++call)
      CHECK(step(here(full({1}, call + 2.0 * world.rank()))).item() == call + 1);
    if (!device().is_cpu()) CHECK(step.replays() > 0);
  });
}

TEST_CASE("the input of an asynchronous operation may be changed at once") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    const Tensor input = here(ones({2}));
    const Tensor received = here(zeros({2}));
    delay_rank_1(world);
    const dist::Work gathered = world.all_gather_async(input);
    const dist::Work scattered = world.reduce_scatter_async(input);
    const dist::Work copied = world.broadcast_async(world.rank() == 0 ? input : received, 0);
    input.zero_();
    CHECK(values(gathered.wait()) == Numbers(4, 1));
    CHECK(scattered.wait().item() == 2);
    CHECK(copied.wait().is_same(world.rank() == 0 ? input : received));
    if (world.rank() == 1) CHECK(values(received) == Numbers(2, 1));
  });
}

TEST_CASE("a receive into one column does not hold up the work on another") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    const Tensor table = here(zeros({3, 2}));
    if (world.rank() == 0) {
      const dist::Work answer = world.recv_async(table.select(1, 0), 1);
      table.select(1, 1).fill_(5);
      world.send(table.select(1, 1), 1);
      CHECK(values(table) == Numbers{6, 5, 6, 5, 6, 5});
      answer.wait();
    } else {
      const Tensor question = here(zeros({3}));
      world.recv(question, 0);
      world.send(question + 1, 0);
    }
  });
}

TEST_CASE("clipping combines shards whose squares overflow") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    dist::FullySharded layer(nn::Linear(2, 1, {.bias = false, .device = device()}), world);
    const Tensor shard = layer.parameters()[0];
    shard.set_grad(full_like(shard, world.rank() == 0 ? 3e19 : 4e19));
    CHECK(gap(optim::clip_grad_norm_({shard}, 1).to(DType::Float64) / 5e19, Numbers{1}) <= 3e-7);
    CHECK(gap(shard.grad(), Numbers{world.rank() == 0 ? 0.6 : 0.8}) <= 3e-7);
  });
}
