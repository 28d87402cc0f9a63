// Tests lockstep-cnn on folders of pictures.

#include "cnn_runs.hpp"
#include "png_file.hpp"

using namespace lockstep;
using namespace test;

namespace {

struct ColourFolders : CnnRuns {
  /// Writes noisy pictures of several sizes, in which one channel is bright.
  void add(const std::string& folder, int channel, int count = 5) const {
    for (int i = 0; i < count; ++i) {
      const Tensor picture = rand({3, 8 + i, 12 - i}) * 50;
      picture[channel].copy_(picture[channel] + 200);
      write(folder + '/' + std::to_string(i) + ".png", png_bytes(picture.to(DType::UInt8)));
    }
  }
  Strings train_on(const std::string& folder) const {
    return {"--data", *this / folder, "--size=8", "--width=4", "--batch-size=4", "--epochs=1"};
  }
};

}  // namespace

TEST_CASE("a model that was trained on a folder predicts its classes' names") {
  const ColourFolders runs;
  runs.add("colours/=red", 0);
  runs.add("colours/grün, hell", 1);
  runs.write("colours/=red/.DS_Store", "");
  runs.write("colours/=red/phone.heic", "");
  const Text log =
      runs.succeed(runs.train_on("colours") + Strings{"--epochs=15", "--save", runs.saved}).out;
  CHECK(log == has("8 training and 2 test samples"));
  CHECK(log == has("not being PNG or JPEG: '=red/phone.heic'"));

  runs.add("new", 0, 1);
  runs.add("new/more", 1, 1);
  runs.write("new/._0.png", "");
  const Strings predict{"--load", runs.saved, "--predict", runs / "new"};
  const Text table = runs.succeed(predict).out;
  const Strings lines = table.lines();
  REQUIRE(lines.size() == 3);
  CHECK(lines[0] == "file,class,probability");
  CHECK(Text{lines[1]} == has("new/0.png,'=red,0."));
  CHECK(Text{lines[2]} == has("new/more/0.png,\"grün, hell\",0."));
  CHECK(runs.succeed({"--load", runs.saved, "--predict", runs / "new/0.png"}).out.lines().at(1) ==
        lines[1]);

  runs.write("bare/picture", read_file(runs / "new/0.png"));
  runs.write("bare/README", "No picture");
  CHECK(runs.succeed({"--load", runs.saved, "--predict", runs / "bare"}).out ==
        has("picture,'=red"));

  // A table replaces an earlier one, but no other file.
  for (int i = 0; i < 2; ++i) runs.succeed(predict + Strings{"--output", runs / "table.csv"});
  CHECK(read_file(runs / "table.csv") == "\ufeff" + table.text);
  for (const std::string& kept : {runs / "new/0.png", runs.write("own.csv", "file,class\na,b\n")})
    CHECK(runs.refusal(predict + Strings{"--output", kept}) == has("is not replaced"));

  const Strings named = predict + Strings{"--probabilities", "--classes", runs / "names.txt"};
  runs.write("names.txt", "\ufeffa\r\nb\r\n");
  CHECK(runs.succeed(named).out == has("probability,probability_a,probability_b\n"));
  runs.write("names.txt", "a\n");
  CHECK(runs.refusal(named) == has("has 1 name, but the model has 2 classes"));
}

TEST_CASE("train and val folders are used, and a loaded model gets a new head for other classes") {
  const ColourFolders runs;
  for (const char* folder : {"two/Train/red", "two/val/red", "three/red", "three/train"})
    runs.add(folder, 0, 3);
  for (const char* folder : {"two/Train/green", "three/green"}) runs.add(folder, 1, 3);
  CHECK(runs.succeed(runs.train_on("two") + Strings{"--save", runs.saved}).out ==
        has("6 training and 3 test samples"));
  const StateDict before = data::load_safetensors(runs.saved);

  const auto reloaded = [&](const std::string& folder) {
    runs.succeed({"--load", runs.saved, "--data", runs / folder, "--max-steps=0", "--ranks=2",
                  "--shard=full", "--save", runs / "next"});
    return data::load_safetensors(runs / "next");
  };
  CHECK(gap(reloaded("two"), before) == 0);
  const StateDict after = reloaded("three");
  CHECK(after.at("fc.weight").size(0) == 3);
  CHECK(gap(section(after, "blocks."), section(before, "blocks.")) == 0);

  const Strings evaluate{"--load", runs.saved, "--evaluate", "--test-data"};
  CHECK(runs.succeed(evaluate + Strings{runs / "two/val"}).out == has("3 test samples"));
  CHECK(runs.refusal(evaluate + Strings{runs / "three"}) == has("not one of the classes"));
}

TEST_CASE("no picture that trains a model is used to test it") {
  const ColourFolders runs;
  runs.add("pets/cat", 0);
  runs.add("pets/dog", 1);
  for (const std::string animal : {"pets/cat/", "pets/dog/"}) {
    for (int i = 0; i < 5; ++i) {
      const std::string name = animal + std::to_string(i);
      runs.write(name + " (copy).png", read_file(runs / (name + ".png")));
    }
  }
  CHECK(runs.refusal(runs.train_on("pets") + Strings{"--test-data", runs / "pets"}) ==
        has("has only training pictures"));
  runs.succeed(runs.train_on("pets") + Strings{"--save", runs.saved});

  // One of each class's five pictures was held out, together with its renamed copy.
  const Strings evaluate{"--load", runs.saved, "--evaluate"};
  const Text all = runs.succeed(evaluate + Strings{"--test-data", runs / "pets"}).out;
  CHECK(all == has(" 4 test samples"));
  CHECK(all == has("used in training: 16 pictures"));
  const Strings more{"--data", runs / "pets", "--test-share=0.8"};
  CHECK(runs.succeed(evaluate + more).out == has(" 4 test samples"));

  // A model that is trained further still knows its earlier pictures.
  runs.add("next/cat", 0);
  runs.add("next/dog", 1);
  runs.succeed(
      {"--load", runs.saved, "--data", runs / "next", "--epochs=1", "--save", runs / "tuned"});
  CHECK(runs.succeed({"--load", runs / "tuned", "--evaluate", "--test-data", runs / "pets"}).out ==
        has(" 4 test samples"));
  CHECK(runs.refusal(evaluate + more + Strings{"--lr=1"}) == has("--evaluate excludes --lr"));
}

TEST_CASE("the parts of a split data set are not taken for its classes") {
  const ColourFolders runs;
  for (const std::string part :
       {"a/training", "a/testing", "b/seg_train", "b/seg_test", "c/Train"}) {
    runs.add(part + "/red", 0, 2);
    runs.add(part + "/green", 1, 2);
  }
  runs.add("c/Val", 0, 2);
  for (const char* folder : {"a", "b", "c"})
    CHECK(runs.succeed(runs.train_on(folder)).out == has("the classes are 'green', 'red'"));
}

TEST_CASE("folders and pictures that cannot be used get errors that name them") {
  const ColourFolders runs;
  const Strings train = runs.train_on("pets");
  std::filesystem::create_directories(runs / "pets/dog");
  CHECK(runs.refusal(train) == has("has no folder with images"));
  runs.add("pets/cat", 0, 1);
  CHECK(runs.refusal(train) == has("dog' has no PNG or JPEG pictures"));
  runs.add("pets/dog", 1, 1);
  CHECK(runs.refusal(train) == has("leaves none to test on"));
  runs.add("one/cat", 0);
  CHECK(runs.refusal(runs.train_on("one")) == has("has only one class"));

  runs.add("pets/dog", 1);
  CHECK(runs.refusal(train + Strings{"--checkpoint", runs / "pets/run"}) == has("become a class"));
  const Strings resumable = train + Strings{"--checkpoint", runs / "run", "--save", runs.saved};
  runs.succeed(resumable);
  runs.write("pets/cat/0.png", read_file(runs / "pets/cat/0.png").substr(0, 100));
  CHECK(runs.refusal(resumable) == has("the training set"));
  CHECK(runs.refusal(train + Strings{"--ranks=2"}) == has("cat/0.png"));
  CHECK(runs.refusal({"--load", runs.saved, "--predict", runs / "pets"}) == has("cat/0.png"));
  CHECK(runs.refusal({"--load", runs.saved, "--predict", runs.idx}) == has("has no PNG or JPEG"));
}

TEST_CASE("a model file of version 1 still predicts what it did") {
  const CnnRuns runs;
  const Text table =
      runs.succeed({"--load", source_path("tests/examples/cnn/models/version-1.safetensors"),
                    "--predict",
                    runs.write("a.png", png_bytes(reference("cnn").at("pictures")[0]))})
          .out;
  CHECK(table == has("a.png,ant,0.858"));
}
