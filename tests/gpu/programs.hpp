#pragma once

// Helpers that run the trainer on real or simulated GPUs, and compare what it saves.

#include "distributed/launch/launchers.hpp"

namespace test {

/// Returns a command that runs `program` on this process's GPUs, which its ranks may share.
inline Strings on_own_gpus(const std::string& program) {
  Strings command{"env", "-u", "CUDA_VISIBLE_DEVICES", "LOCKSTEP_SHARE_GPU=1"};
  for (const std::string name : {"CUDA_VISIBLE_DEVICES", "LOCKSTEP_SIM_GPUS"}) {
    if (const char* value = std::getenv(name.c_str())) command.push_back(name + "=" + value);
  }
  return command + Strings{program_path(program)};
}

/// The flags for ten steps with dropout. One of the batches is short.
inline Strings brief_flags(const SmallImages& folder) {
  return {"--data",          folder.path(),    "--hidden=15,11", "--dropout=0.2",
          "--batch-size=10", "--max-steps=10", "--save",         folder / "w"};
}

inline Outcome train_briefly(const Strings& trainer, const SmallImages& folder,
                             const Strings& flags, const Strings& variables = {}) {
  Outcome outcome = run(trainer + brief_flags(folder) + flags, variables);
  REQUIRE_MESSAGE(outcome.code == 0, outcome.err);
  return outcome;
}

inline lockstep::StateDict weights_of(const Strings& trainer, const SmallImages& folder,
                                      const Strings& flags, const Strings& variables = {}) {
  train_briefly(trainer, folder, flags, variables);
  return lockstep::data::load_safetensors(folder / "w");
}

}  // namespace test
