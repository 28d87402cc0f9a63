#pragma once

// Sample tables and helpers for the tests that run lockstep-mlp.

#include <array>

#include "support/subprocess.hpp"

namespace test {

using Rows = std::vector<Strings>;

/// A header and 60 rows. `length` decides the label, `kind`, and `soil` nearly does.
inline Rows plants() {
  constexpr std::array kKinds{"fern", "moss", "érable"};
  constexpr std::array kSoils{"clay", "sand", "peat"};
  Rows rows{{"length", "mass", "soil", "kind"}};
  for (int i = 0; i < 60; ++i) {
    rows.push_back({std::to_string(10 * (i % 3) + i % 4) + "." + std::to_string(i % 7),
                    std::to_string(1000 + i * 37 % 900), kSoils[(i + (i % 10 == 9 ? 1 : 0)) % 3],
                    kKinds[i % 3]});
  }
  return rows;
}

inline std::string csv(const Rows& rows, char delimiter = ',') {
  std::string text;
  for (const Strings& row : rows) {
    for (const std::string& cell : row) text += cell + delimiter;
    text.back() = '\n';
  }
  return text;
}

/// Runs the trainer in a folder of its own.
struct Trainer : TempFolder {
  static Outcome with(const Strings& flags) {
    Strings all{program_path("lockstep-mlp"), "--device=cpu", "--ranks=1", "--threads=1"};
    all.insert(all.end(), flags.begin(), flags.end());
    return run(all);
  }

  Outcome train(const std::string& content, Strings flags = {},
                const std::string& name = "data.csv") const {
    flags.insert(flags.begin(), {"--data", write(name, content), "--save", model, "--hidden=8",
                                 "--batch-size=16", "--epochs=60"});
    return with(flags);
  }

  lockstep::StateDict weights(const std::string& content, const Strings& flags = {}) const {
    const Outcome outcome = train(content, flags);
    REQUIRE_MESSAGE(outcome.code == 0, outcome.err);
    return lockstep::data::load_safetensors(model);
  }

  Outcome predict(const std::string& content, Strings flags = {}) const {
    flags.insert(flags.end(), {"--load", model, "--predict", write("new.csv", content)});
    return with(flags);
  }

  std::string model = *this / "model.safetensors";
};

}  // namespace test
