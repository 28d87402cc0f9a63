#pragma once

// The flags that all trainers share. A program sets its own defaults in a `Flags`, adds the groups
// of flags that apply to it, parses the command line, and then calls `finish_flags`.

#include <cstdint>
#include <optional>
#include <string>

#include <lockstep/distributed/device_mesh.hpp>
#include <lockstep/distributed/run.hpp>

#include "command_line.hpp"
#include "file_checks.hpp"

namespace common {

inline constexpr int kMaxRanks = 256;
/// --epochs auto ends here, even if the validation loss is still falling.
inline constexpr std::int64_t kMaxAutoEpochs = 1000;

enum class Precision : std::uint8_t { Float32, Tf32, BFloat16 };
enum class Sharding : std::uint8_t { None, Optimizer, Full };

/// The values of the shared flags, which docs/trainer.md describes. An empty path means that its
/// flag was not given. A program adds the flags for `seed`, `load` and `mesh` itself, since their
/// help depends on its model and data.
struct Flags {
  lockstep::dist::RunOptions run;
  std::uint64_t seed = 0;
  std::string load;

  Sharding shard = Sharding::None;
  std::int64_t accumulate = 1;
  bool compress = false;
  lockstep::dist::MeshOptions mesh;

  std::int64_t epochs = 10;
  bool auto_epochs = false;   ///< Whether the validation loss decides the end, within `epochs`.
  double validation = 0;      ///< The share of the training rows that is held out for validation.
  std::int64_t patience = 0;  ///< It is 0 if the run does not stop early.
  std::int64_t max_steps = INT64_MAX;
  std::int64_t batch_size = 128;
  std::optional<std::int64_t> batch_size_per_rank;
  bool adamw = false;
  double sgd_lr = 0.05;  ///< Each optimizer has its own default rate. --lr sets both.
  double adamw_lr = 0.001;
  double momentum = 0.9;
  std::optional<double> weight_decay;
  bool cosine_schedule = true;
  Precision precision = Precision::Float32;
  bool graph = true;

  std::string save;
  std::string metrics;
  std::string tensorboard;
  std::string report;
  std::string checkpoint;
  std::int64_t checkpoint_every = INT64_MAX;  ///< In steps.
  std::optional<std::chrono::duration<double>> checkpoint_interval;

  /// The learning rate of the chosen optimizer.
  double lr() const { return adamw ? adamw_lr : sgd_lr; }
  /// The weight decay, which by default is PyTorch's for the chosen optimizer.
  double decay() const { return weight_decay.value_or(adamw ? 0.01 : 0); }
  /// The number of ranks that hold one copy of the model between them.
  int ranks_per_replica() const { return mesh.tensor * mesh.pipeline; }
  /// The samples in one step of a job of `ranks`, over all replicas.
  std::int64_t global_batch_size(int ranks) const {
    return batch_size_per_rank ? *batch_size_per_rank * (ranks / ranks_per_replica()) : batch_size;
  }
};

/// Adds --ranks, --device, --threads and --timeout.
void add_rank_flags(CommandLine& cli, Flags& flags);
/// Adds --shard, --accumulate and --compress. --help shows `accumulate_default` as that default.
void add_strategy_flags(CommandLine& cli, Flags& flags,
                        const std::string& accumulate_default = "1");
/// Adds the flags for the run's length, the batch size, the optimizer and the precision. --help
/// shows the values that `flags` has now as their defaults. A program that uses `EarlyStopping`
/// sets `stops_early`, which adds --epochs auto, --validation and --patience.
void add_training_flags(CommandLine& cli, Flags& flags, bool stops_early = false);
/// Stores the value of --epochs, which is a count or "auto". Throws for any other text.
void set_epochs(Flags& flags, const std::string& text);
/// Adds --save, --metrics, --report, and --checkpoint with its flags. If `saves_folder` is set,
/// --save names a folder and not a file, and the program must check that folder itself.
void add_output_flags(CommandLine& cli, Flags& flags, bool saves_folder = false);

/// The shared flags that have no effect unless the run trains.
std::vector<std::string> training_only_flags();

/// Adds a flag that names a file to write, and checks the path as soon as it is parsed.
void add_output_file(CommandLine& cli, const std::string& flag, std::string& target,
                     OutputKind kind, const std::string& help);

/// Checks the parsed flags against each other, and chooses the default number of ranks. `inputs`
/// and `outputs` are the files of the program's own flags. Throws if the flags contradict each
/// other, or if an output would overwrite another file of the run.
void finish_flags(const CommandLine& cli, Flags& flags, std::vector<FlagFile> inputs = {},
                  std::vector<FlagFile> outputs = {});

/// The precision as --precision spells it.
const char* name_of(Precision precision);
/// Returns a text such as "pipeline 2, 8 micro-batches". It is empty for plain data parallelism.
std::string describe_strategy(const Flags& flags);

}  // namespace common
