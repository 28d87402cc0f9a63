// Checks that transfers go on while a rank computes. A layer stands still in the middle of its
// computation until a transfer has finished, which it can do only in the background.

#include <atomic>
#include <thread>

#include <lockstep/core/tracing/tracer.hpp>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;
using namespace std::chrono_literals;

namespace {

/// With a link, a rank runs its collectives in the background even if it has no spare core.
void on_two_linked_ranks(const dist::RankFunction& body) {
  dist::spawn({.ranks = 2, .timeout = 30s, .threads = 1, .link = "1000Gbit"}, body);
}

/// Returns true once `condition` holds. The limit only keeps a failing test from hanging.
bool eventually(const std::function<bool()>& condition) {
  for (const auto end = std::chrono::steady_clock::now() + 20s; !condition();) {
    if (std::chrono::steady_clock::now() > end) return false;
    std::this_thread::sleep_for(1ms);
  }
  return true;
}

/// Counts the transfers that this rank has finished. It never waits for another rank.
class Transfers {
 public:
  explicit Transfers(const dist::ProcessGroup& world) : profiler_(world.split(world.rank())) {}

  std::int64_t count(const std::string& name) const {
    // Collecting the spans takes all-gathers too, which must not be traced.
    detail::Tracer* const tracer = detail::exchange_tracer(nullptr);
    const std::vector<dist::TraceSpan> spans = profiler_.collect();
    detail::exchange_tracer(tracer);
    return std::ranges::count(spans, name, &dist::TraceSpan::name);
  }
  bool reach(const std::string& name, std::int64_t number) const {
    return eventually([&] { return count(name) >= number; });
  }

 private:
  dist::Profiler profiler_;
};

/// What a test does in the middle of a layer's forward and backward, given the number of the call.
struct Pauses {
  std::function<void(int)> forward = [](int) {};
  std::function<void(int)> backward = [](int) {};
  int forwards = 0;
  int backwards = 0;
};

/// A layer with one weight. Its pause in backward comes after it has read that weight.
struct Pausing : nn::Layer {
  Pausing(Pauses& pauses, std::int64_t width)
      : pauses(&pauses), weight(add_parameter("weight", ones({width}))) {}

  Tensor forward(const Tensor& input) override {
    pauses->forward(pauses->forwards++);
    const Tensor copy = input.clone();
    if (copy.requires_grad())
      copy.register_hook([own = pauses](const Tensor&) { own->backward(own->backwards++); });
    return copy * weight;
  }

  Pauses* pauses;
  Tensor weight;
};

/// Four sharded layers, which have been through one step and so know their order.
struct WarmLayers {
  explicit WarmLayers(const dist::ProcessGroup& world) {
    for (int i = 0; i < 4; ++i) net.append(dist::FullySharded(Pausing(pauses, 8), world));
    step();
  }
  void step() {
    pauses.forwards = pauses.backwards = 0;
    net(ones({8}).requires_grad_()).sum().backward();
  }

  Pauses pauses;
  nn::Sequential net;
};

/// Runs a step of two stages. An activation is too large for a send to finish before its receive.
void run_two_stages(const dist::ProcessGroup& world, Pauses& pauses) {
  constexpr std::int64_t kWidth = 1 << 16;
  const dist::DeviceMesh mesh(world, {.pipeline = 2});
  dist::Pipeline net(nn::Sequential{Pausing(pauses, kWidth), Pausing(pauses, kWidth)}, mesh);
  dist::DistributedDataParallel model(net, mesh.data());
  const Tensor x = ones({5, kWidth}).requires_grad_();
  net.forward_backward(model, x, x, [](const Tensor& z, const Tensor&) { return z.mean(); },
                       {.micro_batches = 5});
}

}  // namespace

TEST_CASE("a sharded layer computes while the next one, and only that one, is gathered") {
  on_two_linked_ranks([](dist::ProcessGroup& world) {
    WarmLayers layers(world);
    const Transfers transfers(world);
    const auto expect_gathers = [&](int number) {
      CHECK(transfers.reach("all_gather", number));
      world.barrier();  // All gathers that have been started finish before this does.
      CHECK(transfers.count("all_gather") == number);
    };
    layers.pauses.forward = [&](int layer) { expect_gathers(layer + 2); };
    layers.pauses.backward = [&](int done) { expect_gathers(std::min(done + 6, 8)); };
    layers.step();
    CHECK(layers.pauses.backwards == 4);
  });
}

TEST_CASE("backward goes on while a gradient is reduce-scattered, but by one layer only") {
  std::atomic<int> reached = 0;
  on_two_linked_ranks([&](dist::ProcessGroup& world) {
    WarmLayers layers(world);
    const Transfers transfers(world);
    std::string log;
    for (const Tensor& weight : layers.net.parameters())
      weight.register_post_accumulate_grad_hook([&](const Tensor&) { log += 'g'; });
    layers.pauses.backward = [&](int done) {
      log += 'B';
      CHECK(transfers.reach("reduce_scatter", done + 1));
    };
    layers.step();
    CHECK(log == "BgBgBgBg");

    // Rank 1 does not start backward until rank 0 has gone past the last layer.
    layers.pauses.backward = [&](int /*done*/) { ++reached; };
    const Tensor loss = layers.net(ones({8}).requires_grad_()).sum();
    if (world.rank() == 1) CHECK(eventually([&] { return reached > 0; }));
    loss.backward();
  });
}

TEST_CASE("a stage computes while its outputs are sent") {
  std::atomic<int> forwards = 0;
  on_two_linked_ranks([&](dist::ProcessGroup& world) {
    Pauses pauses;
    pauses.forward = [&](int part) {
      if (world.rank() == 0) ++forwards;
      if (world.rank() == 1 && part == 0) CHECK(eventually([&] { return forwards == 3; }));
    };
    run_two_stages(world, pauses);
  });
}

TEST_CASE("a stage receives its next activation and its next gradient during a backward") {
  on_two_linked_ranks([](dist::ProcessGroup& world) {
    const Transfers transfers(world);
    Pauses pauses;
    // Each handover is a header and a tensor.
    pauses.backward = [&](int part) { CHECK(transfers.reach("recv", 2 * std::min(part + 2, 5))); };
    run_two_stages(world, pauses);
    CHECK(pauses.backwards == 5);
  });
}

TEST_CASE("a stage that throws ends the job at once, even if it catches the exception") {
  for (const int stage : {0, 1}) {
    for (const bool in_forward : {true, false}) {
      for (const int part : {0, 1, 3}) {
        const auto run = [&](dist::ProcessGroup& world) {
          Pauses pauses;
          (in_forward ? pauses.forward : pauses.backward) = [&](int call) {
            if (world.rank() == stage && call == part) throw std::domain_error("planted");
          };
          if (world.rank() != stage) return run_two_stages(world, pauses);
          CHECK_THROWS_AS(run_two_stages(world, pauses), std::domain_error);
        };
        CHECK_ERROR(on_two_linked_ranks(run), "exited without taking part");
      }
    }
  }
}
