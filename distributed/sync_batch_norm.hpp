#pragma once

#include <lockstep/distributed/process_group.hpp>
#include <lockstep/nn/normalization.hpp>

namespace lockstep::dist {

/// Batch normalisation over all ranks' rows together, however unevenly they are spread.
///
/// In training its forward and backward are collectives, so every rank runs the model, on zero rows
/// if need be. Evaluation by the running averages makes none.
class SyncBatchNorm1d : public nn::BatchNorm1d {
 public:
  SyncBatchNorm1d(std::int64_t num_features, ProcessGroup world,
                  const nn::BatchNormOptions& options = {})
      : BatchNorm1d(num_features, options), world_(std::move(world)) {}

 private:
  Tensor over_batch(const Tensor& sums) override;
  /// No rank knows the count without waiting. A batch of one leaves the running averages alone.
  void require_enough(std::int64_t /*values*/) const override {}

  ProcessGroup world_;
};

}  // namespace lockstep::dist
