#include "flags.hpp"

#include <charconv>
#include <cmath>
#include <iostream>

#include <CLI/CLI.hpp>

#include <lockstep/core/threads.hpp>

#include "file_checks.hpp"

namespace mlp {
namespace {

constexpr int kMostDefaultCpuRanks = 8;
constexpr int kMostRanks = 256;
constexpr std::int64_t kMostMicroBatches = 65536;
constexpr std::int64_t kMicroBatchesPerStage = 4;
constexpr double kAdamwLr = 0.001;
constexpr std::int64_t kLargestCount = 1'000'000'000;

/// CLI11 would take "010" as octal and "-1" as a huge unsigned number, so numbers are read here.
template <class T>
T read_number(const std::string& flag, const std::string& text, T least, T most) {
  T value{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error == std::errc{} && stop == end && value >= least && value <= most) return value;
  std::ostringstream problem;
  problem << flag << ": " << in_quotes(text) << " is not a "
          << (std::is_integral_v<T> ? "whole " : "") << "number from " << least << " to " << most;
  throw std::runtime_error(problem.str());
}

std::vector<std::int64_t> read_widths(const std::string& text) {
  std::vector<std::int64_t> widths;
  if (text == "none") return widths;
  std::istringstream items(text + ",");
  for (std::string item; std::getline(items, item, ',');) {
    widths.push_back(
        read_number<std::int64_t>("--hidden", CLI::detail::trim_copy(item), 1, kLargestCount));
  }
  return widths;
}

class Parser {
 public:
  explicit Parser(Program program)
      : app_(program == Program::Split
                 ? "Trains a multilayer perceptron that is split over several ranks. Defaults are "
                   "in parentheses."
                 : "Trains a multilayer perceptron, data-parallel. Defaults are in parentheses.",
             name_of(program)) {
    app_.get_formatter()->column_width(34);
    app_.set_version_flag("--version", LOCKSTEP_VERSION);
    app_.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
    add_data_and_model();
    add_tables();
    add_ranks();
    add_strategies(program);
    add_training();
    add_output();
    add_saved_model();
  }

  std::optional<Flags> parse(int argc, const char* const* argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& request) {
      app_.exit(request);
      return std::nullopt;
    } catch (const CLI::ExtrasError&) {
      throw std::runtime_error(in_quotes(app_.remaining().at(0)) + " is not a flag; see --help");
    }
    require_sensible_combination();
    require_separate_files(flags_);
    settle_ranks();
    if (flags_.adamw && !is_given("--lr")) flags_.lr = kAdamwLr;
    if (flags_.adamw && is_given("--momentum"))
      throw std::runtime_error("--momentum is SGD's; --optimizer adamw has none");
    return flags_;
  }

 private:
  using Text = const std::string&;

  CLI::Option* add(Text flag, Text value_name, Text help, const std::function<void(Text)>& store) {
    return app_.add_option_function<std::string>(flag, store, help)
        ->type_name(value_name)
        ->group(group_);
  }

  template <class T, class Target>
  CLI::Option* add_number(Text flag, Target& target, T least, T most, Text help) {
    return add(flag, std::is_integral_v<T> ? "N" : "X", help,
               [=, &target](Text text) { target = read_number<T>(flag, text, least, most); });
  }

  template <class Target>
  CLI::Option* add_count(Text flag, Target& target, Text help) {
    return add_number<std::int64_t>(flag, target, 1, kLargestCount, help);
  }

  void add_choice(Text flag, const std::vector<std::string>& choices, Text help,
                  const std::function<void(Text)>& store) {
    const std::string list = CLI::detail::join(choices, "|");
    add(flag, list, help, [=](Text text) {
      if (std::ranges::find(choices, text) == choices.end()) {
        throw std::runtime_error(flag + ": " + in_quotes(text) + " is not one of " + list);
      }
      store(text);
    });
  }

  CLI::Option* add_text(Text flag, Text value_name, std::string& target, Text help) {
    return add(flag, value_name, help, [flag, &target](Text text) {
      if (text.empty()) throw std::runtime_error(flag + ": the name is empty");
      target = text;
    });
  }

  /// Unlike the other flags, these add up when they are repeated.
  void add_columns(Text flag, std::vector<std::string>& target, Text help) {
    app_.add_option(flag, target, help)
        ->type_name("NAMES")
        ->group(group_)
        ->allow_extra_args(false)
        ->take_all();
  }

  void add_data_and_model() {
    group_ = "Data and model";
    add_text(
        "--data", "PATH", flags_.data,
        "A CSV or .npz file, a folder of MNIST-style IDX\nfiles, or 'generated' (Fashion-MNIST "
        "if installed,\nelse generated)");
    add_text("--test-data", "FILE", flags_.test_data, "Rows to test on (a seeded 20% of --data)");
    add_choice("--task", {"classification", "regression"}, "What the label is (classification)",
               [this](Text name) { flags_.regression = name == "regression"; });
    add("--hidden", "N,N,...", "Hidden layers' widths, or 'none' (256,128)",
        [this](Text text) { flags_.hidden = read_widths(text); });
    add_number("--dropout", flags_.dropout, 0.0, 0.99, "After each hidden layer (0)");
    add_number<std::uint64_t>("--seed", flags_.seed, 0, UINT64_MAX,
                              "Seeds the weights, the split and the shuffling (0)");
  }

  void add_tables() {
    group_ = "CSV files";
    TableOptions& table = flags_.table;
    add_text("--label", "NAME", table.label, "The column to predict, by name or number (the last)");
    add_columns("--ignore", table.ignore, "Columns to leave out, such as ids");
    add_columns("--categorical", table.categorical, "Columns whose numbers are categories");
    add_choice("--header", {"yes", "no"}, "Whether a row names the columns (detected)",
               [&table](Text answer) { table.header = answer == "yes"; });
    add_choice("--decimal", {"point", "comma"}, "The decimal mark (detected)", [&table](Text mark) {
      table.decimal = mark == "point" ? Decimal::Point : Decimal::Comma;
    });
    add_choice("--dates", {"day-first", "month-first"}, "How to read 01/02/2024 (detected)",
               [&table](Text order) {
                 table.dates = order == "day-first" ? DateOrder::DayFirst : DateOrder::MonthFirst;
               });
  }

  void add_ranks() {
    group_ = "Ranks";
    add_number("--ranks", flags_.run.ranks, 1, kMostRanks,
               "Processes (one per GPU, else per core up to 8)");
    add_choice("--device", {"auto", "cpu", "cuda"}, "Where to train (auto)", [this](Text name) {
      if (name != "auto") flags_.run.device = lockstep::Device(name).type();
    });
    add_number("--threads", flags_.run.threads, 1, 1024,
               "Threads per rank (its share of the cores)");
    add("--timeout", "SECONDS", "How long a rank waits for the others (600)", [this](Text text) {
      flags_.run.timeout =
          std::chrono::seconds(read_number<std::int64_t>("--timeout", text, 1, kLargestCount));
    });
  }

  void add_strategies(Program program) {
    group_ = "Memory and traffic";
    add_choice("--shard", {"none", "optimizer", "full"},
               "What the replicas share out among them (none)", [this](Text what) {
                 flags_.shard = what == "full"        ? Sharding::Full
                                : what == "optimizer" ? Sharding::Optimizer
                                                      : Sharding::None;
               });
    add_number<std::int64_t>("--accumulate", flags_.accumulate, 1, kMostMicroBatches,
                             program == Program::Split
                                 ? "Micro-batches per step (1, or 4 for each stage)"
                                 : "Micro-batches per step (1)");
    add_choice("--compress", {"none", "bf16"}, "How gradients travel (none)",
               [this](Text name) { flags_.compress = name == "bf16"; });
    if (program == Program::Split) {
      add_number("--tensor-parallel", flags_.mesh.tensor, 1, kMostRanks,
                 "Ranks that share each layer (1)");
      add_number("--pipeline", flags_.mesh.pipeline, 1, kMostRanks,
                 "Stages that the layers are dealt out to (1)");
      return;
    }
    for (const std::string flag : {"--tensor-parallel", "--pipeline"}) {
      add(flag, "N", "", [flag](Text) {
        throw std::runtime_error(flag + " is a flag of lockstep-mlp-split");
      })->group("");
    }
  }

  void add_training() {
    group_ = "Training";
    add_count("--epochs", flags_.epochs, "Passes over the data (10)");
    add_number<std::int64_t>("--max-steps", flags_.max_steps, 0, INT64_MAX,
                             "Stop early, without changing the schedule");
    add_count("--batch-size", flags_.batch_size, "Samples per step, over all ranks (128)")
        ->excludes(add_count("--batch-size-per-rank", flags_.batch_size_per_rank,
                             "Samples per step on each rank"));
    add_choice("--optimizer", {"sgd", "adamw"}, "The update rule (sgd)",
               [this](Text name) { flags_.adamw = name == "adamw"; });
    add_number("--lr", flags_.lr, 0.0, 1e6, "Learning rate (0.05, or 0.001 for adamw)");
    add_number("--momentum", flags_.momentum, 0.0, 1.0, "SGD's momentum (0.9)");
    add_choice("--schedule", {"cosine", "constant"}, "Cosine falls to 0 over all epochs (cosine)",
               [this](Text name) { flags_.cosine_schedule = name == "cosine"; });
    add_choice("--precision", {"fp32", "tf32", "bf16"}, "Of the products; weights stay fp32 (fp32)",
               [this](Text name) {
                 flags_.precision = name == "bf16"   ? Precision::BFloat16
                                    : name == "tf32" ? Precision::Tf32
                                                     : Precision::Float32;
               });
    app_.add_flag_callback(
            "--no-graph", [this] { flags_.graph = false; },
            "On GPUs, do not capture the step as a graph")
        ->group(group_);
  }

  void add_output() {
    group_ = "Output";
    add("--save", "FILE", "Write the model as safetensors", [this](Text path) {
      require_writable("--save", path, true);
      flags_.save = path;
    });
    add("--metrics", "FILE", "Write a line of JSON for each epoch", [this](Text path) {
      require_writable("--metrics", path, false);
      flags_.metrics = path;
    });
    add("--report", "FILE", "Write a web page of curves, timings and memory", [this](Text path) {
      require_writable("--report", path, true);
      flags_.report = path;
    });
    add_text("--checkpoint", "DIR", flags_.checkpoint,
             "Save there after each epoch, and resume from there");
    add_count("--checkpoint-every", flags_.checkpoint_every, "Also save every so many steps");
  }

  void add_saved_model() {
    group_ = "A saved model";
    add_text("--load", "FILE", flags_.load, "Start from what --save wrote");
    app_.add_flag("--evaluate", flags_.evaluate, "Score it on --data, and do not train")
        ->group(group_);
    add_text("--predict", "FILE", flags_.predict, "Predict the label of each row, as CSV");
    add("--output", "FILE", "Where the predictions go (stdout)", [this](Text path) {
      require_writable("--output", path, false);
      flags_.output = path;
    });
  }

  bool is_given(const char* flag) const { return app_.count(flag) > 0; }

  void settle_ranks() {
    const int replica = flags_.ranks_per_replica();
    if (flags_.run.ranks.value_or(0) % replica != 0 || replica > kMostRanks) {
      throw std::runtime_error(concat("--tensor-parallel ", flags_.mesh.tensor, " and --pipeline ",
                                      flags_.mesh.pipeline, " need --ranks to be a multiple of ",
                                      replica, ", up to ", kMostRanks));
    }
    if (!is_given("--load")) require_layers_for_stages(flags_, flags_.hidden);
    const int cores = std::min(lockstep::usable_cores(), kMostDefaultCpuRanks);
    flags_.run.default_cpu_ranks = std::max(cores / replica, 1) * replica;
    if (flags_.mesh.pipeline > 1 && !is_given("--accumulate"))
      flags_.accumulate = kMicroBatchesPerStage * flags_.mesh.pipeline;
  }

  /// Here and not by CLI11's `needs` and `excludes`, which give no reason and crowd --help.
  void require_sensible_combination() const {
    using Names = std::initializer_list<const char*>;
    const auto excludes = [&](const char* flag, Names others, const char* reason) {
      for (const char* other : others) {
        if (!is_given(flag) || !is_given(other)) continue;
        throw std::runtime_error(concat(flag, " excludes ", other, ": ", reason));
      }
    };
    const auto needs = [&](const char* flag, const char* other) {
      if (is_given(flag) && !is_given(other))
        throw std::runtime_error(concat(flag, " needs ", other));
    };
    needs("--evaluate", "--load");
    needs("--predict", "--load");
    needs("--checkpoint-every", "--checkpoint");
    needs("--output", "--predict");
    excludes("--load", {"--hidden", "--dropout", "--task", "--label", "--ignore", "--categorical"},
             "the saved model has settled that");
    excludes("--evaluate", {"--save", "--metrics", "--report", "--checkpoint"},
             "it does not train");
    excludes("--predict",
             {"--data", "--test-data", "--evaluate", "--save", "--metrics", "--report",
              "--checkpoint", "--shard", "--tensor-parallel", "--pipeline"},
             "it only predicts, on one rank");
    if (flags_.compress && flags_.shard != Sharding::None)
      throw std::runtime_error(
          "--compress excludes --shard: sharded gradients do not travel in buckets");
  }

  CLI::App app_;
  std::string group_;
  Flags flags_;
};

}  // namespace

std::string describe_strategy(const Flags& flags) {
  std::vector<std::string> parts;
  if (flags.mesh.tensor > 1) parts.push_back(concat("tensor-parallel ", flags.mesh.tensor));
  if (flags.mesh.pipeline > 1) parts.push_back(concat("pipeline ", flags.mesh.pipeline));
  if (flags.shard == Sharding::Optimizer) parts.emplace_back("sharded optimizer");
  if (flags.shard == Sharding::Full) parts.emplace_back("fully sharded");
  if (flags.accumulate > 1) parts.push_back(concat(flags.accumulate, " micro-batches"));
  if (flags.compress) parts.emplace_back("gradients in bf16");
  return CLI::detail::join(parts, ", ");
}

void require_layers_for_stages(const Flags& flags, const std::vector<std::int64_t>& hidden) {
  if (std::ssize(hidden) + 1 >= flags.mesh.pipeline) return;
  throw std::runtime_error(concat("--pipeline ", flags.mesh.pipeline,
                                  " needs a Linear for each stage, and this model has ",
                                  hidden.size() + 1));
}

std::optional<Flags> parse_flags(Program program, int argc, const char* const* argv) {
  return Parser(program).parse(argc, argv);
}

}  // namespace mlp
