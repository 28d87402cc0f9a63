// Tests --epochs auto, and the checkpoints of runs on tables.

#include <algorithm>

#include "generated_tables.hpp"

using namespace lockstep;
using namespace test;

namespace {

/// The dates are in order, some sizes are missing, and the label is noisy.
std::string orders(int count = 100) {
  return table_of({"day", "size", "colour", "sold"}, count, [](int i) {
    const int size = i * 37 % 101;
    return Strings{date_after(3 * i), i % 11 == 4 ? "" : std::to_string(size),
                   i % 3 == 0 ? "red" : "blue", size + i * i % 60 > 75 ? "yes" : "no"};
  });
}

}  // namespace

TEST_CASE("a run stops after --patience epochs without a gain, and keeps the best weights") {
  const AutoTrainer trainer;
  const Outcome outcome = trainer.fit(orders(), {"--patience=4"});
  const Numbers losses = trainer.metric("validation_loss");
  const auto best = std::ranges::min_element(losses) - losses.begin() + 1;
  CHECK(std::ssize(losses) == best + 4);
  CHECK(outcome.out == has("the weights of epoch " + std::to_string(best) + ","));
  const StateDict kept = trainer.saved();
  const double test_loss = trainer.metric("test_loss").back();

  trainer.fit(orders(),
              {"--validation=0.15", "--schedule=constant", "--epochs", std::to_string(best)});
  CHECK(gap(trainer.saved(), kept) == 0);
  CHECK(trainer.metric("test_loss").back() == test_loss);
}

TEST_CASE("the test rows steer nothing") {
  const AutoTrainer trainer;
  const auto weights = [&](const std::string& rows) {
    trainer.fit(orders(), {"--patience=4", "--test-data",
                           trainer.write("test.csv", "day,size,colour,sold\n" + rows)});
    return trainer.saved();
  };
  CHECK(gap(weights("2022-01-01,99,red,yes\n"), weights("2025-01-01,900,blue,no\n")) == 0);
}

TEST_CASE("too few rows train for a fixed time, and impossible splits are refused") {
  const AutoTrainer trainer;
  CHECK(trainer.fit(orders(20)).out == has("--epochs 200"));
  check_refused(trainer.attempt(orders(), {"--epochs=auto", "--validation=0"}), "above 0");
  trainer.fit(orders(), {"--epochs=1", "--checkpoint", trainer / "state"});
  check_refused(trainer.attempt(orders(), {"--epochs=auto", "--checkpoint", trainer / "state"}),
                "--validation was '0'");
  check_refused(trainer.attempt(orders(), {"--epochs=often"}), "--epochs: 'often'");
}

TEST_CASE("a run in parts stops where an unbroken one does, with the settings that it began with") {
  const AutoTrainer unbroken;
  const Strings settings{"--patience=4", "--dropout=0.2", "--batch-size=20", "--weight-decay=0.3",
                         "--label-smoothing=0.2"};
  unbroken.fit(orders(), settings);

  const AutoTrainer parts;
  const std::string checkpoint = "--checkpoint=" + parts / "state";
  Strings first = settings;
  first.insert(first.end(), {checkpoint, "--max-steps=2"});
  parts.fit(orders(), first);
  for (const char* steps : {"--max-steps=8", "--max-steps=13", "--max-steps=9999"})
    CHECK(parts.fit(orders(), {checkpoint, steps}).err == "");
  CHECK(gap(parts.saved(), unbroken.saved()) == 0);
  CHECK(parts.metric("validation_loss") == unbroken.metric("validation_loss"));

  CHECK(parts.fit(orders(), {checkpoint}).out == has("done   0 steps"));
  CHECK(gap(parts.saved(), unbroken.saved()) == 0);
  check_refused(parts.attempt(orders(), {checkpoint, "--validation=0.3"}), "--validation was");
  check_refused(parts.attempt(orders(), {checkpoint, "--label-smoothing=0"}),
                "--label-smoothing was");
  check_refused(parts.attempt(orders(), {checkpoint, "--ignore=colour"}), "the training data was");
}

TEST_CASE("the kept weights do not depend on the ranks or the strategy, even if those change") {
  const AutoTrainer trainer;
  const Strings settings{"--optimizer=sgd", "--hidden=8,6", "--batch-size=24",
                         "--class-weight=balanced"};
  Strings flags = settings;
  flags.emplace_back("--max-steps=10");
  trainer.fit(orders(), flags);
  const StateDict alone = trainer.saved();
  const double loss = trainer.metric("validation_loss").back();

  const std::vector<Strings> strategies{
      {"--max-steps=2", "--ranks=3"},
      {"--max-steps=4", "--ranks=2", "--shard=optimizer"},
      {"--max-steps=7", "--ranks=4", "--tensor-parallel=2", "--pipeline=2"},
      {"--max-steps=10", "--ranks=3", "--shard=full"}};
  for (Strings command : strategies) {
    command.insert(command.begin(), {program_path("lockstep-mlp-split"), "--data",
                                     trainer / "data.csv", "--checkpoint", trainer / "state",
                                     "--save", trainer.model, "--metrics", trainer / "metrics"});
    command.insert(command.end(), settings.begin(), settings.end());
    const Outcome outcome = run(command);
    REQUIRE_MESSAGE(outcome.code == 0, outcome.err);
  }
  CHECK(gap(trainer.saved(), alone) <= 1e-6);
  CHECK(trainer.metric("validation_loss").back() == doctest::Approx(loss));
}

TEST_CASE("a small table gets one rank, unless the user asks for more") {
  const AutoTrainer trainer;
  const Strings command{program_path("lockstep-mlp"), "--data", trainer.write("data.csv", orders()),
                        "--max-steps=0"};
  CHECK(run(command).out == has("1 on cpu, 1 thread each"));
  CHECK(run(command, {"LOCKSTEP_RANKS=2"}).out == has("2 on cpu"));
}

// Never regenerate these two files. An earlier release wrote the checkpoint after 4 steps, and the
// model when the same command had resumed it.
TEST_CASE("a checkpoint without a description resumes with its own settings, split and scaling") {
  const AutoTrainer trainer;
  const std::filesystem::path models = source_path("tests/examples/mlp/models");
  std::filesystem::create_directory(trainer / "state");
  std::filesystem::copy_file(models / "orders-checkpoint-v1.safetensors",
                             trainer / "state/checkpoint.safetensors");
  const Strings flags{"--hidden=4", "--checkpoint", trainer / "state"};
  Strings part = flags;
  part.emplace_back("--max-steps=6");
  CHECK(trainer.fit(orders(), part).out == has("resume after step 4"));
  CHECK(trainer.fit(orders(), flags).out == has("epoch 10/10"));
  CHECK(gap(trainer.saved(), data::load_safetensors(models / "orders-v1.safetensors")) <= 1e-6);

  Trainer released;
  released.model = models / "orders-v1.safetensors";
  const Strings expected = released.predict(orders(5)).out.lines();
  REQUIRE(expected.size() == 6);
  CHECK(trainer.predict(orders(5)).out.lines() == expected);
}
