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

  const Tensor few_x = t.x.slice(0, 0, 3);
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
