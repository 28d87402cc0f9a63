#include "flags.hpp"

#include <algorithm>
#include <array>
#include <filesystem>

#include "../common/idx_images.hpp"
#include "model_file.hpp"

namespace cnn {
namespace {

namespace fs = std::filesystem;
using common::CommandLine;

void add_data_and_model_flags(CommandLine& cli, Flags& flags) {
  cli.begin_group("Data");
  cli.add_text("--data", "DIR", flags.data,
               "A folder for each class, or IDX files (Fashion-MNIST)");
  cli.add_text("--test-data", "DIR", flags.test_data, "Pictures to test on (val/ or test/)");
  cli.add_number("--test-share", flags.test_share, 0.001, 0.9,
                 "Or else, the share of each class held out (0.2)");
  cli.make_exclusive("--test-data", "--test-share");
  cli.add_number("--size", flags.size, kMinSize, kMaxSize,
                 "The side that pictures get (32; 224 for resnet18)");
  cli.add_choice("--augment", {"none", "crop", "flip"},
                 "Random crops, or those and flips (flip; none for IDX)",
                 [&flags](CommandLine::Text name) {
                   flags.augmentation = name == "flip"   ? Augmentation::Flip
                                        : name == "crop" ? Augmentation::Crop
                                                         : Augmentation::None;
                 });
  cli.begin_group("Model");
  cli.add_choice("--model", {"small", "resnet18"}, "The network (small, or that of --load)",
                 [&flags](CommandLine::Text name) { flags.architecture = architecture_of(name); });
  cli.add_number<std::int64_t>("--width", flags.width, 1, kMaxWidth,
                               "Channels of its first layer (16; 64 for resnet18)");
  cli.add_text("--load", "FILE", flags.load, "Start from published weights, or from --save's");
  cli.add_number<std::uint64_t>("--seed", flags.seed, 0, UINT64_MAX,
                                "Seeds the weights, the shuffling and the crops (0)");
}

void add_prediction_flags(CommandLine& cli, Flags& flags) {
  cli.begin_group("Using a model");
  cli.add_switch("--evaluate", flags.evaluate, true, "Score it on the test pictures");
  cli.add_text("--predict", "FILE|DIR", flags.predict, "Print each picture's class, as CSV");
  cli.add_text("--classes", "FILE", flags.classes, "The names of the classes, one on each line");
  cli.add_switch("--probabilities", flags.probabilities, true, "Add a column for each class");
  common::add_output_file(cli, "--output", flags.output, common::OutputKind::Streamed,
                          "Write the predictions there");
}

void check_combinations(const CommandLine& cli, const Flags& flags) {
  for (const char* flag : {"--evaluate", "--predict"}) {
    cli.require_with(flag, "--load");
    cli.refuse_with(flag, common::training_only_flags(), "nothing is trained");
    cli.refuse_with(flag, {"--augment", "--label-smoothing"}, "nothing is trained");
  }
  cli.refuse_with("--predict", {"--shard", "--accumulate"}, "it runs whole batches on one rank");
  for (const char* flag : {"--classes", "--probabilities", "--output"})
    cli.require_with(flag, "--predict");
  cli.refuse_with("--predict", {"--data", "--test-data", "--test-share", "--evaluate"},
                  "it reads only its own pictures");
  cli.refuse_with("--load", {"--width"}, "the loaded model has settled that");
  if (flags.evaluate || !flags.predict.empty()) return;
  cli.require_with("--load", "--data");
  cli.require_with("--test-data", "--data");
}

void find_data(const CommandLine& cli, Flags& flags) {
  if (flags.data.empty() && flags.test_data.empty()) {
    flags.data = common::find_fashion_mnist().value_or("");
    if (flags.data.empty())
      throw std::runtime_error("Fashion-MNIST is not installed; use ./run cnn, or give --data");
  }
  for (const std::string& folder : {flags.data, flags.test_data}) {
    if (!folder.empty() && !fs::is_directory(folder)) common::refuse(folder, "is not a folder");
  }
  flags.is_idx = !flags.data.empty() && common::has_idx_images(flags.data);
  if (flags.is_idx && (cli.is_given("--test-data") || cli.is_given("--test-share")))
    common::refuse(flags.data, "has its own test images; leave out --test-data and --test-share");
}

void choose_recipe(const CommandLine& cli, Flags& flags) {
  const bool fine_tunes = !flags.load.empty();
  if (fine_tunes && !cli.is_given("--lr")) {
    flags.adamw_lr = 0.002;
    flags.sgd_lr = 0.01;
  }
  if (flags.is_idx) return;
  // People's own folders are mostly small, so they need more steps and more varied pictures.
  if (!cli.is_given("--epochs")) flags.epochs = fine_tunes ? 10 : 30;
  if (!cli.is_given("--batch-size")) flags.batch_size = 16;
  if (!cli.is_given("--augment")) flags.augmentation = Augmentation::Flip;
}

bool lies_in(const std::string& path, const std::string& folder) {
  if (path.empty() || folder.empty()) return false;
  const fs::path inner = fs::weakly_canonical(fs::absolute(path)), outer = fs::canonical(folder);
  return std::ranges::mismatch(outer, inner).in1 == outer.end();
}

/// The shared checks let --save replace any model, but published weights must stay as they are.
void protect_inputs(const Flags& flags) {
  if (lies_in(flags.checkpoint, flags.data) && !flags.is_idx)
    common::refuse_output({"--checkpoint", flags.checkpoint}, "it would become a class of --data");
  if (!fs::is_regular_file(flags.save) || fs::is_empty(flags.save)) return;
  std::error_code is_missing;
  if (fs::equivalent(flags.save, flags.load, is_missing) ||
      fs::equivalent(flags.save, flags.load + "/model.safetensors", is_missing))
    common::refuse_output({"--save", flags.save}, "--load reads that file; give another name");
  if (!is_own_model(flags.save)) {
    common::refuse_output({"--save", flags.save},
                          "this program did not save that file; give another name, or remove it");
  }
}

}  // namespace

const char* name_of(Augmentation augmentation) {
  return std::array{"none", "crop", "flip"}.at(static_cast<int>(augmentation));
}

std::optional<Flags> parse_flags(int argc, const char* const* argv) {
  Flags flags;
  flags.epochs = 6;
  flags.adamw = true;
  flags.adamw_lr = 0.005;
  CommandLine cli(kProgram,
                  "Trains a convolutional network to classify pictures, or fine-tunes ResNet-18.\n"
                  "Defaults are in parentheses. A folder of pictures gets --batch-size 16 and\n"
                  "--epochs 30 instead, and with --load it gets --epochs 10 --lr 0.002.\n"
                  "Batch norm sees one micro-batch at a time, so --accumulate changes the result.");
  add_data_and_model_flags(cli, flags);
  add_prediction_flags(cli, flags);
  common::add_rank_flags(cli, flags);
  common::add_strategy_flags(cli, flags);
  common::add_training_flags(cli, flags);
  cli.add_number("--label-smoothing", flags.label_smoothing, 0.0, 1.0,
                 "A label's share that goes to all classes (0.1)");
  common::add_output_flags(cli, flags);
  if (!cli.parse(argc, argv)) return std::nullopt;

  check_combinations(cli, flags);
  if (flags.predict.empty()) find_data(cli, flags);
  choose_recipe(cli, flags);
  protect_inputs(flags);
  common::finish_flags(cli, flags,
                       {{"--data", flags.data},
                        {"--test-data", flags.test_data},
                        {"--predict", flags.predict},
                        {"--classes", flags.classes}},
                       {{"--output", flags.output}});
  // Small batches leave several ranks little to do but exchange gradients. One uses all cores too.
  if (!flags.is_idx) flags.run.default_cpu_ranks = 1;
  if (!flags.predict.empty()) flags.run.ranks = 1;
  return flags;
}

}  // namespace cnn
