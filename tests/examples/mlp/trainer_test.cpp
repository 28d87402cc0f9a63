#include <fcntl.h>
#include <nlohmann/json.hpp>
#include <unistd.h>

#include "tables.hpp"

using namespace lockstep;
using namespace test;

namespace {

struct SmallData : SmallImages {
  Strings command(const Strings& flags) const {
    Strings all = flags;
    all.insert(all.begin(), {program_path("lockstep-mlp"), "--data", path(), "--hidden=16,12",
                             "--seed=3", "--device=cpu"});
    return all;
  }

  StateDict weights(Strings flags) const {
    flags.insert(flags.end(), {"--save", *this / "weights"});
    const Outcome outcome = run(command(flags));
    REQUIRE_MESSAGE(outcome.code == 0, outcome.err);
    return data::load_safetensors(*this / "weights");
  }

  StateDict stored = reference("training");
};

}  // namespace

TEST_CASE("processes at 1, 2, 3, 4 and 8 ranks save PyTorch's weights") {
  const SmallData data;
  std::vector<StateDict> results{section(data.stored, "float32/")};
  for (const char* ranks : {"1", "2", "3", "4", "8"}) {
    const StateDict weights = data.weights(
        {"--ranks", ranks, "--batch-size", "10", "--epochs", "20", "--max-steps", "10"});
    for (const StateDict& other : results) CHECK(gap(weights, other) <= 1e-6);
    results.push_back(weights);
  }
}

TEST_CASE("the training flags change what they say") {
  const SmallData data;
  const StateDict usual = data.weights({"--ranks", "2", "--batch-size", "10"});
  CHECK(gap(data.weights({"--ranks", "2", "--batch-size-per-rank", "5"}), usual) == 0);
  for (const char* flag : {"--schedule=constant", "--lr=0.01", "--momentum=0", "--seed=4"}) {
    CHECK(gap(data.weights({"--ranks", "2", "--batch-size", "10", flag}), usual) > 1e-3);
  }
  CHECK(data.weights({"--hidden", "none"}).at("0.weight").shape() == Shape{4, 20});
  CHECK(run(data.command({"--threads", "3"}), {"LOCKSTEP_RANKS=5"}).out ==
        has("5 on cpu, 3 threads"));
}

TEST_CASE("metrics count each test sample once, and match one process's evaluation") {
  const SmallData data;
  nn::Sequential model{nn::Linear(20, 16), nn::ReLU(), nn::Linear(16, 12), nn::ReLU(),
                       nn::Linear(12, 4)};
  model.load_state_dict(data.weights({"--ranks", "4", "--epochs", "3", "--metrics", data / "m"}));
  const Tensor logits = model(data.stored.at("images").flatten(1) / 255);
  const Tensor labels = data.stored.at("labels");

  const Strings lines = Text{read_file(data / "m")}.lines();
  REQUIRE(lines.size() == 3);
  const nlohmann::json last = nlohmann::json::parse(lines.back());
  const auto number = [&](const char* key) { return last.at(key).get<double>(); };
  CHECK(number("epoch") == 3);
  CHECK(number("ranks") == 4);
  CHECK(number("test_samples") == 53);
  CHECK(number("test_accuracy") * 53 == doctest::Approx((logits.argmax(1) == labels).sum().item()));
  CHECK(number("test_loss") == doctest::Approx(cross_entropy(logits, labels).item()));
  CHECK(number("train_loss") > number("test_loss"));
  CHECK(number("samples_per_second") > 0);
  CHECK(last.at("device").get<std::string>() == "cpu");
}

TEST_CASE("a terminal gets a progress bar, and a log gets plain lines") {
  const SmallData data;
  const Strings command = data.command({"--epochs", "1"});
  const Outcome logged = run(command);
  CHECK(logged.out == has("epoch 1/1  loss"));
  CHECK(logged.out.text.find_first_of("\r\x1b") == std::string::npos);

  const int terminal = posix_openpt(O_RDWR | O_NOCTTY);
  REQUIRE((terminal >= 0 && grantpt(terminal) == 0 && unlockpt(terminal) == 0));
  CHECK(Subprocess(command, {"TERM=xterm"}, ptsname(terminal)).wait().code == 0);
  Text screen;
  for (char letter = 0; read(terminal, &letter, 1) == 1;) screen.text += letter;
  CHECK(screen == has("epoch 1/1 [####"));
  CHECK(screen == has("] loss "));
  CHECK(screen == has(" samples/s  0:00 left\r\x1b[Kepoch 1/1  loss"));
  close(terminal);
}

TEST_CASE("without Fashion-MNIST it trains on a generated set, and says so") {
  const TempFolder empty;
  const Outcome outcome = run({program_path("lockstep-mlp"), "--ranks", "1", "--max-steps", "2"},
                              {"LOCKSTEP_DATASETS=" + empty.path()});
  CHECK(outcome.code == 0);
  CHECK(outcome.out == has("a generated set, because Fashion-MNIST is not installed"));
}

TEST_CASE("--help lists the flags") {
  const Outcome outcome = run({program_path("lockstep-mlp"), "--help"});
  CHECK(outcome.code == 0);
  CHECK(outcome.out == has("--batch-size-per-rank"));
}

TEST_CASE("a bad flag is one clear line") {
  const SmallData data;
  const auto check = [&](const Strings& flags, const std::string& words) {
    check_refused(run(data.command(flags)), words);
  };
  check({"--epoch", "1"}, "'--epoch' is not a flag");
  check({"--epochs"}, "--epochs");
  check({"--epochs", "0"}, "--epochs: '0' is not a whole number from 1");
  check({"--seed=-1"}, "--seed: '-1'");
  check({"--lr", "nan"}, "--lr: 'nan' is not a number");
  check({"--hidden", "8,,4"}, "--hidden: ''");
  check({"--ranks", "2\n"}, "--ranks: '2?'");
  check({"--schedule", "linear"}, "is not one of cosine|constant");
  check({"--batch-size", "4", "--batch-size-per-rank", "2"}, "excludes");
  check({"--save", data / "absent/weights"}, "its folder does not exist");
  check({"--metrics", data.path()}, "it is a folder");
  check({"--save", data / "x", "--metrics", data / "x"}, "the same file");
  check({"--metrics", "/dev/full"}, "No space left");
  check({"--data", data / "absent"}, "does not exist");
  check_refused(run(data.command({"--device", "cuda"})), "not available");
}

TEST_CASE("a bad file is one clear line, however many ranks read it") {
  const SmallData data;
  const auto check = [&](const std::string& words) {
    check_refused(run(data.command({"--ranks", "3"})), words);
  };
  data.write("t10k-images-idx3-ubyte", idx_bytes(zeros({53, 5, 5})));
  check("has images of uint8 [5, 5], but the training images are uint8 [4, 5]");
  data.write("train-labels.idx1-ubyte", idx_bytes(zeros({52})));
  check("not one label for each of 53 images");
  data.write("train-images-idx3-ubyte", idx_bytes(zeros({53, 4, 5})).substr(0, 100));
  check("train-images-idx3-ubyte' is truncated");
  std::filesystem::remove(data / "t10k-labels.idx1-ubyte");
  check("has no t10k-labels-idx1-ubyte");
}

TEST_CASE("a run that diverges fails, and keeps the old weights") {
  const SmallData data;
  const std::string weights = data / "weights";
  data.weights({"--max-steps=0"});
  const std::string good = read_file(weights);
  check_refused(run(data.command({"--lr", "1000000", "--batch-size", "2", "--save", weights})),
                "the loss is not finite");
  CHECK(read_file(weights) == good);
}
