// Which checkpoints a folder keeps, and which of them a run may replace.

#include "distributed/checkpoint/toy_run.hpp"

using namespace lockstep;
using namespace test;
using dist::Checkpoint;
using dist::ProcessGroup;

namespace {

/// Restores on 2 ranks, saves with each of `marks` as the weight, and returns the restored weight.
double restore_and_save(const TempFolder& folder, const Numbers& marks = {}) {
  double restored = 0;
  const auto body = [&](TwoWeights& net, Checkpoint& checkpoint, ProcessGroup& world) {
    checkpoint.restore();
    if (world.rank() == 1) restored = net.a.item();
    for (const double mark : marks) {
      net.a.detach().fill_(mark);
      checkpoint.save();
    }
  };
  run_leg(folder, body, 2);
  return restored;
}

double mark_in(const TempFolder& folder, const std::string& file) {
  return data::load_safetensors(folder / file).at("model/a").item();
}

void flip_last_byte(const TempFolder& folder, const std::string& file) {
  std::string bytes = read_file(folder / file);
  bytes.back() ^= 1;
  folder.write(file, bytes);
}

}  // namespace

TEST_CASE("a folder keeps as many of the newest checkpoints as it is told to") {
  for (const int keep : {1, 2, 3}) {
    const TempFolder folder;
    dist::spawn(1, [&](ProcessGroup& world) {
      Checkpoint checkpoint = keep == 2 ? Checkpoint(folder.path(), world)
                                        : Checkpoint(folder.path(), world, {.keep = keep});
      TwoWeights tracked;
      checkpoint.track("model", tracked);
      for (int mark = 1; mark <= 4; ++mark) {
        tracked.a.detach().fill_(mark);
        checkpoint.save();
      }
      CHECK_ERROR(Checkpoint(folder.path(), world, {.keep = 0}), "keep is 0");
    });
    CHECK(std::distance(std::filesystem::directory_iterator(folder.path()), {}) == keep);
    for (int age = 1; age < keep; ++age)
      CHECK(mark_in(folder, "checkpoint-" + std::to_string(age) + ".safetensors") == 4 - age);
  }
}

TEST_CASE("a damaged checkpoint gives way to the older one, and does not replace it") {
  const TempFolder folder;
  restore_and_save(folder, {1, 2});
  flip_last_byte(folder, "checkpoint.safetensors");
  CHECK(restore_and_save(folder, {3}) == 1);
  CHECK(mark_in(folder, "checkpoint-1.safetensors") == 1);
  CHECK(restore_and_save(folder) == 3);

  data::save_safetensors(folder / "checkpoint.safetensors", {}, {{"lockstep-checkpoint", "99"}});
  CHECK_ERROR(restore_and_save(folder), "has format version '99'");
  std::filesystem::remove(folder / "checkpoint.safetensors");
  CHECK(restore_and_save(folder) == 1);
  folder.write("checkpoint.safetensors", "cut short");
  CHECK(restore_and_save(folder) == 1);
  flip_last_byte(folder, "checkpoint-1.safetensors");
  CHECK_ERROR(restore_and_save(folder), "checkpoint-1.safetensors' is damaged");
}

TEST_CASE("a run does not replace a checkpoint that it has not restored") {
  const TempFolder folder;
  restore_and_save(folder, {1000});
  const auto body = [](TwoWeights&, Checkpoint& checkpoint, ProcessGroup&) {
    CHECK_ERROR(checkpoint.save(), "call restore() first");
  };
  run_leg(folder, body, 2);
  CHECK(restore_and_save(folder) == 1000);
}

TEST_CASE("a resumed run may replace its best model, which needs no optimizer") {
  const TempFolder folder;
  const TempFolder for_best;
  for (int leg = 0; leg < 3; ++leg) {
    run_leg(folder, [&](TwoWeights& net, Checkpoint& checkpoint, ProcessGroup& world) {
      optim::SGD optimizer(net.parameters(), {.lr = 1, .momentum = 0.5});
      checkpoint.track("optimizer", optimizer);
      Checkpoint best(for_best.path(), world);
      best.track("model", net);
      if (leg == 2) best.restore();
      checkpoint.restore();
      step_on_one(net, optimizer);
      best.save();
      checkpoint.save();
    });
  }
  CHECK(mark_in(for_best, "checkpoint.safetensors") == -4.25);
}

TEST_CASE("a run may make a new Checkpoint for each save") {
  const TempFolder folder;
  dist::spawn(1, [&](ProcessGroup& world) {
    const auto save = [&](TwoWeights& net) {
      Checkpoint checkpoint(folder.path(), world);
      checkpoint.track("model", net);
      checkpoint.save();
    };
    TwoWeights net;
    save(net);
    save(net);
    TwoWeights of_other_run;
    CHECK_ERROR(save(of_other_run), "did not restore");
  });
}
