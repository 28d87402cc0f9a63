#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <lockstep/lockstep.hpp>

#include "grader/checks.hpp"
#include "grader/disk.hpp"
#include "grader/toy.hpp"

namespace course::checks {
namespace {

constexpr std::int64_t kShardElements = 200;

/// Names the state of a whole job. A run that is resumed may reach a step again with other values,
/// so the values have a seed of their own.
struct Version {
  Tensor shard(int rank) const {
    manual_seed(100 * seed + rank);
    return randn({kShardElements + rank});
  }

  std::int64_t step;
  int seed;
};
using Versions = std::vector<std::optional<Version>>;

/// A folder to load from, and what may come out of it.
struct Loading {
  Failure failure(const std::string& happened) const {
    std::vector<std::string> names, wanted;
    names.reserve(files.size());
    for (const auto& [name, contents] : files)
      names.push_back(name + (contents.defined() ? "" : " (cut short)"));
    for (const auto& version : allowed)
      wanted.push_back(version ? fmt::format("all of step {}", version->step) : "nothing");
    return {fmt::format("every rank loads {}", fmt::join(wanted, ", or every rank loads ")),
            fmt::format("{}\nthe folder held [{}]", happened, fmt::join(names, ", ")), hint};
  }

  Files files;
  Versions allowed;
  std::string history;  ///< How the folder came to be.
  std::string hint;
};

/// Runs an answer on a number of ranks.
struct CheckpointJob {
  /// Saves into a folder that holds `files`, and returns the disk afterwards.
  std::shared_ptr<Disk> save_into(const Files& files, const Version& version,
                                  const std::string& history = "") const {
    auto disk = std::make_shared<Disk>(files);
    const auto body = [&](const Rank& rank) {
      rank.log.mark("save");
      save({version.step, version.shard(rank.number)}, Folder(disk, rank.number, rank.log),
           rank.world);
      return Tensors();
    };
    const RankResults results =
        on_ranks(ranks, body, fmt::format("{}the save of step {}", history, version.step));
    disk->expect_no_race();
    const char* hint =
        "Do not gather the shards. Each rank writes its own, so that all write at the same time.";
    expect_traffic(
        results, {"in a save, apart from a few numbers", 0, hint, 6, "A few barriers are enough."},
        "save");
    return disk;
  }

  /// Loads from each folder. Returns the version that the ranks get from each, and fails if they do
  /// not all get the same allowed one.
  Versions expect_loads(const std::vector<Loading>& loadings) const {
    // Starting ranks costs more than a load does, so one job does them all.
    Versions versions;
    std::shared_ptr<Disk> disk;
    std::vector<Tensors> loaded(ranks);
    const auto body = [&](const Rank& rank) {
      for (const Loading& loading : loadings) {
        if (rank.number == 0) {
          begin_case(fmt::format("{}, {}then a load", counted(ranks, "rank"), loading.history));
          disk = std::make_shared<Disk>(loading.files);
        }
        rank.unlogged.barrier();
        const std::optional<State> state = load(Folder(disk, rank.number, rank.log), rank.world);
        loaded[rank.number] = state ? Tensors{tensor({state->step}), state->shard} : Tensors();
        rank.unlogged.barrier();
        if (rank.number != 0) continue;
        disk->expect_no_race();
        versions.push_back(version_of(loaded, loading));
      }
      return Tensors();
    };
    try {
      on_ranks(ranks, body);
    } catch (const dist::CollectiveError&) {
      throw;  // It has a hint of its own.
    } catch (const Error& error) {
      throw loadings.at(versions.size())
          .failure(std::string("load threw an exception: ") + error.what());
    }
    return versions;
  }

  std::optional<Version> version_of(const std::vector<Tensors>& loaded,
                                    const Loading& loading) const {
    for (const auto& version : loading.allowed) {
      int right = 0;
      for (int rank = 0; rank < ranks; ++rank) right += is(loaded[rank], version, rank) ? 1 : 0;
      if (right == ranks) return version;
    }
    std::string found;
    for (int rank = 0; rank < ranks; ++rank)
      found += (rank == 0 ? "" : "\n") + describe(loaded[rank], loading.allowed, rank);
    throw loading.failure(found);
  }

  static bool is(const Tensors& loaded, const std::optional<Version>& version, int rank) {
    if (loaded.empty() || !version) return loaded.empty() && !version;
    return loaded[0].item<std::int64_t>() == version->step && loaded[1].defined() &&
           equal(loaded[1], version->shard(rank));
  }

  static std::string describe(const Tensors& loaded, const Versions& allowed, int rank) {
    if (loaded.empty()) return fmt::format("rank {} got nothing", rank);
    std::string shard = "a shard that is not the one that it saved";
    for (const auto& version : allowed) {
      if (version && loaded[1].defined() && equal(loaded[1], version->shard(rank)))
        shard = fmt::format("its shard of step {}", version->step);
    }
    return fmt::format("rank {} got step {}, with {}", rank, loaded[0].item<std::int64_t>(), shard);
  }

  Save save;
  Load load;
  int ranks;
};

std::string killed(const Version& version, const Kill& kill) {
  return fmt::format("the save of step {} is killed when {}; ", version.step, kill.moment);
}

/// Returns the likely mistake, if loading fails after this kill.
std::string blame(const Kill& kill, const Files& before) {
  const auto says = [&](const char* words) { return kill.moment.find(words) != std::string::npos; };
  const bool damaged_old_file = std::ranges::any_of(kill.files, [&](const auto& file) {
    return !file.second.defined() && before.contains(file.first) && before.at(file.first).defined();
  });
  if (damaged_old_file) {
    return "A file of the last checkpoint is overwritten in place. Give new shards new names, and "
           "replace a file only by renaming a finished one.";
  }
  if (says("removed")) {
    return "The old checkpoint is removed while load may still need it. Remove it only when every "
           "rank knows that the new one is complete.";
  }
  if (says("was writing")) {
    return "load trusts a file that is not finished. Let a small file say which checkpoint is "
           "complete. Write it last, under another name, and then rename it.";
  }
  return "The new checkpoint counts before all of it is there. Wait at a barrier until every rank "
         "has written its shard, and then let one rank switch to it with one rename.";
}

/// Saves `next` after `current`, and checks a load after every possible kill. Calls `then` with
/// each kill and the version that it has left.
void kill_everywhere(
    const CheckpointJob& job, const Files& files, const std::optional<Version>& current,
    const Version& next, const std::string& history = "",
    const std::function<void(const Kill&, const std::optional<Version>&)>& then = {}) {
  const auto disk = job.save_into(files, next, history);
  job.expect_loads(
      {{disk->files,
        {next},
        fmt::format("{}the save of step {}; ", history, next.step),
        history.empty() ? "load must return the step and this rank's shard from the latest save."
                        : "Files that a killed save has left are in the way. A save must write all "
                          "of its files again, whatever is there."}});
  job.expect_loads(
      {{files,
        {current},
        fmt::format("{}the save of step {} is killed before it begins; ", history, next.step),
        "load must take everything from the folder. No variable outlives a job that is killed."}});
  const std::vector<Kill> kills = disk->kills();
  std::vector<Loading> loadings;
  loadings.reserve(kills.size());
  for (const Kill& kill : kills)
    loadings.push_back(
        {kill.files, {current, next}, history + killed(next, kill), blame(kill, files)});
  const Versions left = job.expect_loads(loadings);
  for (std::size_t i = 0; then && i < kills.size(); ++i) then(kills[i], left[i]);
}

Files after_saves(const CheckpointJob& job, const std::vector<int>& steps) {
  Files files;
  for (const int step : steps) {
    files = job.save_into(files, {step, step})->files;
    job.expect_loads(
        {{files,
          {Version{step, step}},
          fmt::format("the save of step {}; ", step),
          "load must return the step and this rank's shard from the latest save. If you "
          "sort names, note that \"100\" comes before \"20\"."}});
  }
  return files;
}

void check_resumed_run(const CheckpointJob& job) {
  const auto go_on = [&](const Kill& kill, const std::optional<Version>& left) {
    kill_everywhere(job, kill.files, left, {left->step + 10, 1}, killed({20, 20}, kill));
  };
  kill_everywhere(job, after_saves(job, {10}), Version{10, 10}, {20, 20}, "", go_on);
}

void check_disk_use(const CheckpointJob& job) {
  const Files files = after_saves(job, {10, 20, 30, 40, 50, 60});
  std::int64_t elements = 0;
  for (const auto& [name, contents] : files) elements += contents.numel();
  const double checkpoints = static_cast<double>(elements) / (kShardElements * job.ranks);
  if (checkpoints >= 1 && checkpoints < 2.5) return;
  throw Failure(
      "after 6 saves, the folder holds 1 or 2 checkpoints",
      fmt::format("it holds {:.0f}, in {}", checkpoints, counted(std::ssize(files), "file")),
      checkpoints < 1
          ? "The shards must be in the folder. No variable outlives a job that is killed."
          : "The disk would fill up. Remove the old shards once the new checkpoint is complete.");
}

/// Saves and loads in one job. No collective lies between two calls unless the answer makes one, so
/// the end of one call can race with the start of the next.
void check_calls_in_a_row(const CheckpointJob& job) {
  const auto run_on = [&](const std::shared_ptr<Disk>& disk) {
    const auto body = [&](const Rank& rank) {
      const Folder folder(disk, rank.number, rank.log);
      for (const int step : {10, 20, 30}) {
        job.save({step, Version{step, step}.shard(rank.number)}, folder, rank.world);
        // These barriers begin no phase. They only keep the verdict from depending on timing.
        rank.unlogged.barrier();
        if (step != 20) continue;
        job.load(folder, rank.world);
        rank.unlogged.barrier();
      }
      return Tensors();
    };
    on_ranks(job.ranks, body, "one job saves step 10, saves step 20, loads, and saves step 30");
  };
  try {
    const auto first = std::make_shared<Disk>(Files()), second = std::make_shared<Disk>(Files());
    run_on(first);
    second->foresee(*first);
    run_on(second);
  } catch (Failure& failure) {
    // The same saves have passed as separate jobs, so the race lies between two calls.
    failure.hint =
        "One rank can be in its next save or load while another is still in this call. After a "
        "call's last barrier, a rank may change only its own files. Or end the call with a "
        "barrier.";
    throw;
  }
}

}  // namespace

Checks checkpoint(Save save, Load load) {
  const auto on_1_to_3_ranks = [=](void (*check)(const CheckpointJob&)) {
    return [=] {
      for (const int ranks : {1, 2, 3}) check({save, load, ranks});
    };
  };
  return {
      {"load returns the latest save, or nothing", on_1_to_3_ranks([](const CheckpointJob& job) {
         job.expect_loads({{{},
                            {std::nullopt},
                            "an empty folder; ",
                            "load must return std::nullopt if nothing has been saved."}});
         after_saves(job, {0, 20, 100});
       })},
      {"a kill during the first save leaves all of it or nothing",
       on_1_to_3_ranks(
           [](const CheckpointJob& job) { kill_everywhere(job, {}, std::nullopt, {10, 10}); })},
      {"a kill during a later save leaves the old checkpoint or the new one",
       on_1_to_3_ranks([](const CheckpointJob& job) {
         kill_everywhere(job, after_saves(job, {10}), Version{10, 10}, {20, 20});
         kill_everywhere(job, after_saves(job, {10, 20}), Version{20, 20}, {30, 30});
       })},
      {"a resumed run can save again, and survives a second kill",
       [=] { check_resumed_run({save, load, 2}); },
       "A killed save leaves files behind, and some are cut short. The next save must not read "
       "those."},
      {"old checkpoints are removed, and a save does not race with the next call", [=] {
         on_1_to_3_ranks(check_disk_use)();
         check_calls_in_a_row({save, load, 2});
       }}};
}

}  // namespace course::checks
