// One test case for each way in which a test can end. check_test.cpp runs them as a step of the GPU
// check.

#include <csignal>

#include <unistd.h>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

void on_last_rank(void (*mishap)()) {
  on_ranks(2, [mishap](dist::ProcessGroup& world) {
    if (world.rank() == 1) mishap();
  });
}

}  // namespace

TEST_CASE("passes") {
  on_ranks(2, [](dist::ProcessGroup& world) { CHECK(world.sum(1) == 2); });
}
TEST_CASE("needs more ranks") {
  for (const int ranks : {2, 3})
    on_ranks(ranks, [](dist::ProcessGroup& world) { CHECK(world.sum(1) == world.size()); });
}
TEST_CASE("fails on one rank") {
  on_last_rank([] { FAIL_CHECK("planted"); });
}
TEST_CASE("crashes") {
  on_last_rank([] { std::raise(SIGKILL); });
}
TEST_CASE("hangs") {
  on_last_rank([] { pause(); });
}
TEST_CASE("passes after all that") {
  on_ranks(2, [](dist::ProcessGroup& world) { CHECK(world.any(world.rank() == 1)); });
}
