#include <chrono>
#include <cmath>
#include <map>
#include <thread>

#include <nlohmann/json.hpp>

#include "support/subprocess.hpp"

using namespace lockstep;
using namespace test;
using namespace std::chrono_literals;

namespace {

/// Counts the spans in a trace file, by process and by name.
std::map<int, std::map<std::string, int>> spans_in(const std::string& path) {
  std::map<int, std::map<std::string, int>> counts;
  for (const auto& event : nlohmann::json::parse(read_file(path))) {
    if (event.at("ph") == "X" && event.at("dur") >= 0) ++counts[event.at("pid")][event.at("name")];
  }
  return counts;
}

/// Runs the matching test cases again, in a process with tracing on.
Outcome run_traced(const std::string& cases, const std::string& path) {
  return run({"/proc/self/exe", "--test-case=" + cases}, {"LOCKSTEP_TRACE=" + path});
}

/// Returns how deeply the spans of each track nest. It reads times as doubles, as a trace viewer
/// does. The test fails if a viewer would drop a span for overlapping another.
std::map<std::string, int> depths_in(const std::string& path) {
  std::map<std::pair<int, int>, std::string> names;
  std::map<std::pair<int, int>, std::vector<std::pair<std::int64_t, std::int64_t>>> tracks;
  for (const auto& event : nlohmann::json::parse(read_file(path))) {
    const std::pair<int, int> track(event.at("pid"), event.at("tid"));
    // Perfetto reorders spans whose process and thread ids are equal.
    if (event.at("ph") == "X") REQUIRE(track.first != track.second);
    const auto time = [&](const char* key) { return std::llround(1e3 * double(event.at(key))); };
    if (event.at("ph") == "M") {
      names[track] = event.at("args").at("name");
    } else {
      tracks[track].emplace_back(time("ts"), time("ts") + time("dur"));
    }
  }
  std::map<std::string, int> depths;
  int overlapping = 0;
  for (auto& [track, spans] : tracks) {
    std::ranges::sort(spans, {}, [](auto span) { return std::pair(span.first, -span.second); });
    int& depth = depths[names.at({track.first, 0}) + ": " + names.at(track)];
    std::vector<std::int64_t> ends;
    for (const auto& [start, end] : spans) {
      while (!ends.empty() && ends.back() <= start) ends.pop_back();
      if (!ends.empty() && end > ends.back()) ++overlapping;
      ends.push_back(end);
      depth = std::max(depth, static_cast<int>(ends.size()));
    }
  }
  CHECK(overlapping == 0);
  return depths;
}

}  // namespace

TEST_CASE("LOCKSTEP_TRACE gets every rank of any program, and replaces an old file") {
  const TempFolder folder;
  const std::string trace = folder.write("trace.json", R"([{"args":{"name":"old"}}])");
  REQUIRE(run({program_path("managed-ddp"), folder / "net"},
              {"LOCKSTEP_RANKS=3", "LOCKSTEP_TRACE=" + trace})
              .code == 0);
  auto counts = spans_in(trace);
  CHECK(counts.size() == 3);
  // A "waiting" span lies inside "backward".
  CHECK(depths_in(trace).at("rank 2 (shared memory): program") == 2);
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
    const TraceScope not_utf8("caf\xe9 \xc0\x80 \xed\xa0\x80 € 😀 \xf0\x9f");
    return;
  }
  const TempFolder folder;
  run_traced("a program without ranks*", folder / "trace");
  CHECK(spans_in(folder / "trace").begin()->second ==
        std::map<std::string, int>{{"a \"name\"\n that is cut after ééééé", 1},
                                   {"forward", 1},
                                   {"caf� �� ��� € 😀 �", 1}});
  const Outcome refused = run_traced("a program without ranks*", folder / "no/such");
  CHECK(refused.code != 0);
  CHECK(refused.out == has("[LOCKSTEP_TRACE] cannot write"));
}

TEST_CASE("a trace stays where it was asked for when the program changes its folder") {
  if (std::getenv("LOCKSTEP_TRACE") != nullptr) {
    const TraceScope scope("moving");
    std::filesystem::current_path("inner");
    return;
  }
  const TempFolder folder;
  std::filesystem::create_directory(folder / "inner");
  const std::filesystem::path before = std::filesystem::current_path();
  std::filesystem::current_path(folder / ".");
  run_traced("a trace stays*", "trace");
  std::filesystem::current_path(before);
  CHECK(spans_in(folder / "trace").size() == 1);
}

TEST_CASE("calls that run side by side get tracks of their own") {
  if (std::getenv("LOCKSTEP_TRACE") != nullptr) {
    dist::spawn(2, [](dist::ProcessGroup& world) {
      // Rank 1 takes part in the opposite order, so the operations overlap on rank 0.
      const dist::ProcessGroup other = world.split(0);
      if (world.rank() == 1) {
        other.barrier();
        world.barrier();
        return;
      }
      const dist::Work first = world.barrier_async();
      std::this_thread::sleep_for(300ms);  // Let the helper thread start the work.
      other.barrier();
      first.wait();
    });
    return;
  }
  const TempFolder folder;
  REQUIRE(run_traced("calls that run side*", folder / "trace").code == 0);
  CHECK(spans_in(folder / "trace").size() == 2);  // Only the two ranks are traced.
  const auto depths = depths_in(folder / "trace");
  CHECK(depths.at("rank 0 (shared memory): collectives") == 1);
  CHECK(depths.at("rank 0 (shared memory): collectives (2)") == 1);
}

TEST_CASE("threads that are not ranks are kept apart in a trace while both live") {
  if (std::getenv("LOCKSTEP_TRACE") != nullptr) {
    const TraceScope scope("main");
    for (int i = 0; i < 5; ++i) std::thread([] { const TraceScope inner("helper"); }).join();
    return;
  }
  const TempFolder folder;
  run_traced("threads that are not ranks*", folder / "trace");
  CHECK(depths_in(folder / "trace") ==
        std::map<std::string, int>{{"outside ranks: program", 1},
                                   {"outside ranks, thread 2: program", 1}});
}

TEST_CASE("a job that fails leaves a trace of every rank") {
  if (std::getenv("LOCKSTEP_TRACE") != nullptr) {
    dist::spawn(3, [](dist::ProcessGroup& world) {
      const TraceScope scope("mine");
      world.barrier();
      if (world.rank() == 1) throw std::runtime_error("on purpose");
      world.barrier();
    });
    return;
  }
  const TempFolder folder;
  CHECK(run_traced("a job that fails*", folder / "trace").out == has("on purpose"));
  auto counts = spans_in(folder / "trace");
  for (int rank = 0; rank < 3; ++rank) CHECK(counts[rank]["mine"] == 1);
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

// A sleep never ends early, so these lower bounds hold on any machine.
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
  CHECK_ERROR(
      dist::spawn(2,
                  [](dist::ProcessGroup& world) {
                    const dist::ProcessGroup other = world.split(0);
                    const dist::Work work = (world.rank() == 0 ? world : other).barrier_async();
                    std::this_thread::sleep_for(50ms);  // Let the helper thread start the work.
                    work.wait();
                  }),
      "each other");
}
