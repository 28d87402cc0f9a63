#pragma once

#include <cstdint>

namespace mlp {

/// How one epoch went.
struct EpochRecord {
  double epochs = 0;  ///< Trained so far. Not whole if --max-steps cut this one short.
  double train_loss = 0;
  double test_loss = 0;
  double accuracy = 0;  ///< For classification.
  double rmse = 0;      ///< For regression, like `mae`, in the label's own units.
  double mae = 0;
  std::int64_t test_samples = 0;
  double samples_per_second = 0;
};

}  // namespace mlp
