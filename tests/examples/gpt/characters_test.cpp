// Tests lockstep-gpt with characters as its tokens.

#include <set>

#include "../../../examples/common/file_checks.hpp"
#include "../../../examples/gpt/model.hpp"
#include "gpt_runs.hpp"

using namespace lockstep;
using namespace test;

TEST_CASE("a character GPT's loss curve is PyTorch's from the same seed, on any number of ranks") {
  const GptRuns runs;
  const Tensor expected = reference("gpt").at("characters/losses");
  for (const std::string ranks : {"1", "3"})
    CHECK(gap(expected, runs.losses(60, 8, kSmallGpt + Strings{"--ranks", ranks})) <= 1e-4);
}

TEST_CASE("every way of training the GPT gives one rank's weights, dropout included") {
  const GptRuns runs;
  const StateDict alone = runs.weights();
  CHECK(gap(alone, runs.weights({"--dropout=0"})) > 1e-4);
  CHECK(gap(alone, runs.weights({"--clip=0"})) > 1e-4);
  for (const Strings& flags : {Strings{"--ranks=2"},
                               {"--ranks=2", "--shard=optimizer", "--accumulate=2"},
                               {"--ranks=2", "--shard=full", "--recompute"},
                               {"--recompute", "--accumulate=3"}}) {
    CAPTURE(flags.back());
    CHECK(gap(alone, runs.weights(flags)) <= 1e-6);
  }
  const double rounded = gap(alone, runs.weights({"--precision=bf16"}));
  CHECK(rounded > 1e-6);
  CHECK(rounded < 1e-2);
}

TEST_CASE("a resumed GPT equals one that was never stopped") {
  const GptRuns runs;
  const Strings resumable{"--optimizer=adamw", "--warmup=2", "--checkpoint", runs / "checkpoint"};
  const StateDict whole = runs.weights({"--optimizer=adamw", "--warmup=2"});
  CHECK(gap(whole, runs.weights(resumable + Strings{"--max-steps=5"})) > 1e-4);
  CHECK(gap(whole, runs.weights(resumable)) == 0);
  const std::string other = runs.write("other.txt", gpt_text("squares").substr(7));
  CHECK(runs.refusal(kSmallGpt + resumable + Strings{"--data", other, "--samples-per-epoch=16"}) ==
        has("the text"));
}

TEST_CASE("the cache of keys and values gives the logits of a whole forward pass") {
  manual_seed(0);
  gpt::Model net =
      gpt::Model::empty({.vocabulary = 11, .context = 6, .width = 8, .layers = 2, .heads = 2});
  for (const Tensor& parameter : net.parameters()) nn::init::normal_(parameter, 0, 0.5);
  net.eval();
  const Tensor tokens = randint(0, 11, {2, 6});
  const Tensor logits = net(tokens);
  gpt::Cache cache;
  CHECK(gap(net.predict_next(tokens.slice(1, 0, 3), cache), logits.select(1, 2)) <= 1e-5);
  for (int at = 3; at < 6; ++at)
    CHECK(gap(net.predict_next(tokens.slice(1, at, at + 1), cache), logits.select(1, at)) <= 1e-5);
}

TEST_CASE("a saved GPT goes on with what it has learned, beyond its context") {
  const GptRuns runs;
  std::string rhyme;
  for (int i = 0; i < 60; ++i) rhyme += "ab→cdé\n";
  const Strings sampling{"--prompt=ab→", "--tokens=32", "--temperature=0"};
  const Outcome trained = runs.succeed(kSmallGpt + sampling +
                                       Strings{"--data", runs.write("rhyme", rhyme), "--epochs=40",
                                               "--lr=0.01", "--save", runs.saved});
  const std::string expected = rhyme.substr(0, 50) + '\n';
  CHECK(trained.out == has(expected));
  const Strings load{"--load", runs.saved};
  CHECK(runs.succeed(load + sampling).out == expected);
  CHECK(runs.succeed(load + sampling + Strings{"--temperature=99", "--top-k=1"}).out == expected);
  CHECK(runs.succeed(load + sampling + Strings{"--prompt", rhyme, "--tokens=2"}).out ==
        rhyme + "ab\n");
  const auto wild = [&](const std::string& seed) {
    return runs.succeed(load + Strings{"--temperature=99", "--tokens=30", "--seed", seed}).out.text;
  };
  CHECK(wild("1") == wild("1"));
  CHECK(wild("1") != wild("2"));
  CHECK(runs.refusal(load + Strings{"--prompt=abß"}) ==
        has("--prompt has the character 'ß' (U+00DF)"));
  CHECK(runs.succeed(load + sampling + Strings{"--prompt=\ufeffab→cdé\r\n", "--tokens=2"}).out ==
        "ab→cdé\nab\n");
  CHECK(runs.refusal(load + Strings{"--precision=bf16"}) == has("--precision needs --data"));
  CHECK(runs.refusal(load + Strings{"--data", runs.text, "--evaluate", "--lr=1"}) ==
        has("--evaluate excludes --lr"));
  CHECK(runs.refusal(load + Strings{"--prompt=\xe9"}) == has("--prompt is not UTF-8"));
  CHECK(runs.refusal(load + Strings{"--data", runs.text}) == has("has the character '0'"));
  CHECK(runs.succeed(load + Strings{"--data", runs / "rhyme", "--evaluate"}).out ==
        has("test loss 0.0"));
}

TEST_CASE("a text as users save it trains the same GPT, or gets an error that names the cause") {
  GptRuns runs;
  const StateDict clean = runs.weights();
  std::string windows = "\ufeff";
  for (const std::string& line : Text{gpt_text("squares")}.lines()) windows += line + "\r\n";
  runs.text = runs.write("windows.txt", windows);
  CHECK(gap(clean, runs.weights()) == 0);

  const auto refusal = [&](const std::string& content) {
    return runs.refusal({"--data", runs.write("bad", content)});
  };
  CHECK(refusal("one\r\ntwo\r\ncaf\xe9\r\n") == has("is not UTF-8 in line 3"));
  CHECK(refusal({"\xff\xfeh\0i\0", 6}) == has("is UTF-16"));
  CHECK(refusal({"h\0i\0", 4}) == has("is not plain text"));
  CHECK(refusal("abc") == has("is too short: it has 3 tokens, and --context 64 needs 130"));
  CHECK(refusal("") == has("is too short: it has 0 tokens"));
  CHECK(runs.refusal({"--data", runs / "none"}) == has("cannot be read: No such file"));
  CHECK(runs.refusal({"--data", runs.path()}) == has("it is not a regular file"));
  CHECK(runs.refusal({"--data", runs.text, "--heads=5"}) == has("must divide --width 128"));
}

TEST_CASE("a file of tokens trains the same GPT as their text") {
  GptRuns runs;
  const StateDict from_text = runs.weights();
  std::filesystem::rename(runs.saved, runs / "first");
  const Strings tokenizer{"--tokenizer", runs / "first"};

  // The text is ASCII but for the two bytes of é, so its first byte can stand for it.
  std::string text = gpt_text("squares");
  std::erase(text, '\xa9');
  const std::set<unsigned char> alphabet(text.begin(), text.end());
  std::vector<std::int64_t> tokens;
  std::string raw;
  for (const unsigned char letter : text) {
    tokens.push_back(std::distance(alphabet.begin(), alphabet.find(letter)));
    raw += {static_cast<char>(tokens.back()), '\0'};
  }
  data::save_npy(runs / "tokens.npy", tensor(tokens));
  for (const std::string& path : {runs / "tokens.npy", runs.write("tokens.bin", raw)}) {
    runs.text = path;
    CHECK(gap(from_text, runs.weights(tokenizer)) == 0);
  }
  CHECK(runs.refusal({"--data", runs.text}) == has("--tokenizer or --load must say"));
  CHECK(runs.refusal(tokenizer + Strings{"--data", runs.write("other.bin", std::string(400, 1))}) ==
        has("has the token 257, but the tokenizer has only 25"));
  std::string wide;
  for (const std::int64_t token : tokens) wide += {static_cast<char>(token), '\0', '\0', '\0'};
  CHECK(runs.refusal(tokenizer + Strings{"--data", runs.write("wide.bin", wide)}) ==
        has("integers of more than 16 bits"));
}

TEST_CASE("the GPT is not tested on its training text") {
  const GptRuns runs;
  const std::string chapter = runs.write("chapter.txt", gpt_text("squares").substr(0, 200));
  CHECK(runs.refusal({"--data", runs.text, "--test-data", runs.text}) == has("the same file"));
  CHECK(runs.refusal({"--data", runs.text, "--test-data", chapter}) ==
        has("chapter.txt' is also in"));
  CHECK(runs.refusal({"--data", chapter, "--test-data", runs.text}) ==
        has("chapter.txt' is also in"));
}

TEST_CASE("a disk that has no room for the model is noticed") {
  const TempFolder folder;
  CHECK_NOTHROW(common::require_room({"--save", folder / "new/model"}, 1));
  CHECK_THROWS_WITH(common::require_room({"--save", folder / "new/model"}, UINTMAX_MAX),
                    doctest::Contains("and the disk has"));
}

TEST_CASE("the GPT replaces only a model that it has saved itself") {
  const GptRuns runs;
  const auto saving_to = [&](const std::string& folder, const Strings& flags = {}) {
    return runs.refusal(Strings{"--data", runs.text, "--save", folder} + flags);
  };
  runs.write("theirs/config.json", "{}");
  CHECK(saving_to(runs / "theirs") == has("holds 'config.json' and no model that this program"));
  CHECK(read_file(runs / "theirs/config.json") == "{}");
  CHECK(saving_to(runs.text) == has("it is not a folder"));
  CHECK(saving_to(runs / "no/such") == has("its folder does not exist"));
  CHECK(runs.refusal({"--data", runs.text, "--metrics", runs.text}) == has("the same file"));

  // A run that was stopped leaves only its checkpoint in the folder.
  std::filesystem::create_directories(runs.saved + "/checkpoint");
  runs.weights({"--checkpoint", runs.saved + "/checkpoint"});
  CHECK(saving_to(runs.saved + "/", {"--load", runs.saved}) == has("the run reads that folder"));
  CHECK(runs.refusal({"--data", runs.saved + "/config.json", "--save", runs.saved}) ==
        has("the same file"));
  std::filesystem::create_directory(runs / "snapshot");
  std::filesystem::create_symlink(runs.saved + "/model.safetensors",
                                  runs / "snapshot/model.safetensors");
  CHECK(saving_to(runs / "snapshot") == has("it is a link"));
}
