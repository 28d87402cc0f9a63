#pragma once

#include <lockstep/lockstep.hpp>

namespace strategies {

enum class Shard : std::uint8_t { None, Optimizer, Full };

/// Describes a model of square `Linear` layers, and how it is spread over the ranks.
struct Plan {
  const char* name;
  int data = 1;
  int tensor = 1;
  int pipeline = 1;
  Shard shard = Shard::None;
  bool compress = false;
  bool overlap = true;  ///< The option of `FullySharded` and of a pipeline's step.

  int layers = 0;
  std::int64_t width = 0;
  std::int64_t rows = 0;  ///< The rows in one replica's batch.
  int micro_batches = 1;

  int ranks() const { return data * tensor * pipeline; }
  Plan with_size(int new_layers, std::int64_t new_width, std::int64_t new_rows) const;
};

/// The model that a `Plan` describes, with an AdamW optimizer and one random batch to train on.
class Trainee {
 public:
  Trainee(const Plan& plan, const lockstep::dist::ProcessGroup& world, double bucket_cap_mb = 25);
  void step();

  const lockstep::dist::DeviceMesh mesh;
  lockstep::dist::Pipeline net;
  std::unique_ptr<lockstep::optim::Optimizer> optimizer;

 private:
  Plan plan_;
  lockstep::dist::DistributedDataParallel<lockstep::dist::Pipeline> model_;
  lockstep::Tensor x_;
  lockstep::Tensor y_;
};

/// Returns the median seconds of a step on a simulated link, or on none if `link` is empty.
double time_a_step(const Plan& plan, const char* link);
/// Prints the numbers for bench/compare/overlap.py, and returns an exit code.
int measure_overlap(bool is_pipeline, bool overlap, const char* link);

// Each of these prints a Markdown table and returns an exit code, which is 1 if a target is missed.
int measure_memory();
int measure_step_times();
int predict_step_times();

}  // namespace strategies
