// Failure and resume: a rank is killed, and the job goes on from its checkpoint
//
// The ranks are processes here, because a thread cannot be killed by itself. The program starts
// itself once for each job, with the arguments FOLDER RANKS MODE.

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <string>

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lesson.hpp"

using namespace lesson;

namespace fs = std::filesystem;

constexpr int kSteps = 40;
constexpr int kSaveEvery = 10;
constexpr int kKillAt = 27;

void train(const fs::path& folder, const std::string& mode, const dist::ProcessGroup& world) {
  nn::Sequential net = make_model();
  dist::DistributedDataParallel model(net, world);
  optim::SGD optimizer(net.parameters(), {.lr = 0.1, .momentum = 0.9});
  const StateDict no_momentum = optimizer.state_dict().clone();
  int step = 0;  // It also says which batch comes next.

  dist::Checkpoint checkpoint(folder / "checkpoints", world);
  checkpoint.track("model", net);
  checkpoint.track("optimizer", optimizer);
  checkpoint.track("step", step);
  checkpoint.restore();
  if (mode == "forget-momentum") optimizer.load_state_dict(no_momentum);
  const int first_step = step;
  if (world.rank() == 0) std::printf("  %d ranks start at step %d.\n", world.size(), step);

  while (step < kSteps) {
    std::fflush(stdout);
    if (mode == "kill" && step == kKillAt && world.rank() == 1) std::raise(SIGKILL);
    const Batch mine = make_batch(48, step).share_of(world);
    optimizer.zero_grad();
    model.backward(loss_on(mine, model), mine.x.size(0));
    optimizer.step();
    if (++step % kSaveEvery == 0) checkpoint.save();
  }
  if (world.rank() != 0) return;
  data::save_safetensors(folder / "result", {{"weights", pack(net.parameters())},
                                             {"first step", tensor({first_step})}});
}

/// Runs one job to its end, and returns whether it has succeeded.
bool run_job(const char* title, const fs::path& folder, int ranks, const std::string& mode = "-") {
  std::printf("%s\n", title);
  std::fflush(stdout);
  std::vector<std::string> words{fs::read_symlink("/proc/self/exe"), folder, std::to_string(ranks),
                                 mode};
  std::vector<char*> arguments{words[0].data(), words[1].data(), words[2].data(), words[3].data(),
                               nullptr};
  pid_t job = 0;
  int status = 0;
  return posix_spawn(&job, arguments[0], nullptr, nullptr, arguments.data(), environ) == 0 &&
         waitpid(job, &status, 0) == job && status == 0;
}

void compare_jobs(const fs::path& top) {
  const auto finish = [&](const char* title, const char* name, int ranks, const char* mode = "-") {
    if (!run_job(title, top / name, ranks, mode)) throw Error("the job has failed");
    return data::load_safetensors(top / name / "result");
  };
  const Tensor unbroken = finish("A job that is not disturbed:", "unbroken", 2).at("weights");
  const bool survived = run_job("A job in which rank 1 is killed:", top / "killed", 2, "kill");
  fs::copy(top / "killed", top / "three", fs::copy_options::recursive);
  fs::copy(top / "killed", top / "forgetful", fs::copy_options::recursive);
  const StateDict resumed = finish("The same job again:", "killed", 2);
  const StateDict on_three = finish("Or on three ranks:", "three", 3);
  const StateDict forgetful = finish("Or without the momentum:", "forgetful", 2, "forget-momentum");

  const auto error = [&](const StateDict& run) { return distance(run.at("weights"), unbroken); };
  std::printf("\nDistance from the undisturbed weights: %.2g, %.2g and %.2g\n", error(resumed),
              error(on_three), error(forgetful));
  claim(!survived, "one dead rank ends the whole job, and nothing hangs");
  claim(resumed.at("first step").item<int>() == kKillAt - kKillAt % kSaveEvery,
        "only the steps since the last checkpoint are lost");
  claim(equal(resumed.at("weights"), unbroken), "the resumed job ends with the same bits");
  claim(error(on_three) < kRounding, "on another number of ranks, only the rounding differs");
  claim(error(forgetful) > 100 * kRounding, "the weights alone are not enough to resume");
}

int main(int argc, char** argv) {
  if (argc == 4) {
    return dist::run({.ranks = std::stoi(argv[2]), .device = DeviceType::CPU, .threads = 1},
                     [&](dist::ProcessGroup& world) { train(argv[1], argv[3], world); });
  }
  std::string top = fs::temp_directory_path() / "lockstep-lesson-XXXXXX";
  if (mkdtemp(top.data()) == nullptr) throw Error("cannot make the folder " + top);
  try {
    compare_jobs(top);
  } catch (const std::exception& error) {
    claim(false, error.what());
  }
  fs::remove_all(top);
  return exit_code;
}
