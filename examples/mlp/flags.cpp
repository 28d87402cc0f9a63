#include "flags.hpp"

#include <cstdlib>
#include <filesystem>

#include "data.hpp"

namespace mlp {
namespace {

using common::CommandLine;
using Text = CommandLine::Text;

constexpr std::int64_t kMicroBatchesPerStage = 4;

void add_model_flags(CommandLine& cli, Flags& flags) {
  cli.begin_group("Data and model");
  cli.add_text("--data", "PATH", flags.data,
               "A CSV or .npz file, a folder of MNIST-style IDX\n"
               "files, or 'generated' (Fashion-MNIST if installed,\n"
               "else generated)");
  cli.add_text("--test-data", "FILE", flags.test_data, "Rows to test on (a seeded 20% of --data)");
  cli.add_choice(
      "--split", {"random", "last"},
      "Which rows are held out (last if they are in date\n"
      "order, else random)",
      [&flags](Text name) { flags.split = name == "last" ? SplitKind::Last : SplitKind::Random; });
  cli.add_choice("--task", {"classification", "regression"}, "What the label is (classification)",
                 [&flags](Text name) { flags.regression = name == "regression"; });
  cli.add("--hidden", "N,N,...", "Hidden layers' widths, or 'none' (256,128)",
          [&flags](Text text) { flags.hidden = parse_widths(text); });
  cli.add_number("--dropout", flags.dropout, 0.0, 0.99, "After each hidden layer (0)");
  cli.add_number<std::uint64_t>("--seed", flags.seed, 0, UINT64_MAX,
                                "Seeds the weights, the split and the shuffling (0)");
}

void add_table_flags(CommandLine& cli, TableOptions& table) {
  cli.begin_group("CSV files");
  cli.add_text("--label", "NAME", table.label,
               "The column to predict, by name or number (the last)");
  cli.add_list("--ignore", "NAMES", table.ignore, "Columns to leave out, such as ids");
  cli.add_list("--categorical", "NAMES", table.categorical, "Columns whose numbers are categories");
  cli.add_choice("--header", {"yes", "no"}, "Whether a row names the columns (detected)",
                 [&table](Text answer) { table.header = answer == "yes"; });
  cli.add_choice(
      "--decimal", {"point", "comma"}, "The decimal mark (detected)",
      [&table](Text mark) { table.decimal = mark == "point" ? Decimal::Point : Decimal::Comma; });
  cli.add_choice("--dates", {"day-first", "month-first"}, "How to read 01/02/2024 (detected)",
                 [&table](Text order) {
                   table.dates = order == "day-first" ? DateOrder::DayFirst : DateOrder::MonthFirst;
                 });
  cli.add("--missing", "WORD,...", "Cells that mean 'missing' (NA, null, ? and others)",
          [&table](Text list) { table.missing = split_words(list); });
  cli.add_text("--encoding", "NAME", table.encoding,
               "Such as windows-1252, as iconv names it (UTF-8)");
}

void add_parallelism_flags(CommandLine& cli, Flags& flags, Program program) {
  if (program == Program::Split) {
    common::add_strategy_flags(cli, flags,
                               concat("1, or ", kMicroBatchesPerStage, " for each stage"));
    cli.add_number("--tensor-parallel", flags.mesh.tensor, 1, common::kMaxRanks,
                   "Ranks that share each layer (1)");
    cli.add_number("--pipeline", flags.mesh.pipeline, 1, common::kMaxRanks,
                   "Stages that the layers are dealt out to (1)");
    return;
  }
  common::add_strategy_flags(cli, flags);
  // These hidden flags exist only to point the user to the other program.
  cli.begin_group("");
  for (const std::string flag : {"--tensor-parallel", "--pipeline"}) {
    cli.add(flag, "N", "",
            [flag](Text) { throw std::runtime_error(flag + " is a flag of lockstep-mlp-split"); });
  }
}

void add_saved_model_flags(CommandLine& cli, Flags& flags) {
  cli.begin_group("A saved model");
  cli.add_text("--load", "FILE", flags.load, "Start from what --save wrote");
  cli.add_switch("--evaluate", flags.evaluate, true,
                 "Score it on --test-data or --data, and do not train");
  cli.add_text("--predict", "FILE", flags.predict, "Predict the label of each row, as CSV");
  cli.add_switch("--probabilities", flags.probabilities, true, "Add a column for each class");
  common::add_output_file(cli, "--output", flags.output, common::OutputKind::Streamed,
                          "Where the predictions go (stdout)");
}

void check_saved_model_flags(const CommandLine& cli) {
  cli.require_with("--evaluate", "--load");
  cli.require_with("--predict", "--load");
  cli.require_with("--probabilities", "--predict");
  cli.refuse_with("--split", {"--evaluate", "--predict"}, "nothing is held out");
  cli.require_with("--output", "--predict");
  cli.refuse_with("--load",
                  {"--hidden", "--dropout", "--task", "--label", "--ignore", "--categorical"},
                  "the saved model has settled that");
  cli.refuse_with("--evaluate",
                  {"--save", "--metrics", "--report", "--checkpoint", "--tensorboard"},
                  "it does not train");
  cli.refuse_with("--predict",
                  {"--data", "--test-data", "--evaluate", "--save", "--metrics", "--report",
                   "--tensorboard", "--checkpoint", "--shard", "--tensor-parallel", "--pipeline"},
                  "it only predicts, on one rank");
}

/// A small table makes steps too short to gain from more ranks or threads. That holds unless the
/// user chooses a wide model.
void choose_ranks_for_small_table(Flags& flags) {
  constexpr std::uintmax_t kSmallBytes = 8 << 20;
  std::error_code error;
  const bool is_small_file = std::filesystem::file_size(flags.data, error) < kSmallBytes && !error;
  const bool is_wide = std::ranges::any_of(flags.hidden, [](auto width) { return width > 256; });
  if (!is_small_file || kind_of(flags.data) != DataKind::Table || is_wide ||
      flags.batch_size_per_rank)
    return;
  flags.run.default_cpu_ranks = flags.ranks_per_replica();
  if (!flags.run.threads && std::getenv("OMP_NUM_THREADS") == nullptr) flags.run.threads = 1;
}

}  // namespace

std::vector<std::int64_t> parse_widths(Text text) {
  std::vector<std::int64_t> widths;
  if (text == "none") return widths;
  // The extra comma makes an empty last item, as in "8,", an error.
  std::istringstream items(text + ",");
  for (std::string item; std::getline(items, item, ',');) {
    widths.push_back(common::parse_number<std::int64_t>("--hidden", std::string(trimmed(item)), 1,
                                                        common::kMaxCount));
  }
  return widths;
}

std::string hidden_as_flag(const std::vector<std::int64_t>& widths) {
  std::string text;
  for (const std::int64_t width : widths) text += concat(text.empty() ? "" : ",", width);
  return text.empty() ? "none" : text;
}

void require_layers_for_stages(const Flags& flags, const std::vector<std::int64_t>& hidden) {
  if (std::ssize(hidden) + 1 >= flags.mesh.pipeline) return;
  throw std::runtime_error(concat("--pipeline ", flags.mesh.pipeline,
                                  " needs a Linear for each stage, and this model has ",
                                  hidden.size() + 1));
}

std::optional<Flags> parse_flags(Program program, int argc, const char* const* argv) {
  Flags flags;
  CommandLine cli(
      name_of(program),
      concat("Trains a multilayer perceptron",
             program == Program::Split ? " that is split over several ranks" : ", data-parallel",
             ". Defaults are in parentheses.\nOn a table or a matrix, the training settings that "
             "are not given are chosen instead."));
  add_model_flags(cli, flags);
  add_table_flags(cli, flags.table);
  common::add_rank_flags(cli, flags);
  add_parallelism_flags(cli, flags, program);
  common::add_training_flags(cli, flags, /*stops_early=*/true);
  cli.add_choice("--class-weight", {"none", "balanced"},
                 "Whether all classes weigh the same (none)",
                 [&flags](Text name) { flags.balanced = name == "balanced"; });
  cli.add_number("--label-smoothing", flags.label_smoothing, 0.0, 0.99,
                 "A label's share that goes to all classes alike (0)");
  common::add_output_flags(cli, flags);
  add_saved_model_flags(cli, flags);
  if (!cli.parse(argc, argv)) return std::nullopt;

  flags.table.task_is_given = cli.is_given("--task");
  check_saved_model_flags(cli);
  common::finish_flags(
      cli, flags,
      {{"--data", flags.data}, {"--test-data", flags.test_data}, {"--predict", flags.predict}},
      {{"--output", flags.output}});
  if (flags.load.empty()) require_layers_for_stages(flags, flags.hidden);
  if (flags.mesh.pipeline > 1 && !cli.is_given("--accumulate"))
    flags.accumulate = kMicroBatchesPerStage * flags.mesh.pipeline;
  for (const char* flag : {"--hidden", "--dropout", "--epochs", "--validation", "--patience",
                           "--batch-size", "--optimizer", "--lr", "--momentum", "--weight-decay",
                           "--schedule", "--class-weight", "--label-smoothing"}) {
    if (cli.is_given(flag)) flags.given.insert(flag);
  }
  choose_ranks_for_small_table(flags);
  return flags;
}

}  // namespace mlp
