#include <atomic>
#include <cstdlib>
#include <ctime>
#include <thread>

#include "support/subprocess.hpp"
#include "support/support.hpp"

using namespace lockstep;
using namespace test;

using namespace std::chrono_literals;
using dist::CollectiveError;
using dist::ProcessGroup;

TEST_CASE("ranks that disagree all learn each one's call, and no buffer changes") {
  dist::spawn(3, [](ProcessGroup& world) {
    const Tensor data = full({4}, world.rank() + 1.0);
    const auto check = [&](const std::function<void()>& usual, const std::function<void()>& odd,
                           const std::string& usual_text, const std::string& odd_text) {
      const Text error = error_of<CollectiveError>(world.rank() == 2 ? odd : usual);
      CHECK(error == has("ranks 0-1: " + usual_text + " at "));
      CHECK(error == has("rank 2: " + odd_text + " at "));
      CHECK(error == has("failure_test.cpp:"));
      CHECK(values(data) == Numbers(4, world.rank() + 1));
    };
    const auto reduce = [&] { world.all_reduce(data); };
    const std::string reduced = "all_reduce(Sum) of float32 [4]";
    check(reduce, [&] { world.all_reduce(ones({5})); }, reduced, "all_reduce(Sum) of float32 [5]");
    check(reduce, [&] { world.all_reduce(arange(4)); }, reduced, "all_reduce(Sum) of int64 [4]");
    check(
        reduce, [&] { world.all_reduce(data.view({2, 2})); }, reduced,
        "all_reduce(Sum) of float32 [2, 2]");
    check(
        reduce, [&] { world.all_reduce(data, dist::ReduceOp::Max); }, reduced,
        "all_reduce(Max) of float32 [4]");
    check(reduce, [&] { world.barrier_async().wait(); }, reduced, "barrier");
    check(reduce, [&] { world.broadcast(data); }, reduced, "broadcast(root 0) of float32 [4]");
    check(reduce, [&] { world.split(0); }, reduced, "split");
    check([&] { world.broadcast(data, 0); }, [&] { world.broadcast(data, 1); },
          "broadcast(root 0) of float32 [4]", "broadcast(root 1) of float32 [4]");
    check([&] { world.all_gather(ones({1, 2})); }, [&] { world.all_gather(ones({2, 3})); },
          "all_gather of float32 [1, 2]", "all_gather of float32 [2, 3]");
    CHECK(world.sum(1) == 3);
  });
}

TEST_CASE("data that came with a refused all_reduce reaches no tensor, then or later") {
  dist::spawn(2, [](ProcessGroup& world) {
    for (const std::int64_t count : {2, 2'000, 200'000}) {
      const Tensor data = full({count}, world.rank() + 1.0);
      const std::vector<std::function<void()>> odd_calls{
          [&] { world.all_reduce(data, dist::ReduceOp::Avg); },
          [&] { world.all_reduce(data.view({count, 1})); },
          [&] { world.all_reduce(data.to(DType::Float64)); }, [&] { world.broadcast(data); },
          [&] { world.barrier(); }};
      for (const auto& odd : odd_calls) {
        CHECK_ERROR(world.rank() == 0 ? world.all_reduce(data) : odd(), "the ranks disagree");
        CHECK(equal(data, full({count}, world.rank() + 1.0)));
        const Tensor next = full({count}, 10.0 * world.rank());
        world.all_reduce(next);
        CHECK(equal(next, full({count}, 10.0)));
      }
    }
  });
}

TEST_CASE("a message of the wrong shape is an error that shows both calls") {
  const Text error = error_of<CollectiveError>([] {
    dist::spawn(2, [](ProcessGroup& world) {
      if (world.rank() == 0) world.send(ones({4}), 1);
      if (world.rank() == 1) world.recv(ones({5}), 0);
    });
  });
  CHECK(error == has("rank 0: send(to rank 1) of float32 [4]"));
  CHECK(error == has("rank 1: recv(from rank 0) of float32 [5]"));
}

TEST_CASE("a mismatch that nobody waits for still fails the job") {
  const auto forgetful = [](ProcessGroup& world) { world.all_reduce_async(ones({world.rank()})); };
  CHECK_ERROR(dist::spawn(2, forgetful), "the ranks disagree on collective 1");
}

TEST_CASE("spawn rethrows the cause, not what it did to the other ranks") {
  std::atomic<int> told = 0;
  const auto job = [&](ProcessGroup& world) {
    const ProcessGroup pair = world.split(world.rank() / 2);
    if (world.rank() == 2) {
      pair.recv_async(ones({1}), 1);  // The exception leaves this receive unfinished.
      throw std::out_of_range("CSV line 7");
    }
    try {
      world.barrier();
    } catch (const CollectiveError& error) {
      if (Text{error.what()} == has("rank 2 has failed")) ++told;
      throw;
    }
  };
  CHECK(error_of<std::out_of_range>([&] { dist::spawn(4, job); }) == "CSV line 7");
  CHECK(told == 3);
}

TEST_CASE("a rank that leaves early is named") {
  const auto waits_for_rank_0 = [](const dist::RankFunction& call) {
    dist::spawn(2, [&](ProcessGroup& world) {
      if (world.rank() == 1) call(world);
    });
  };
  CHECK_ERROR(waits_for_rank_0([](ProcessGroup& world) { world.sum(1); }),
              "rank 0 exited without taking part in all_reduce");
  CHECK_ERROR(waits_for_rank_0([](ProcessGroup& world) { world.recv(ones({1}), 0); }),
              "rank 0 exited");
  CHECK_ERROR(waits_for_rank_0([](ProcessGroup& world) { world.send(ones({100'000}), 0); }),
              "rank 0 exited");
}

TEST_CASE("the timeout names who is missing, and the group stays out of use") {
  std::atomic<bool> timed_out = false;
  dist::spawn({.ranks = 2, .timeout = 100ms}, [&](ProcessGroup& world) {
    if (world.rank() == 1) {
      REQUIRE(eventually([&] { return timed_out.load(); }));
      return;
    }
    CHECK_ERROR(world.barrier(), "the timeout of 0.1 s passed while waiting for rank 1 in barrier");
    CHECK_ERROR(world.barrier(), "cannot be used again");
    timed_out = true;
  });
}

TEST_CASE("the timeout option wins over LOCKSTEP_TIMEOUT") {
  const auto time_out = [](const dist::RunOptions& options) {
    std::atomic<bool> timed_out = false;
    Text error;
    dist::spawn(options, [&](ProcessGroup& world) {
      if (world.rank() == 0) error = error_of([&] { world.barrier(); });
      if (world.rank() == 0) timed_out = true;
      REQUIRE(eventually([&] { return timed_out.load(); }));
    });
    return error;
  };
  setenv("LOCKSTEP_TIMEOUT", "0.05", 1);
  CHECK(time_out({.ranks = 2}) == has("the timeout of 0.05 s"));
  CHECK(time_out({.ranks = 2, .timeout = 20ms}) == has("the timeout of 0.02 s"));
  unsetenv("LOCKSTEP_TIMEOUT");
}

TEST_CASE("ranks that wait for each other in different groups see each other's calls") {
  const Text error = error_of<CollectiveError>([] {
    dist::spawn(3, [](ProcessGroup& world) {
      const ProcessGroup twin = world.split(0);
      if (world.rank() == 2) twin.all_reduce(ones({4}));
      world.barrier();
    });
  });
  CHECK(error == has("the ranks wait for each other"));
  CHECK(error == has(": barrier at "));
  CHECK(error == has("\n  rank 2: all_reduce(Sum) of float32 [4] at "));
  CHECK(error == has(", waiting for ranks 0-1"));
}

TEST_CASE("so do a rank in recv and one in a collective") {
  const Text error = error_of<CollectiveError>([] {
    dist::spawn(2, [](ProcessGroup& world) {
      if (world.rank() == 0) world.recv(ones({1}), 1);
      world.barrier();
    });
  });
  CHECK(error == has("\n  rank 0: recv(from rank 1) of float32 [1] at "));
  CHECK(error == has("\n  rank 1: barrier at "));
}

TEST_CASE("a chain of waits is no circle, nor is one through an async call") {
  dist::spawn(3, [](ProcessGroup& world) {
    const Tensor note = tensor({world.rank()});
    if (world.rank() == 2) {
      const dist::Work answer = world.recv_async(zeros_like(note), 1);
      std::this_thread::sleep_for(1500ms);
      world.send(note, 1);
      answer.wait();
    } else {
      world.recv(note, world.rank() + 1);
    }
    if (world.rank() == 1) world.send(note, 0);
    if (world.rank() == 1) world.send(note, 2);
    CHECK(note.item() == 2);
  });
}

TEST_CASE("a slow rank is no failure, and those who wait for it sleep") {
  const auto thread_seconds = [] {
    timespec used{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return static_cast<double>(used.tv_sec) + 1e-9 * static_cast<double>(used.tv_nsec);
  };
  for (const int ranks : {2, 8}) {
    dist::spawn(ranks, [&](ProcessGroup& world) {
      if (world.rank() == 0) std::this_thread::sleep_for(1s);
      const double before = thread_seconds();
      world.barrier();
      // This is CPU time, which a busy machine does not increase.
      CHECK(thread_seconds() - before < 0.1);
    });
  }
}

TEST_CASE("bad arguments are refused before anything is sent") {
  std::optional<ProcessGroup> kept;
  dist::spawn(1, [&](ProcessGroup& world) {
    CHECK_ERROR(world.all_reduce(Tensor()), "[all_reduce] the tensor is undefined");
    CHECK_ERROR(world.all_reduce(arange(2), dist::ReduceOp::Avg), "Avg needs a floating-point");
    CHECK_ERROR(world.all_reduce(ones({1}).expand({2})), "expanded tensor");
    CHECK_ERROR(world.broadcast(ones({1}), 1), "there is no rank 1 in a group of 1");
    CHECK_ERROR(world.send(ones({1}), 0), "cannot be its own peer");
    CHECK_ERROR(world.reduce_scatter(ones({})), "has no rows");
    kept = world;
  });
  CHECK_ERROR(kept.value().barrier(), "this group's job has ended");
  CHECK_ERROR(dist::spawn(0, [](ProcessGroup&) {}), "0 ranks were asked for");
}
