#include "flags.hpp"

#include <algorithm>
#include <filesystem>

#include "../common/metrics_file.hpp"
#include "model_folder.hpp"
#include "text_file.hpp"

namespace gpt {
namespace {

using common::CommandLine;
using common::concat;

constexpr std::int64_t kFineTuningContext = 128;

void add_data_and_model_flags(CommandLine& cli, Flags& flags, std::optional<double>& dropout) {
  cli.begin_group("Data");
  cli.add_text("--data", "FILE", flags.data, "Text in UTF-8, or tokens in a .npy or .bin file");
  cli.add_text("--test-data", "FILE", flags.test_data, "Text to hold out (the end of --data)");
  cli.add_number("--test-share", flags.test_share, 0.0, 0.9,
                 "How much of --data that is (0.1, up to 250,000 tokens)");
  cli.make_exclusive("--test-data", "--test-share");
  cli.add_count("--context", flags.context, "Tokens in a sample (64, or 128 with --load)");
  cli.begin_group("Model");
  cli.add_text("--load", "DIR", flags.load, "Start from a GPT-2 folder, or from what --save wrote");
  cli.add_switch("--evaluate", flags.evaluate, true, "Score it on all of --data, and do not train");
  cli.add_text("--tokenizer", "DIR", flags.tokenizer,
               "Give a new model that folder's tokens (characters)");
  cli.add_number<std::int64_t>("--layers", flags.model.layers, 1, 1000,
                               "Blocks of a new model (4)");
  cli.add_number<std::int64_t>("--width", flags.model.width, 1, 65536, "Its width (128)");
  cli.add_count("--heads", flags.model.heads, "Its attention heads (4)");
  cli.add_number("--dropout", dropout, 0.0, 0.99, "Everywhere (0.1, or the loaded model's)");
  cli.add_number<std::uint64_t>("--seed", flags.seed, 0, UINT64_MAX,
                                "Seeds the weights, the shuffling and the sampling (0)");
}

void add_sampling_flags(CommandLine& cli, Flags& flags) {
  cli.begin_group("Sampling");
  cli.add("--prompt", "TEXT", "The text to continue (none)",
          [&flags](CommandLine::Text text) { flags.prompt = in_plain_form(text); });
  cli.add_number<std::int64_t>("--tokens", flags.sample.tokens, 0, common::kMaxCount,
                               "The most tokens to generate (200)");
  cli.add_number("--temperature", flags.sample.temperature, 0.0, 1e6,
                 "Lower is safer; 0 takes the likeliest token (0.8)");
  cli.add_number<std::int64_t>("--top-k", flags.sample.top_k, 0, common::kMaxCount,
                               "Draw from the N likeliest; 0 means all (50)");
}

void check_combinations(const CommandLine& cli, const Flags& flags) {
  if (flags.data.empty() && flags.load.empty())
    throw std::runtime_error("give --data FILE to train, or --load DIR to sample; see --help");
  cli.require_with("--evaluate", "--load");
  std::vector<std::string> for_training = common::training_only_flags();
  for_training.insert(for_training.end(),
                      {"--test-data", "--test-share", "--dropout", "--recompute",
                       "--samples-per-epoch", "--warmup", "--clip"});
  for (const std::string& flag : for_training) cli.require_with(flag, "--data");
  for (const char* flag : {"--evaluate", "--context", "--batch-size", "--batch-size-per-rank",
                           "--accumulate", "--shard"})
    cli.require_with(flag, "--data");
  cli.refuse_with("--load", {"--tokenizer", "--layers", "--width", "--heads"},
                  "the loaded model has settled that");
  cli.refuse_with("--evaluate", for_training, "it only scores --data");
  cli.refuse_with("--evaluate", {"--prompt", "--tokens", "--temperature", "--top-k"},
                  "it generates no text");
  if (std::error_code is_missing;
      std::filesystem::equivalent(flags.data, flags.test_data, is_missing))
    throw std::runtime_error("--data and --test-data name the same file; leave out --test-data");
}

void choose_for_new_model(const CommandLine& cli, Flags& flags) {
  Config& model = flags.model;
  if (model.width % model.heads != 0)
    throw std::runtime_error(concat("--heads ", model.heads, " must divide --width ", model.width));
  model.mlp_width = 4 * model.width;
  if (flags.context == 0) flags.context = model.context;
  model.context = flags.context;
  // Each output of a wider layer adds up more weights, so each weight must move less.
  if (!cli.is_given("--lr")) flags.adamw_lr *= std::min(1.0, 128.0 / model.width);
}

void choose_for_loaded_model(const CommandLine& cli, Flags& flags) {
  flags.model = load_config(flags.load);
  if (flags.context == 0) flags.context = std::min(kFineTuningContext, flags.model.context);
  if (flags.context > flags.model.context) {
    throw std::runtime_error(concat("--context ", flags.context, " is more than the ",
                                    flags.model.context, " tokens that the loaded model can see"));
  }
  if (!cli.is_given("--epochs")) flags.epochs = 3;
  if (!cli.is_given("--batch-size")) flags.batch_size = 8;
  if (!cli.is_given("--lr")) flags.adamw_lr = 1e-4;
}

/// Checks the folder of --save, and returns the files in it that the run would replace.
std::vector<common::FlagFile> check_saved_folder(const Flags& flags) {
  if (flags.save.empty()) return {};
  std::error_code is_missing;
  if (std::filesystem::equivalent(flags.save, flags.tokenizer_folder(), is_missing))
    common::refuse_output({"--save", flags.save}, "the run reads that folder; give another");
  require_own_folder(flags.save, {flags.checkpoint, flags.tensorboard, flags.report, flags.metrics,
                                  common::MetricsFile::partial_path(flags.metrics)});
  std::vector<common::FlagFile> files;
  if (!std::filesystem::exists(flags.save)) return files;
  for (const std::string& path : model_files(flags.save))
    files.push_back({"the model of --save", path});
  return files;
}

}  // namespace

std::optional<Flags> parse_flags(int argc, const char* const* argv) {
  Flags flags;
  flags.batch_size = 32;
  flags.adamw = true;
  flags.adamw_lr = 0.003;
  std::optional<double> dropout;
  CommandLine cli(kProgram,
                  "Trains a GPT on a text, or fine-tunes GPT-2, and prints a sample of what it "
                  "writes.\nWith --load alone, it only samples. Defaults are in parentheses.\n"
                  "With --load, they are --epochs 3 --batch-size 8 --lr 0.0001 instead.");
  add_data_and_model_flags(cli, flags, dropout);
  add_sampling_flags(cli, flags);
  common::add_rank_flags(cli, flags);
  common::add_strategy_flags(cli, flags);
  cli.add_switch("--recompute", flags.recompute, true, "Run each block again in backward");
  common::add_training_flags(cli, flags);
  cli.add_count("--samples-per-epoch", flags.samples_per_epoch,
                "Test and save after so many samples (one pass)");
  cli.add_number<std::int64_t>("--warmup", flags.warmup, 0, common::kMaxCount,
                               "Steps in which the learning rate rises (5% of all)");
  cli.add_number("--clip", flags.clip, 0.0, 1e6, "The gradient's largest norm; 0 means any (1)");
  common::add_output_flags(cli, flags, /*saves_folder=*/true);
  if (!cli.parse(argc, argv)) return std::nullopt;

  check_combinations(cli, flags);
  if (flags.load.empty()) {
    choose_for_new_model(cli, flags);
  } else {
    choose_for_loaded_model(cli, flags);
  }
  Config& model = flags.model;
  if (dropout)
    model.embedding_dropout = model.attention_dropout = model.residual_dropout = *dropout;
  common::finish_flags(
      cli, flags,
      {{"--data", flags.data}, {"--test-data", flags.test_data}, {"--tokenizer", flags.tokenizer}},
      check_saved_folder(flags));
  // Such a model is large, and each rank would hold a copy of it. One rank uses all the cores too.
  if (!flags.tokenizer_folder().empty()) flags.run.default_cpu_ranks = 1;
  if (flags.data.empty()) flags.run.ranks = 1;
  return flags;
}

}  // namespace gpt
