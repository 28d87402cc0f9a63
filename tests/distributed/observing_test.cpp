#include <chrono>
#include <map>
#include <thread>

#include <nlohmann/json.hpp>

#include "support/subprocess.hpp"

using namespace lockstep;
using namespace test;
using namespace std::chrono_literals;

namespace {

/// How many spans of each name each process has.
std::map<int, std::map<std::string, int>> spans_in(const std::string& path) {
  std::map<int, std::map<std::string, int>> counts;
  for (const auto& event : nlohmann::json::parse(read_file(path))) {
    if (event.at("ph") == "X" && event.at("dur") >= 0) ++counts[event.at("pid")][event.at("name")];
  }
  return counts;
}

}  // namespace

TEST_CASE("LOCKSTEP_TRACE gets every rank of any program, and replaces an old file") {
  const TempFolder folder;
  const std::string trace = folder.write("trace.json", "old");
  REQUIRE(run({program_path("managed-ddp"), folder / "net"},
              {"LOCKSTEP_RANKS=3", "LOCKSTEP_TRACE=" + trace})
              .code == 0);
  auto counts = spans_in(trace);
  CHECK(counts.size() == 3);
  for (auto& rank : counts) {
    const int steps = rank.second["optimizer"];
    CHECK(steps > 0);
    CHECK(rank.second["backward"] == steps);
    CHECK(rank.second["gradient bucket 0"] == steps);
    for (const char* name : {"data", "forward", "waiting"}) CHECK(rank.second[name] >= steps);
  }
  CHECK(run({program_path("managed-ddp")}, {"LOCKSTEP_TRACE=" + folder / "no/such"}).err ==
        has("[LOCKSTEP_TRACE] cannot write"));
}

TEST_CASE("a program without ranks is traced too, with its own names as text") {
  if (std::getenv("LOCKSTEP_TRACE") != nullptr) {
    const TraceScope scope("a \"name\"\n that is cut after ééééééééééééééé");
    CHECK(nn::Linear(1, 1)(ones({1})).numel() == 1);
    return;
  }
  const TempFolder folder;
  run({"/proc/self/exe", "--test-case=a program without ranks*"},
      {"LOCKSTEP_TRACE=" + folder / "trace"});
  CHECK(spans_in(folder / "trace").begin()->second ==
        std::map<std::string, int>{{"a \"name\"\n that is cut after ééééé", 1}, {"forward", 1}});
}

TEST_CASE("a profiler gives every rank all spans, nested in time, and keeps only so many") {
  dist::spawn(2, [](dist::ProcessGroup& world) {
    const dist::Profiler profiler(world);
    {
      const TraceScope outer("mine");
      world.barrier();
    }
    std::map<std::string, dist::TraceSpan> of_rank_1;
    for (const dist::TraceSpan& span : profiler.collect()) {
      if (span.rank == 1) of_rank_1[span.name] = span;
    }
    const dist::TraceSpan& outer = of_rank_1.at("mine");
    const dist::TraceSpan& inner = of_rank_1.at("meet for barrier");
    CHECK(inner.is_communication);
    CHECK(inner.start >= outer.start);
    CHECK(inner.start + inner.duration <= outer.start + outer.duration);
  });
  dist::spawn(1, [](dist::ProcessGroup& world) {
    const dist::Profiler profiler(world);
    for (int i = 0; i < 100'100; ++i) const TraceScope scope("many");
    CHECK(profiler.collect().size() == 100'000);
  });
}

// A sleep is never short, so these lower bounds hold on any machine.
TEST_CASE("a slow link takes a ring's time, in split groups too, and changes no value") {
  dist::spawn({.ranks = 4, .link = "8Mbit,2ms"}, [](dist::ProcessGroup& world) {
    const auto time_of_all_reduce = [](const dist::ProcessGroup& group) {
      const Tensor data = ones({10'000});
      const auto start = std::chrono::steady_clock::now();
      group.all_reduce(data);
      CHECK(data.mean().item() == group.size());
      return std::chrono::steady_clock::now() - start;
    };
    CHECK(time_of_all_reduce(world) >= 6 * (2ms + 10ms));
    CHECK(time_of_all_reduce(world.split(world.rank() / 2)) >= 2 * (2ms + 20ms));
    CHECK(world.backend() == "shared memory, slowed to 8Mbit,2ms");
  });
  for (const char* bad :
       {"fast", "1Gbit,", "1GB,1us", "0Gbit", "1Gbit,-1us", "nanGbit", "1Gbit,5"}) {
    CHECK_ERROR(dist::spawn({.link = bad}, [](dist::ProcessGroup&) {}), "is not a link such as");
  }
}

TEST_CASE("ranks that wait for each other through background work are told") {
  CHECK_ERROR(dist::spawn(2,
                          [](dist::ProcessGroup& world) {
                            const dist::ProcessGroup other = world.split(0);
                            const dist::Work work =
                                (world.rank() == 0 ? world : other).barrier_async();
                            std::this_thread::sleep_for(50ms);  // So that the helper thread has it.
                            work.wait();
                          }),
              "each other");
}
