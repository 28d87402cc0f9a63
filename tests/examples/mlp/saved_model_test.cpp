#include "tables.hpp"

using namespace lockstep;
using namespace test;

TEST_CASE("predictions match columns by name, and need no label") {
  const Trainer trainer;
  trainer.weights(csv(plants()), {"--epochs=200"});
  const Outcome full =
      trainer.predict("length,mass,soil,kind\n1.5,1200,clay,\n22,1300,peat,moss\n");
  CHECK(full.out == has("line,kind,probability\n2,fern,0.9"));
  CHECK(full.out == has("\n3,érable,0.9"));
  CHECK(trainer.predict("SOIL;note;Mass;length\nClay;x;1200;1,5\npeat;y;1300;22\n").out ==
        full.out.text);
  CHECK(trainer.predict("\n1.5,1200,clay\n22,1300,peat\n").out == full.out.text);

  const Outcome unknown = trainer.predict("length,mass,soil\n1.5,1200,chalk\n");
  CHECK(unknown.out == trainer.predict("length,mass,soil\n1.5,1200,\n").out.text);
  CHECK(unknown.err == has("no training row has, first 'chalk' on line 2"));
  check_refused(trainer.predict("length\n1,5,2\n2,5,3\n"), "line 1 has 1 cell");
  check_refused(trainer.predict("length,soil\n1.5,clay\n"), "has no column 'mass'");
  check_refused(trainer.predict("length,mass,soil\n1.5,big,clay\n"),
                "line 2, column 'mass': 'big' is not a number");
}

TEST_CASE("labels stay text in a spreadsheet and on a terminal") {
  const Trainer trainer;
  const Strings labels{"=1+1", "-2", "\"a,\"\"b\"\";@c\"", "\x1b[2J"};
  Rows rows{{"x", "+y"}};
  for (int i = 0; i < 40; ++i) rows.push_back({std::string(1, 'a' + i % 4), labels[i % 4]});
  CHECK(trainer.train(csv(rows)).out.text.find('\x1b') == std::string::npos);
  const Text out = trainer.predict("x\na\nb\nc\nd\n").out;
  for (const char* part : {"line,'+y,", "2,'=1+1,", "3,-2,", "4,\"a,\"\"b\"\";'@c\",", "5,?[2J,"}) {
    CHECK(out == has(part));
  }
}

TEST_CASE("no output replaces an input, and a refused file leaves the old output") {
  const Trainer trainer;
  trainer.weights(csv(plants()));
  const std::string data = trainer / "data.csv";
  const auto predict = [&](const std::string& input, const std::string& output) {
    return Trainer::with({"--load", trainer.model, "--predict", input, "--output", output});
  };
  std::filesystem::create_hard_link(data, trainer / "link");
  check_refused(predict(data, trainer / "link"), "--predict and --output name the same file");
  check_refused(predict(data, trainer.model), "--load and --output name the same file");
  check_refused(Trainer::with({"--data", data, "--save", data}), "the same file");
  CHECK(read_file(data) == csv(plants()));

  CHECK(predict(data, trainer / "out.csv").code == 0);
  check_refused(predict(trainer.write("bad.csv", "length\n1\n"), trainer / "out.csv"), "no column");
  CHECK(Text{read_file(trainer / "out.csv")}.lines().size() == 61);
  check_refused(predict(data, "/dev/full"), "No space left");
  check_refused(Trainer::with({"--predict", data}), "--predict needs --load");
  check_refused(Trainer::with({"--load", trainer.model, "--hidden=4"}), "--load excludes --hidden");
}

TEST_CASE("--load goes on training with the same split, or evaluates") {
  const Trainer trainer;
  const Strings plain{"--momentum=0", "--schedule=constant", "--batch-size=100"};
  const auto plus = [&](Strings flags) {
    flags.insert(flags.end(), plain.begin(), plain.end());
    return flags;
  };
  const StateDict expected =
      trainer.weights(csv(plants()), plus({"--epochs=6", "--seed=5", "--dropout=0"}));
  trainer.weights(csv(plants()), plus({"--epochs=3", "--seed=5", "--dropout=0"}));
  const std::string data = trainer / "data.csv";
  CHECK(Trainer::with(
            plus({"--data", data, "--load", trainer.model, "--save", trainer.model, "--epochs=3"}))
            .code == 0);
  CHECK(gap(data::load_safetensors(trainer.model), expected) <= 1e-6);

  trainer.weights(csv(plants()));
  const std::string half_wrong =
      trainer.write("new.csv", "kind,length,mass,soil\nfern,1,1200,clay\nmoss,1,1200,clay\n");
  const Outcome scored =
      Trainer::with({"--data", half_wrong, "--load", trainer.model, "--evaluate", "--ranks=3"});
  CHECK(scored.out == has("2 test samples"));
  CHECK(scored.out == has("accuracy 50.00%"));
}

// Never regenerate the files in models/. An earlier release wrote them, as it wrote users' models.
TEST_CASE("models saved in format version 1 predict what they always did") {
  const Trainer trainer;
  const auto predict = [&](const char* name, const std::string& input) {
    const std::string model = source_path("tests/examples/mlp/models") / name;
    return Trainer::with({"--load", model, "--predict", input}).out;
  };
  const std::string table = trainer.write(
      "new.csv",
      "sown,length,mass,soil\n2024-03-05,1.5,1200,clay\n2024-03-20,12,,SAND\n,22,1300,\n");
  CHECK(predict("classes-v1.safetensors", table) ==
        "line,kind,probability\n2,moss,0.4613\n3,moss,0.4909\n4,érable,0.8448\n");
  CHECK(predict("regression-v1.safetensors",
                trainer.write("kinds.csv", "kind,soil,mass,sown\nmoss,sand,1200,2024-03-05\n")) ==
        has("line,length\n2,10.515"));
  data::save_npy(trainer / "new.npy", tensor({100.0, 5.0, 300.0, 5.0}, {2, 2}));
  CHECK(predict("arrays-v1.safetensors", trainer / "new.npy") ==
        "index,label,probability\n0,3,0.8023\n1,7,0.6204\n");
}

TEST_CASE("a model saved in format version 2 predicts what it always did") {
  Trainer trainer;
  trainer.model = source_path("tests/examples/mlp/models/orders-v2.safetensors");
  CHECK(trainer.predict("day,size,colour\n2021-06-05,12,red\n2023-02-01,,blue\n,9000,\n").out ==
        "line,sold,probability\n2,no,0.8666\n3,no,0.5362\n4,yes,1.0000\n");
}

// The release that saved this model folded the case of Latin letters only. So the model has
// columns, categories and classes whose Cyrillic names differ only in case.
TEST_CASE("a saved model keeps apart the spellings that share a key today") {
  Trainer trainer;
  trainer.model = source_path("tests/examples/mlp/models/cased-v1.safetensors");
  CHECK(trainer.predict("цена,Цена,ответ\n1,9,Да\n1,9,да\n").out ==
        "line,итог,probability\n2,Ёж,0.9836\n3,ёж,0.9824\n");
  CHECK(trainer.predict("цена,Цена,ответ\n1,9,ДА\n").err == has("no training row has, first 'ДА'"));
  const std::string labelled =
      trainer.write("test.csv", "цена,Цена,ответ,итог\n1,9,Да,Ёж\n1,9,да,ёж\n");
  CHECK(Trainer::with({"--load", trainer.model, "--evaluate", "--data", labelled}).out ==
        has("accuracy 100.00%"));
}

TEST_CASE("a model file that cannot be used says why, and unknown fields are passed over") {
  const Trainer trainer;
  const StateDict weights = trainer.weights(csv(plants()));
  const std::string spec = data::load_safetensors_metadata(trainer.model).at("lockstep-mlp");
  const auto predict_with = [&](const std::string& from, const std::string& to) {
    std::string edited = spec;
    edited.replace(edited.find(from), from.size(), to);
    data::save_safetensors(trainer.model, weights, {{"lockstep-mlp", edited}});
    return trainer.predict(csv(plants()));
  };
  CHECK(predict_with("{", "{\"later\":1,").code == 0);
  check_refused(predict_with("\"version\":2", "\"version\":3"), "needs a newer lockstep-mlp");
  check_refused(predict_with("\"clipped\":true", "\"one_hot\":1"), "features do not match");
  check_refused(predict_with("[8]", "[80000000000]"), "does not match its weights");
  check_refused(predict_with("\"label\":3", "\"label\":4"), "is not a model that");
  check_refused(predict_with("{", "["), "is not a model that");
}

TEST_CASE("weights without a description are a classifier of arrays") {
  const Trainer trainer;
  data::save_safetensors(trainer.model, {{"0.weight", tensor({1.0F, 0.0F, 0.0F, 1.0F}, {2, 2})},
                                         {"0.bias", zeros({2})}});
  data::save_npy(trainer / "new.npy", tensor({0.0, 1.0}, {1, 2}));
  CHECK(Trainer::with({"--load", trainer.model, "--predict", trainer / "new.npy"}).out ==
        "index,label,probability\n0,1,0.7311\n");
  check_refused(trainer.predict("a,b\n0,1\n"), "the model takes images or arrays");
}
