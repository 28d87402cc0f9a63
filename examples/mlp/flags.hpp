#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/distributed/device_mesh.hpp>
#include <lockstep/distributed/run.hpp>

#include "table/table_file.hpp"
#include "text.hpp"

namespace mlp {

enum class Precision : std::uint8_t { Float32, Tf32, BFloat16 };
enum class Sharding : std::uint8_t { None, Optimizer, Full };
enum class Program : std::uint8_t { Plain, Split };

inline const char* name_of(Program program) {
  return program == Program::Split ? "lockstep-mlp-split" : "lockstep-mlp";
}

struct Flags {
  std::string data;  ///< Empty for the default.
  std::string test_data;
  TableOptions table;
  bool regression = false;
  lockstep::dist::RunOptions run;
  std::vector<std::int64_t> hidden{256, 128};
  std::uint64_t seed = 0;
  std::int64_t epochs = 10;
  std::int64_t max_steps = INT64_MAX;
  std::int64_t batch_size = 128;
  std::optional<std::int64_t> batch_size_per_rank;
  double lr = 0.05;
  double momentum = 0.9;
  bool cosine_schedule = true;
  bool adamw = false;
  double dropout = 0;
  Precision precision = Precision::Float32;
  bool graph = true;
  Sharding shard = Sharding::None;
  std::int64_t accumulate = 1;
  bool compress = false;
  lockstep::dist::MeshOptions mesh;
  std::string checkpoint;
  std::int64_t checkpoint_every = INT64_MAX;
  std::string report;
  std::string save;
  std::string metrics;
  std::string load;
  bool evaluate = false;
  std::string predict;
  std::string output;

  std::int64_t global_batch_size(int ranks) const {
    return batch_size_per_rank ? *batch_size_per_rank * (ranks / ranks_per_replica()) : batch_size;
  }
  int ranks_per_replica() const { return mesh.tensor * mesh.pipeline; }
};

/// "pipeline 2, 8 micro-batches". Empty for plain data parallelism.
std::string describe_strategy(const Flags& flags);
void require_layers_for_stages(const Flags& flags, const std::vector<std::int64_t>& hidden);

/// Empty when --help or --version has been answered. Throws a one-line message for a bad flag.
std::optional<Flags> parse_flags(Program program, int argc, const char* const* argv);

}  // namespace mlp
