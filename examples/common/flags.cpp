#include "flags.hpp"

#include <algorithm>
#include <array>
#include <map>

#include <lockstep/core/threads.hpp>

#include "outputs.hpp"

namespace common {
namespace {

using Text = CommandLine::Text;

constexpr int kMaxDefaultCpuRanks = 8;
constexpr std::int64_t kMaxMicroBatches = 65536;

void choose_default_ranks(Flags& flags) {
  const int replica = flags.ranks_per_replica();
  if (flags.run.ranks.value_or(0) % replica != 0 || replica > kMaxRanks) {
    throw std::runtime_error(concat("--tensor-parallel ", flags.mesh.tensor, " and --pipeline ",
                                    flags.mesh.pipeline, " need --ranks to be a multiple of ",
                                    replica, ", up to ", kMaxRanks));
  }
  const int cores = std::min(lockstep::usable_cores(), kMaxDefaultCpuRanks);
  flags.run.default_cpu_ranks = std::max(cores / replica, 1) * replica;
}

void set_checkpoint_every(Flags& flags, Text text) {
  const std::string flag = "--checkpoint-every";
  const std::map<char, double> seconds_in{{'s', 1}, {'m', 60}, {'h', 3600}};
  const auto unit = seconds_in.find(text.empty() ? ' ' : text.back());
  flags.checkpoint_every = INT64_MAX;
  flags.checkpoint_interval.reset();
  try {
    if (unit == seconds_in.end()) {
      flags.checkpoint_every = parse_number<std::int64_t>(flag, text, 1, kMaxCount);
    } else {
      const double count = parse_number(flag, text.substr(0, text.size() - 1), 1e-3, 1e6);
      flags.checkpoint_interval.emplace(count * unit->second);
    }
  } catch (const std::runtime_error&) {
    throw std::runtime_error(concat(flag, ": ", in_quotes(text),
                                    " is not a whole number of steps from 1 to ", kMaxCount,
                                    ", or a time such as 30s, 5m or 1h"));
  }
}

}  // namespace

void add_rank_flags(CommandLine& cli, Flags& flags) {
  lockstep::dist::RunOptions& run = flags.run;
  cli.begin_group("Ranks");
  cli.add_number("--ranks", run.ranks, 1, kMaxRanks,
                 "Processes (one per GPU, else per core up to 8)");
  cli.add_choice("--device", {"auto", "cpu", "cuda"}, "Where to train (auto)", [&run](Text name) {
    if (name != "auto") run.device = lockstep::Device(name).type();
  });
  cli.add_number("--threads", run.threads, 1, 1024, "Threads per rank (its share of the cores)");
  cli.add("--timeout", "SECONDS", "How long a rank waits for the others (600)", [&run](Text text) {
    run.timeout = std::chrono::seconds(parse_number<std::int64_t>("--timeout", text, 1, kMaxCount));
  });
}

void add_strategy_flags(CommandLine& cli, Flags& flags, Text accumulate_default) {
  cli.begin_group("Memory and traffic");
  cli.add_choice("--shard", {"none", "optimizer", "full"},
                 "What the replicas share out among them (none)", [&flags](Text what) {
                   flags.shard = what == "full"        ? Sharding::Full
                                 : what == "optimizer" ? Sharding::Optimizer
                                                       : Sharding::None;
                 });
  cli.add_number<std::int64_t>("--accumulate", flags.accumulate, 1, kMaxMicroBatches,
                               concat("Micro-batches per step (", accumulate_default, ')'));
  cli.add_choice("--compress", {"none", "bf16"}, "How gradients travel (none)",
                 [&flags](Text name) { flags.compress = name == "bf16"; });
}

void set_epochs(Flags& flags, Text text) {
  flags.auto_epochs = text == "auto";
  flags.epochs = flags.auto_epochs ? kMaxAutoEpochs
                                   : parse_number<std::int64_t>("--epochs", text, 1, kMaxCount);
}

void add_training_flags(CommandLine& cli, Flags& flags, bool stops_early) {
  cli.begin_group("Training");
  if (stops_early) {
    cli.add("--epochs", "N|auto",
            concat("Passes; auto stops by a validation split (", flags.epochs, ')'),
            [&flags](Text text) { set_epochs(flags, text); });
    cli.add(
        "--validation", "SHARE", "Training rows held out to steer by (none unless auto)",
        [&flags](Text text) { flags.validation = parse_number("--validation", text, 0.0, 0.9); });
    cli.add_count("--patience", flags.patience, "Epochs to wait for a better validation loss");
  } else {
    cli.add_count("--epochs", flags.epochs, concat("Passes over the data (", flags.epochs, ')'));
  }
  cli.add_number<std::int64_t>("--max-steps", flags.max_steps, 0, INT64_MAX,
                               "Stop after N steps, with the same schedule");
  cli.add_count("--batch-size", flags.batch_size,
                concat("Samples per step, over all ranks (", flags.batch_size, ')'));
  cli.add_count("--batch-size-per-rank", flags.batch_size_per_rank,
                "Samples per step on each rank");
  cli.make_exclusive("--batch-size", "--batch-size-per-rank");
  cli.add_choice("--optimizer", {"sgd", "adamw"},
                 concat("The update rule (", flags.adamw ? "adamw" : "sgd", ')'),
                 [&flags](Text name) { flags.adamw = name == "adamw"; });
  cli.add("--lr", "X",
          concat("Learning rate (", flags.sgd_lr, ", or ", flags.adamw_lr, " for adamw)"),
          [&flags](Text text) {
            flags.sgd_lr = flags.adamw_lr = parse_number("--lr", text, 0.0, 1e6);
          });
  cli.add_number("--momentum", flags.momentum, 0.0, 1.0,
                 concat("SGD's momentum (", flags.momentum, ')'));
  cli.add_number("--weight-decay", flags.weight_decay, 0.0, 1e6,
                 "As in PyTorch (0, or 0.01 for adamw)");
  cli.add_choice("--schedule", {"cosine", "constant"},
                 concat("Cosine falls to 0 over all epochs (",
                        flags.cosine_schedule ? "cosine" : "constant", ')'),
                 [&flags](Text name) { flags.cosine_schedule = name == "cosine"; });
  cli.add_choice("--precision", {"fp32", "tf32", "bf16"},
                 concat("Of the products; weights stay fp32 (", name_of(flags.precision), ')'),
                 [&flags](Text name) {
                   flags.precision = name == "bf16"   ? Precision::BFloat16
                                     : name == "tf32" ? Precision::Tf32
                                                      : Precision::Float32;
                 });
  cli.add_switch("--no-graph", flags.graph, false, "On GPUs, do not capture the step as a graph");
}

void add_output_flags(CommandLine& cli, Flags& flags, bool saves_folder) {
  cli.begin_group("Output");
  if (saves_folder) {
    cli.add_text("--save", "DIR", flags.save, "Write the model to this folder");
  } else {
    add_output_file(cli, "--save", flags.save, OutputKind::Replaced,
                    "Write the model as safetensors");
  }
  add_output_file(cli, "--metrics", flags.metrics, OutputKind::Streamed,
                  "Write a line of JSON for each epoch");
  add_output_file(cli, "--report", flags.report, OutputKind::Replaced,
                  "Write a web page of curves, timings and memory");
  cli.add_text("--tensorboard", "DIR", flags.tensorboard,
               "Write each epoch's figures there, for TensorBoard");
  cli.add_text("--checkpoint", "DIR", flags.checkpoint,
               "Save there after each epoch, and resume from there");
  cli.add("--checkpoint-every", "N|TIME", "Also save every N steps, or every 30s, 5m or 1h",
          [&flags](Text text) { set_checkpoint_every(flags, text); });
  cli.add_number("--max-restarts", flags.run.max_restarts, 0, static_cast<int>(kMaxCount),
                 "After a failure, go on from the checkpoint this often (0)");
}

std::vector<std::string> training_only_flags() {
  return {"--epochs",       "--max-steps", "--optimizer", "--lr",         "--momentum",
          "--weight-decay", "--schedule",  "--precision", "--no-graph",   "--compress",
          "--save",         "--metrics",   "--report",    "--checkpoint", "--tensorboard"};
}

void add_output_file(CommandLine& cli, Text flag, std::string& target, OutputKind kind, Text help) {
  cli.add(flag, "FILE", help, [flag, kind, &target](Text path) {
    require_writable({flag, path}, kind);
    target = path;
  });
}

void finish_flags(const CommandLine& cli, Flags& flags, std::vector<FlagFile> inputs,
                  std::vector<FlagFile> outputs) {
  cli.require_with("--checkpoint-every", "--checkpoint");
  if (flags.run.max_restarts > 0) cli.require_with("--max-restarts", "--checkpoint");
  if (flags.compress && flags.shard != Sharding::None) {
    throw std::runtime_error(
        "--compress excludes --shard: sharded gradients do not travel in buckets");
  }
  if (flags.adamw && cli.is_given("--momentum"))
    throw std::runtime_error("--momentum is SGD's; --optimizer adamw has none");
  if (cli.is_given("--validation") && flags.validation == 0 &&
      (flags.auto_epochs || flags.patience > 0))
    throw std::runtime_error("--epochs auto and --patience need a --validation above 0");

  prepare_outputs(flags, std::move(inputs), std::move(outputs));
  choose_default_ranks(flags);
}

const char* name_of(Precision precision) {
  return std::array{"fp32", "tf32", "bf16"}.at(static_cast<int>(precision));
}

std::string describe_strategy(const Flags& flags) {
  std::vector<std::string> parts;
  if (flags.mesh.tensor > 1) parts.push_back(concat("tensor-parallel ", flags.mesh.tensor));
  if (flags.mesh.pipeline > 1) parts.push_back(concat("pipeline ", flags.mesh.pipeline));
  if (flags.shard == Sharding::Optimizer) parts.emplace_back("sharded optimizer");
  if (flags.shard == Sharding::Full) parts.emplace_back("fully sharded");
  if (flags.accumulate > 1) parts.push_back(concat(flags.accumulate, " micro-batches"));
  if (flags.compress) parts.emplace_back("gradients in bf16");
  return joined(parts, ", ");
}

}  // namespace common
