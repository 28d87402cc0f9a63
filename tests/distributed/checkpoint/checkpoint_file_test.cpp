#include <csignal>

#include <sys/resource.h>

#include "distributed/checkpoint/resumable_run.hpp"

using namespace lockstep;
using namespace test;
namespace fs = std::filesystem;

namespace {

constexpr const char* kFile = "checkpoint.safetensors";

}  // namespace

// The first release wrote this file, on 2 ranks after step 4. Never regenerate it: it proves that
// old checkpoints still open.
TEST_CASE("a checkpoint of format 1 opens, and goes on as an unbroken run does") {
  const TempFolder folder;
  fs::copy(source_path("tests/distributed/checkpoint/format-1") / kFile, folder.path());
  dist::spawn(2, [&](dist::ProcessGroup& world) {
    ResumableRun unbroken(world, folder / "unused");
    unbroken.train();
    ResumableRun resumed(world, folder.path());
    REQUIRE(resumed.checkpoint.restore());
    CHECK(resumed.steps == 4);
    CHECK(resumed.loader.position() == data::LoaderPosition{1, 4});
    resumed.train();
    CHECK(gap(resumed.net.state_dict(), unbroken.net.state_dict()) <= 1e-10);
    CHECK(resumed.own_sum.item() == unbroken.own_sum.item());
  });
}

TEST_CASE("a checkpoint with any byte changed, or cut short, is refused by name") {
  const TempFolder folder;
  dist::spawn(1, [&](dist::ProcessGroup& world) {
    dist::Checkpoint checkpoint(folder.path(), world);
    std::int64_t count = -7;
    checkpoint.track("count", count);
    checkpoint.track("pair", tensor({1.5F, 2.0F}));
    checkpoint.save();
    const std::string whole = read_file(folder / kFile);
    for (std::size_t i = 0; i < whole.size(); ++i) {
      INFO("byte ", i);
      std::string changed = whole;
      changed[i] ^= 1;
      for (const std::string& damaged : {changed, whole.substr(0, i)}) {
        folder.write(kFile, damaged);
        CHECK_ERROR(checkpoint.restore(), kFile);
      }
    }
    count = 0;
    folder.write(kFile, whole);
    CHECK(checkpoint.restore());
    CHECK(count == -7);

    data::save_safetensors(folder / kFile, {}, {{"lockstep-checkpoint", "2"}});
    CHECK_ERROR(checkpoint.restore(), "has format version '2'");
    CHECK_ERROR(dist::Checkpoint(folder / kFile, world), "cannot make the folder");
  });
}

TEST_CASE(
    "a disk that fills up during a save leaves the last checkpoint whole, and throws on all") {
  const TempFolder folder;
  dist::spawn(2, [&](dist::ProcessGroup& world) {
    ResumableRun run(world, folder.path());
    run.train(1);
    run.checkpoint.save();
    run.train(2);
    rlimit limit{};
    getrlimit(RLIMIT_FSIZE, &limit);
    world.barrier();
    if (const rlimit small{2000, limit.rlim_max}; world.rank() == 0) {
      std::signal(SIGXFSZ, SIG_IGN);
      setrlimit(RLIMIT_FSIZE, &small);
    }
    const Text error = error_of([&] { run.checkpoint.save(); });
    setrlimit(RLIMIT_FSIZE, &limit);
    CHECK(error == has("cannot write"));
    CHECK(run.checkpoint.restore());
    CHECK(run.steps == 1);
  });
  CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == 1);
}

TEST_CASE("a checkpoint between epochs loses none") {
  const TempFolder folder;
  dist::spawn(1, [&](dist::ProcessGroup& world) {
    const auto make = [] {
      return data::DataLoader(data::TensorDataset(arange(4)), data::RandomSampler(4));
    };
    const auto visit = [](const auto& loader, int until) {
      Numbers seen;
      for (auto epoch = loader.position().epoch; epoch < until; ++epoch) {
        for (const auto& [x] : loader.epoch(epoch)) seen.push_back(x.item());
      }
      return seen;
    };
    auto first = make();
    auto second = make();
    dist::Checkpoint saving(folder.path(), world);
    dist::Checkpoint restoring(folder.path(), world);
    saving.track("loader", first);
    restoring.track("loader", second);
    visit(first, 1);
    saving.save();
    restoring.restore();
    const Numbers rest = visit(second, 3);
    CHECK(rest.size() == 8);
    CHECK(rest == visit(first, 3));
  });
}
