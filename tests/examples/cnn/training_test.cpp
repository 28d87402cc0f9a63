// Tests the training loop of lockstep-cnn, on IDX files.

#include "cnn_runs.hpp"

using namespace lockstep;
using namespace test;

TEST_CASE("the small CNN learns, and its saved model gets the same score") {
  const CnnRuns runs;
  const Outcome trained =
      runs.succeed({"--data", runs.idx, "--width=4", "--epochs=15", "--batch-size=6", "--save",
                    runs.saved, "--metrics", runs.metrics, "--report", runs / "report.html"});
  CHECK(trained.out == has("19 training and 6 test samples"));
  CHECK(runs.figures("test_accuracy").back() == 1);
  CHECK(runs.figures("epoch").back() == 15);
  CHECK(Text{read_file(runs / "report.html")} == has("lockstep-cnn"));
  const Outcome scored =
      runs.succeed({"--load", runs.saved, "--evaluate", "--data", runs.idx, "--ranks=2"});
  CHECK(scored.out == has("accuracy 100.00% (baseline 33.33%)"));
}

TEST_CASE("several ranks train the CNN that one rank trains") {
  const CnnRuns runs;
  const StateDict expected = runs.weights({"--augment=flip"});
  CHECK(gap(runs.weights(), expected) > 1e-3);
  // On four ranks, one gets no rows of the last batch.
  for (const Strings& flags :
       {Strings{"--ranks=2"}, {"--ranks=2", "--shard=optimizer"}, {"--ranks=4", "--shard=full"}}) {
    INFO(flags.back());
    CHECK(gap(runs.weights(flags + Strings{"--augment=flip"}), expected) <= 1e-5);
  }
  CHECK(gap(runs.weights({"--accumulate=2", "--ranks=2"}), runs.weights({"--accumulate=2"})) <=
        1e-5);
}

TEST_CASE("the CNN says that --accumulate changes its result") {
  const CnnRuns runs;
  CHECK(gap(runs.weights({"--accumulate=2"}), runs.weights()) > 1e-3);
  CHECK(runs.succeed({"--help"}).out == has("--accumulate changes the result"));
  CHECK(runs.succeed({"--data", runs.idx, "--width=4", "--epochs=1", "--accumulate=2"}).err ==
        has("the result depends on --accumulate"));
}

TEST_CASE("the CNN trains in bfloat16") {
  const CnnRuns runs;
  const double difference = gap(runs.weights({"--precision=bf16"}), runs.weights());
  CHECK(difference > 0);
  CHECK(difference < 0.05);
}

TEST_CASE("a resumed CNN equals one that was not interrupted") {
  const CnnRuns runs;
  // Batches of 6 leave one image over, which is left out.
  for (const std::string batch : {"4", "6"}) {
    const Strings recipe{"--optimizer=adamw", "--augment=flip", "--batch-size", batch};
    const Strings resumable = recipe + Strings{"--checkpoint", runs / ("checkpoint" + batch)};
    const StateDict expected = runs.weights(recipe);
    for (const char* stop : {"--max-steps=3", "--max-steps=4"})
      CHECK(gap(runs.weights(resumable + Strings{stop}), expected) > 0);
    CHECK(gap(runs.weights(resumable), expected) == 0);
  }
}

TEST_CASE("the CNN's flags and files get errors that name the cause") {
  const CnnRuns runs;
  const Strings data{"--data", runs.idx};
  CHECK(runs.refusal({"--data", runs / "absent"}) == has("is not a folder"));
  CHECK(runs.refusal({"--predict", runs.idx}) == has("--load"));
  CHECK(runs.refusal(data + Strings{"--test-share=0.5"}) == has("has its own test images"));
  CHECK(runs.refusal(data + Strings{"--load=model.pth"}) == has("PyTorch's own format"));
  CHECK(runs.refusal(data + Strings{"--load", runs / "absent"}) == has("absent"));

  const std::string other = runs / "other.safetensors";
  data::save_safetensors(other, {{"weight", ones({2})}});
  CHECK(runs.refusal(data + Strings{"--load", other}) == has("holds neither"));
  CHECK(runs.refusal(data + Strings{"--save", other}) == has("did not save that file"));

  const StateDict weights = runs.weights();
  const Strings load = data + Strings{"--load", runs.saved};
  CHECK(runs.refusal(load + Strings{"--save", runs.saved}) == has("--load reads that file"));
  CHECK(runs.refusal(load + Strings{"--model=resnet18"}) == has("holds the model small"));
  const data::Metadata metadata = data::load_safetensors_metadata(runs.saved);
  const auto refusal_with = [&](const std::string& key, const std::string& value) {
    data::Metadata changed = metadata;
    changed[key] = value;
    data::save_safetensors(runs.saved, weights, changed);
    return runs.refusal(load);
  };
  CHECK(refusal_with("version", "2") == has("has format version '2'"));
  CHECK(refusal_with("size", "-1") == has("damaged metadata"));
  CHECK(refusal_with("classes", R"(["a"])") == has("damaged metadata"));
}
