#pragma once

// Runs lockstep-gpt on the text that reference/make_gpt.py trained on.

#include "distributed/launch/launchers.hpp"

namespace test {

/// A text that reference/make_gpt.py has stored as bytes.
inline std::string gpt_text(const std::string& name) {
  const auto bytes = reference("gpt").at(name).to_vector<std::uint8_t>();
  return {bytes.begin(), bytes.end()};
}

/// The sizes of the character model in reference/make_gpt.py.
inline const Strings kSmallGpt{"--context=16", "--width=32", "--layers=2", "--heads=2"};

struct GptRuns : TempFolder {
  Outcome attempt(const Strings& flags) const {
    return run(Strings{program_path(program), "--ranks=1", "--threads=1"} + flags, variables);
  }
  Outcome succeed(const Strings& flags) const {
    Outcome outcome = attempt(flags);
    REQUIRE_MESSAGE(outcome.code == 0, outcome.err);
    return outcome;
  }
  /// Returns the error of a run that must fail.
  Text refusal(const Strings& flags) const {
    const Outcome outcome = attempt(flags);
    CHECK(outcome.code != 0);
    return outcome.err;
  }

  /// Trains without dropout, and returns each step's loss. Every step is an epoch of its own.
  Numbers losses(int steps, int batch, const Strings& flags) const {
    const std::string rows = std::to_string(batch);
    succeed(Strings{"--data", text, "--dropout=0", "--tokens=0", "--epochs", std::to_string(steps),
                    "--batch-size", rows, "--samples-per-epoch", rows, "--metrics", metrics} +
            flags);
    const std::string key = "\"train_loss\":";
    Numbers found;
    for (const std::string& line : Text{read_file(metrics)}.lines())
      found.push_back(std::stod(line.substr(line.find(key) + key.size())));
    return found;
  }

  /// Trains a character model with dropout for two epochs of 4 steps, and returns what it saved.
  /// An epoch's last batch has one sample. It uses SGD, since Adam would turn the rounding errors
  /// in the keys' bias, whose gradient is zero, into whole steps.
  lockstep::StateDict weights(const Strings& flags = {}) const {
    succeed(kSmallGpt +
            Strings{"--data", text, "--epochs=2", "--batch-size=5", "--samples-per-epoch=16",
                    "--test-share=0.02", "--optimizer=sgd", "--tokens=3", "--save", saved} +
            flags);
    return lockstep::data::load_safetensors(saved + "/model.safetensors");
  }

  std::string program = "lockstep-gpt";
  Strings variables;
  std::string text = write("squares.txt", gpt_text("squares"));
  std::string metrics = *this / "metrics.jsonl";
  std::string saved = *this / "saved";
};

}  // namespace test
