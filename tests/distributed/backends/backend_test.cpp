// Tests that the conformance job runs on each backend, in addition to the shared tests.

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

using dist::ProcessGroup;

TEST_CASE("tensors of several segments arrive whole") {
  on_ranks(3, [](ProcessGroup& world) {
    // These are whole numbers, whose sum is exact in any order.
    const auto part = [](int rank) { return arange(1'200'001).to(DType::Float32) * (rank + 1); };
    const Tensor own = part(world.rank());
    const Tensor sum = part(0) + part(1) + part(2);
    CHECK(equal(world.all_gather(own), cat({part(0), part(1), part(2)})));
    CHECK(equal(world.all_gather(world.reduce_scatter(own)), sum));
    if (world.rank() == 2) world.send(own, 0);
    if (world.rank() == 0) CHECK(equal(world.recv_async(zeros_like(own), 2).wait(), part(2)));
    world.all_reduce(own);
    CHECK(equal(own, sum));
    const Tensor copy = part(world.rank());
    world.broadcast(copy, 1);
    CHECK(equal(copy, part(1)));
  });
}

TEST_CASE("a mismatch changes no buffer, and the group goes on") {
  on_ranks(2, [](ProcessGroup& world) {
    const Tensor data = ones({4 + world.rank()});
    CHECK_ERROR(world.all_reduce(data), "rank 1: all_reduce(Sum) of float32 [5] at ");
    CHECK(data.mean().item() == 1);
    CHECK(world.sum(1) == 2);
  });
}
