// Saving in the background.

#include <sys/resource.h>

#include "distributed/checkpoint/toy_run.hpp"

using namespace lockstep;
using namespace test;
using dist::Checkpoint;
using dist::ProcessGroup;

namespace {

/// While it lives, a write of a checkpoint fails, because no file may grow beyond a few bytes.
class FullDisk {
 public:
  FullDisk() {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit small{100, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &small);
  }
  FullDisk(const FullDisk&) = delete;
  FullDisk& operator=(const FullDisk&) = delete;
  ~FullDisk() { setrlimit(RLIMIT_FSIZE, &before_); }

 private:
  rlimit before_{};
};

double weight_in(const TempFolder& folder, const std::string& file = "checkpoint.safetensors") {
  return data::load_safetensors(folder / file).at("model/a").item();
}

}  // namespace

TEST_CASE("save_async writes the bytes of save, whatever training does meanwhile") {
  const auto saved_by = [](void (Checkpoint::*save)(Checkpoint::CallSite) const) {
    const TempFolder folder;
    dist::spawn(3, [&](ProcessGroup& world) {
      manual_seed(1);
      dist::FullySharded model(nn::Linear(300, 301), world);
      optim::AdamW optimizer(model.parameters());
      Tensor own = full({2}, world.rank());
      Checkpoint checkpoint(folder.path(), world);
      checkpoint.track("model", model);
      checkpoint.track("optimizer", optimizer);
      checkpoint.track("own", own);
      for (int step = 0; step < 3; ++step) {
        optimizer.zero_grad();
        model(ones({2, 300})).square().mean().backward();
        optimizer.step();
        own += 1;
        if (step < 2) (checkpoint.*save)(Checkpoint::CallSite::current());
      }
    });
    return read_file(folder / "checkpoint.safetensors") +
           read_file(folder / "checkpoint-1.safetensors");
  };
  CHECK((saved_by(&Checkpoint::save_async) == saved_by(&Checkpoint::save)));
}

TEST_CASE("wait, restore and the destructor each wait for the write") {
  const TempFolder folder;
  dist::spawn(2, [&](ProcessGroup& world) {
    TwoWeights net;
    {
      Checkpoint checkpoint(folder.path(), world);
      checkpoint.track("model", net);
      const auto save_as = [&](double mark) {
        net.a.detach().fill_(mark);
        checkpoint.save_async();
        net.a.detach().fill_(-1);
      };
      save_as(1);
      checkpoint.wait();
      CHECK(weight_in(folder) == 1);
      save_as(2);
      CHECK(checkpoint.restore());
      CHECK(net.a.item() == 2);
      save_as(3);
    }
    if (world.rank() != 0) return;
    CHECK(weight_in(folder) == 3);
    CHECK(weight_in(folder, "checkpoint-1.safetensors") == 2);
    CHECK(std::distance(std::filesystem::directory_iterator(folder.path()), {}) == 2);
  });
}

TEST_CASE("a write that fails in the background is never lost, and keeps the old checkpoint") {
  for (const bool waits : {true, false}) {
    const TempFolder folder;
    std::optional<FullDisk> full;
    std::array<Text, 2> errors;
    const auto body = [&](TwoWeights& net, Checkpoint& checkpoint, ProcessGroup& world) {
      checkpoint.save();
      if (world.rank() == 0) full.emplace();
      net.a.detach().fill_(5);
      checkpoint.save_async();
      if (waits) errors.at(world.rank()) = error_of([&] { checkpoint.wait(); });
    };
    const Text at_end = error_of([&] { run_leg(folder, body, 2); });
    full.reset();
    for (const Text& error : errors) CHECK((waits ? error : at_end) == has("File too large"));
    if (waits) CHECK(at_end == "(nothing was thrown)");
    CHECK(weight_in(folder) == 0);
  }
}
