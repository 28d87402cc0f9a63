#pragma once

// A training run that can use any parallel strategy, so that tests can compare the strategies.

#include <optional>

#include "support/subprocess.hpp"

namespace test {

enum class Shard : std::uint8_t { None, Optimizer, Full };

struct Strategy {
  int data = 1;
  int tensor = 1;
  int pipeline = 1;
  Shard shard = Shard::None;
  int micro_batches = 1;
  bool compress = false;

  int ranks() const { return data * tensor * pipeline; }
};

inline std::ostream& operator<<(std::ostream& out, const Strategy& s) {
  return out << "data " << s.data << " x tensor " << s.tensor << " x pipeline " << s.pipeline
             << ", shard " << static_cast<int>(s.shard) << ", " << s.micro_batches << " parts";
}

/// The settings of a run. The defaults match `train` in reference/make_reference.py.
struct Recipe {
  lockstep::DType dtype = lockstep::DType::Float32;
  std::vector<std::int64_t> widths{20, 16, 12, 4};
  bool adamw = false;
  double dropout = 0;
  double max_norm = 0;
  std::uint64_t seed = 3;
};

class StrategyRun {
 public:
  StrategyRun(const lockstep::dist::ProcessGroup& world, const Strategy& strategy,
              const Recipe& recipe);

  /// Trains until `last_step` steps have been taken in total.
  void train(std::int64_t last_step);
  lockstep::dist::Checkpoint checkpoint(const std::string& folder);
  /// Returns the model's outputs for the whole data set.
  lockstep::Tensor outputs();

  const lockstep::dist::DeviceMesh mesh;
  lockstep::dist::Pipeline net;
  std::unique_ptr<lockstep::optim::Optimizer> optimizer;
  Numbers losses;  ///< The loss of each global batch.

 private:
  lockstep::Tensor backward(const lockstep::Tensor& x, const lockstep::Tensor& y);

  Strategy strategy_;
  Recipe recipe_;
  lockstep::StateDict stored_ = reference("training");
  lockstep::Tensor inputs_;
  lockstep::dist::DistributedDataParallel<lockstep::dist::Pipeline> model_;
  lockstep::data::DataLoader<2> loader_;
  std::optional<lockstep::optim::CosineAnnealingLR> schedule_;
  std::int64_t steps_ = 0;
};

}  // namespace test
