#pragma once

#include <lockstep/distributed/data_parallel.hpp>
#include <lockstep/distributed/drift_check.hpp>

namespace lockstep::detail {

/// Looks after all that equal gradients do not: an equal start, equal buffers, and noticing drift.
class Replicas {
 public:
  /// Collective. Checks that the ranks' modules are alike, and copies rank 0's values.
  Replicas(nn::Module& module, dist::ProcessGroup world, const dist::DataParallelOptions& options);

  /// Collective.
  void after_exchange();
  /// Collective. Throws unless the parameters are the same on all ranks.
  void compare() const { drift_check_->compare(); }

 private:
  struct Buffer {
    Tensor tensor;
    std::uint64_t synced_version;
  };

  dist::ProcessGroup world_;
  std::vector<Buffer> buffers_;
  std::shared_ptr<DriftCheck> drift_check_;
  std::shared_ptr<void> seal_ = std::make_shared<char>();
};

/// Collective. Adds up numbers that the hosts know, and that a replayed step would not change.
std::vector<double> sum_on_hosts(const std::vector<double>& numbers, std::uint64_t tag,
                                 const dist::ProcessGroup& world);

}  // namespace lockstep::detail
