#pragma once

// Runs lockstep-cnn on a few generated images.

#include "distributed/launch/launchers.hpp"

namespace test {

struct CnnRuns : TempFolder {
  /// Writes IDX files of 8 by 8 pixels, in which each class is brighter than the one before.
  CnnRuns() {
    using namespace lockstep;
    manual_seed(5);
    for (const auto& [name, count] : {std::pair{"idx/train", 19}, {"idx/t10k", 6}}) {
      const Tensor labels = arange(3).expand({count, -1}).flatten().slice(0, 0, count);
      const Tensor images = rand({count, 8, 8}) * 60 + labels.view({-1, 1, 1}) * 90;
      write(name + std::string("-images-idx3-ubyte"), idx_bytes(images.to(DType::UInt8)));
      write(name + std::string("-labels-idx1-ubyte"), idx_bytes(labels.to(DType::UInt8)));
    }
  }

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

  /// Trains for two epochs, and returns what was saved. It uses SGD, since Adam would magnify the
  /// rounding errors in gradients that are nearly zero.
  lockstep::StateDict weights(const Strings& flags = {}) const {
    succeed(Strings{"--data", idx, "--width=2", "--epochs=2", "--batch-size=4", "--optimizer=sgd",
                    "--lr=0.01", "--save", saved} +
            flags);
    return lockstep::data::load_safetensors(saved);
  }

  /// Returns one figure from each line of the metrics file.
  Numbers figures(const std::string& name) const {
    const std::string key = '"' + name + "\":";
    Numbers found;
    for (const std::string& line : Text{read_file(metrics)}.lines())
      found.push_back(std::stod(line.substr(line.find(key) + key.size())));
    return found;
  }

  std::string program = "lockstep-cnn";
  Strings variables;
  std::string idx = *this / "idx";
  std::string saved = *this / "saved.safetensors";
  std::string metrics = *this / "metrics.jsonl";
};

}  // namespace test
