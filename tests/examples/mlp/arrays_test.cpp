#include <limits>

#include "tables.hpp"

using namespace lockstep;
using namespace test;

namespace {

std::string bytes_of(std::uint64_t value, int count) {
  std::string text;
  for (int i = 0; i < count; ++i) text += static_cast<char>(value >> 8 * i);
  return text;
}

std::uint32_t checksum(const std::string& bytes) {
  std::uint32_t sum = ~0U;
  for (const unsigned char byte : bytes) {
    sum ^= byte;
    for (int bit = 0; bit < 8; ++bit) sum = (sum >> 1) ^ ((sum & 1) * 0xedb88320);
  }
  return ~sum;
}

/// Returns the bytes of an .npz file as `numpy.savez` writes it: an uncompressed zip of NPY files.
std::string npz(const StateDict& arrays) {
  const TempFolder folder;
  std::string members;
  std::string directory;
  for (const auto& [stem, array] : arrays) {
    data::save_npy(folder / "array", array);
    const std::string content = read_file(folder / "array");
    const std::string name = stem + ".npy";
    const std::string facts = bytes_of(20, 2) + bytes_of(0, 8) + bytes_of(checksum(content), 4) +
                              bytes_of(content.size(), 4) + bytes_of(content.size(), 4) +
                              bytes_of(name.size(), 4);
    directory.append("PK\1\2" + bytes_of(20, 2)).append(facts).append(10, '\0');
    directory.append(bytes_of(members.size(), 4)).append(name);
    members.append("PK\3\4").append(facts).append(name).append(content);
  }
  return members + directory + "PK\5\6" + bytes_of(0, 4) + bytes_of(arrays.size(), 2) +
         bytes_of(arrays.size(), 2) + bytes_of(directory.size(), 4) + bytes_of(members.size(), 4) +
         bytes_of(0, 2);
}

/// Trains on forty rows. The first column gives away the class, but only once it is standardised.
struct ArrayTrainer : Trainer {
  Outcome fit(const StateDict& arrays, const Strings& flags = {}) const {
    return train(npz(arrays), flags, "data.NPZ");
  }
  StateDict fitted(const StateDict& arrays, const Strings& flags = {}) const {
    const Outcome outcome = fit(arrays, flags);
    REQUIRE_MESSAGE(outcome.code == 0, outcome.err);
    return data::load_safetensors(model);
  }
  Text predicted(const Tensor& inputs) const {
    return with({"--load", model, "--predict", write("new.npz", npz({{"x", inputs}}))}).out;
  }

  Tensor y = arange(2).expand({20, 2}).flatten();
  Tensor x = stack({y * 1000 + 50'000, arange(40)}, 1).to(DType::Float64);
};

}  // namespace

TEST_CASE("an .npz file is split and standardised, and its labels keep their numbers") {
  const ArrayTrainer t;
  const Outcome outcome = t.fit({{"X", t.x}, {"y", t.y * 4 + 3}}, {"--epochs=150"});
  CHECK(outcome.out == has("32 training and 8 test samples"));
  CHECK(outcome.out == has("2 classes: '3', '7'"));
  CHECK(t.predicted(t.x.slice(0, 0, 2)) == has("\n0,3,0.9"));
  CHECK(t.predicted(t.x.slice(0, 0, 2)) == has("\n1,7,0.9"));
}

TEST_CASE("the usual names and shapes of arrays give the same model") {
  const ArrayTrainer t;
  const StateDict expected = t.fitted({{"x", t.x}, {"y", t.y}});
  const Tensor one_hot = (t.y.unsqueeze(1) == arange(2)).to(DType::Float32);
  CHECK(gap(t.fitted({{"arr_0", t.x}, {"arr_1", t.y.unsqueeze(1)}}), expected) == 0);
  CHECK(gap(t.fitted({{"features", t.x}, {"labels", one_hot}}, {"--ranks=2"}), expected) <= 1e-5);

  const Tensor few_x = t.x.slice(0, 0, 3) + 0.5;
  const Tensor few_y = t.y.slice(0, 0, 3);
  const StateDict keras =
      t.fitted({{"x_train", t.x}, {"y_train", t.y}, {"x_test", few_x}, {"y_test", few_y}});
  const std::string other = t.write("test.npz", npz({{"x", few_x * 2}, {"y", few_y}}));
  CHECK(gap(t.fitted({{"train_images", t.x}, {"train_labels", t.y}}, {"--test-data", other}),
            keras) == 0);
  CHECK(gap(keras, expected) > 0);
}

TEST_CASE("regression on arrays predicts in the labels' units") {
  const ArrayTrainer t;
  t.fitted({{"x", t.x}, {"y", t.y * 20 + 500.5}},
           {"--task=regression", "--hidden=none", "--epochs=80"});
  const Strings lines = t.predicted(t.x.slice(0, 1, 2)).lines();
  REQUIRE(lines.size() == 2);
  CHECK(std::stod(lines[1].substr(2)) == doctest::Approx(520.5).epsilon(1e-4));
}

TEST_CASE("arrays that cannot be trained on are refused") {
  const ArrayTrainer t;
  check_refused(t.fit({{"a", t.x}}), "its arrays are 'a'");
  check_refused(t.fit({{"x", t.x}, {"y", t.y.slice(0, 1)}}), "for each of 40 samples");
  check_refused(t.fit({{"x", t.x}, {"y", t.x}}), "not one value or one-hot row");
  check_refused(t.fit({{"x", t.x}, {"y", t.y + 0.5}}), "--task regression");
  check_refused(t.fit({{"x", t.x}, {"y", t.y}}, {"--label=y"}), "need a CSV file");
  t.x[17][1].fill_(std::numeric_limits<double>::quiet_NaN());
  check_refused(t.fit({{"x", t.x}, {"y", t.y}}), "nan among the inputs, at index 17");
}

TEST_CASE("bytes are divided by 255 only when they are pixels") {
  const ArrayTrainer t;
  const auto scaling_of = [&](const Tensor& x) {
    return t.fit({{"x", x.to(DType::UInt8)}, {"y", t.y}}, {"--max-steps=0"}).out;
  };
  const Tensor bright = (arange(40) + 200).reshape({40, 1, 1}).expand({40, 16, 16});
  CHECK(scaling_of(bright) == has("256 inputs divided by 255"));
  CHECK(scaling_of(bright.reshape({40, 256})) == has("256 inputs divided by 255"));
  CHECK(scaling_of(bright.reshape({40, 256}).slice(1, 0, 3)) == has("3 inputs standardised"));
  CHECK(scaling_of(t.y.reshape({40, 1, 1}).expand({40, 16, 16})) == has("inputs standardised"));
}

TEST_CASE("an array on another scale is refused") {
  const ArrayTrainer t;
  t.fitted({{"x", t.x}, {"y", t.y}}, {"--max-steps=0"});
  CHECK(t.predicted(t.x * 2).lines().size() == 41);
  for (const double factor : {255.0, 1 / 255.0}) {
    const std::string other = t.write("other.npz", npz({{"x", t.x * factor}, {"y", t.y}}));
    check_refused(t.with({"--load", t.model, "--predict", other}), "is on another scale");
    check_refused(t.with({"--load", t.model, "--evaluate", "--data", other}), "on another scale");
  }
}

TEST_CASE("an array's test rows do not repeat its training rows") {
  const ArrayTrainer t;
  const Strings brief{"--max-steps=0"};
  CHECK(t.fit({{"x", cat({t.x, t.x})}, {"y", cat({t.y, t.y})}}, brief).out ==
        has("64 training and 16 test samples"));
  const Tensor mixed = cat({t.x.slice(0, 0, 10), t.x.slice(0, 10) + 0.5});
  CHECK(
      t.fit({{"x_train", t.x}, {"y_train", t.y}, {"x_test", mixed}, {"y_test", t.y}}, brief).out ==
      has("40 training and 30 test samples"));
}

// The model's logits are its inputs. Of the 3 x 2 pairs of a row of class 0 and one of class 1,
// four are in the right order and one is tied.
TEST_CASE("--evaluate needs only --test-data, and gives the scores that were worked out by hand") {
  const ArrayTrainer t;
  data::save_safetensors(
      t.model, {{"0.weight", tensor({1.0F, 0.0F, 0.0F, 1.0F}, {2, 2})}, {"0.bias", zeros({2})}});
  const Tensor x = stack({zeros({5}), tensor({-2.0F, -1.0F, 1.0F, -1.0F, 3.0F})}, 1);
  const std::string file =
      t.write("test.npz", npz({{"x_test", x}, {"y_test", tensor({0, 0, 0, 1, 1})}}));
  for (const char* ranks : {"--ranks=1", "--ranks=6"}) {
    const Text out = t.with({"--load", t.model, "--evaluate", "--test-data", file, ranks}).out;
    for (const char* part :
         {"5 test samples", "accuracy 60.00% (baseline 60.00%)",
          "balanced accuracy 58.33%  baseline 50.00%", "ROC AUC 0.75 ",
          "'0'  recall 66.67%   precision 66.67%   3 rows",
          "'1'  recall 50.00%   precision 50.00%   2 rows", "does not record its training rows"})
      CHECK(out == has(part));
  }
}
