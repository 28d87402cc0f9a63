// Compares ResNet-18 with PyTorch's: a narrow one with random weights, and timm's published one if
// $LOCKSTEP_WEIGHTS has it. reference/make_cnn.py wrote the expected values.

#include <cmath>
#include <cstdlib>

#include "../../../examples/cnn/pictures.hpp"
#include "cnn_runs.hpp"
#include "png_file.hpp"

using namespace lockstep;
using namespace test;

namespace {

void check_against_pytorch(const std::string& weights, const std::string& name, double tolerance) {
  const StateDict expected = section(reference("cnn"), name + "/");
  const Tensor pictures = reference("cnn").at("pictures");
  {
    const NoGradGuard no_grad;
    const cnn::Spec spec = cnn::load_spec(weights);
    const std::unique_ptr<nn::Layer> net = cnn::load_model(weights, spec.config);
    net->eval();
    const auto stored = std::make_shared<data::TensorDataset<2>>(pictures, arange(9));
    const auto inputs = cnn::normalized(cnn::fitted(stored, spec, cnn::Augmentation::None), spec);
    const Tensor logits = (*net)(inputs->get_batch(std::vector<std::int64_t>{0, 1})[0]);
    const double difference = gap(logits, expected.at("logits"));
    CHECK(difference <= tolerance);
  }

  const CnnRuns runs;
  for (int i = 0; i < pictures.size(0); ++i) {
    runs.write("pictures/" + std::to_string(i % 3) + '/' + std::to_string(i) + ".png",
               png_bytes(pictures[i]));
  }
  runs.write("unseen/0/0.png", png_bytes(pictures[0].slice(1, 0, 4)));
  const std::string best = std::to_string(std::lround(expected.at("logits")[0].argmax(0).item()));
  CHECK(runs.succeed({"--load", weights, "--predict", runs / "pictures/0/0.png"}).out ==
        has("0.png," + best + ",0."));

  // Each epoch is one step, so the metrics file has each step's loss.
  const Strings recipe{"--model=resnet18", "--size=64", "--augment=none",
                       "--epochs=10",      "--lr=1e-5", "--schedule=constant"};
  for (const Strings& ranks :
       {Strings{"--ranks=1"}, {"--ranks=2"}, {"--ranks=2", "--shard=full"}}) {
    runs.succeed(recipe + ranks +
                 Strings{"--load", weights, "--data", runs / "pictures", "--test-data",
                         runs / "unseen", "--metrics", runs.metrics});
    const double difference = gap(expected.at("losses"), runs.figures("train_loss"));
    CHECK_MESSAGE(difference <= tolerance, ranks.back());
  }
}

}  // namespace

TEST_CASE("a narrow ResNet-18 has torchvision's logits and fine-tuning losses") {
  const TempFolder folder;
  data::save_safetensors(folder / "model.safetensors",
                         section(reference("cnn"), "narrow-weights/"));
  check_against_pytorch(folder.path(), "narrow", 1e-4);
}

TEST_CASE("resnet18.a1_in1k has timm's logits and fine-tuning losses") {
  const char* weights = std::getenv("LOCKSTEP_WEIGHTS");
  const std::string file =
      std::string(weights == nullptr ? "" : weights) + "/resnet18.a1_in1k/model.safetensors";
  if (weights == nullptr || !std::filesystem::exists(file))
    return test::skip("the published weights are not at hand");
  check_against_pytorch(file, "published", 1e-3);
}

TEST_CASE("ResNet-18 loads without the batch norms' counters, but not from a deeper ResNet") {
  const TempFolder folder;
  StateDict weights;
  for (const auto& [name, tensor] : section(reference("cnn"), "narrow-weights/")) {
    if (!name.ends_with("num_batches_tracked")) weights.insert(name, tensor);
  }
  const auto load = [&] {
    data::save_safetensors(folder / "w", weights);
    return cnn::load_model(folder / "w", cnn::load_spec(folder / "w").config);
  };
  CHECK(gap(load()->state_dict().at("fc.bias"), weights.at("fc.bias")) == 0);
  weights.insert("layer1.2.conv1.weight", ones({2, 2, 3, 3}));
  const Text error = error_of<std::runtime_error>(load);
  CHECK(error == has("does not hold the weights of resnet18"));
  CHECK(error == has("layer1.2.conv1.weight"));
}
