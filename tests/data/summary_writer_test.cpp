#include "support/subprocess.hpp"

using namespace lockstep;
using namespace test;

#if LOCKSTEP_HAS_PROTOZERO
TEST_CASE("TensorBoard reads rank 0's curves, without the steps that a resumed run repeats") {
  const TempFolder folder;
  on_ranks(2, [&](const dist::ProcessGroup& world) {
    SummaryWriter first(folder / "run");
    for (int step = 0; step < 3; ++step)
      first.add_scalar("loss/tr\u00e4in", world.rank() + step, step);
    SummaryWriter resumed(folder / "run", {.purge_step = 2});
    resumed.add_scalar("loss/tr\u00e4in", tensor({0.5}), 2);
  });
  int files = 0;
  for (const auto& file : std::filesystem::directory_iterator(folder / "run")) {
    const std::string name = file.path().filename();
    CHECK(name.find_first_not_of("0123456789.", std::size("events.out.tfevents")) ==
          std::string::npos);
    ++files;
  }
  CHECK(files == 2);

  if (run({"sh", "-c", "command -v tensorboard"}).code != 0)
    return skip("tensorboard is not on the PATH");
  const Outcome read =
      run({"sh", "-c",
           "\"$(dirname \"$(readlink -e \"$(command -v tensorboard)\")\")/python\" -B \"$@\"", "-",
           source_path("tests/data/read_curves.py"), folder / "run"});
  CHECK_MESSAGE(read.code == 0, read.err);
  CHECK(read.out == "loss/tr\u00e4in [(0, 0.0), (1, 1.0), (2, 0.5)]\n");
}

TEST_CASE("a SummaryWriter names a wrong folder, tag or value") {
  const TempFolder folder;
  CHECK_ERROR(SummaryWriter(folder.write("file", "")), "cannot create");
  SummaryWriter writer(folder / "run");
  CHECK_ERROR(writer.add_scalar("", 1, 0), "empty");
  CHECK_ERROR(writer.add_scalar("caf\xe9", 1, 0), "not UTF-8");
  CHECK_ERROR(writer.add_scalar("loss", ones({2}), 0), "one element");
  std::filesystem::remove(folder / "run");
  CHECK_ERROR(writer.add_scalar("loss", 1, 0), "cannot write");
}

TEST_CASE("the trainer writes its curves with --tensorboard") {
  const TempFolder folder;
  const Outcome outcome = run({program_path("lockstep-mlp"), "--data", "generated", "--max-steps",
                               "3", "--ranks", "2", "--tensorboard", folder / "curves"});
  REQUIRE_MESSAGE(outcome.code == 0, outcome.err);
  const Text events{read_file(std::filesystem::directory_iterator(folder / "curves")->path())};
  CHECK(events == has("train_loss"));
  CHECK(events == has("test_accuracy"));
}
#else
TEST_CASE("without protozero, a SummaryWriter says what to install") {
  CHECK_ERROR(SummaryWriter("curves"), "libprotozero-dev");
  skip("Lockstep was built without protozero");
}
#endif
