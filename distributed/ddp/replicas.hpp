#pragma once

#include <lockstep/distributed/data_parallel.hpp>
#include <lockstep/distributed/ddp/drift_check.hpp>

namespace lockstep::detail {

/// How the wrapper's errors begin.
inline constexpr const char* kDdp = "DistributedDataParallel";

/// Looks after all that equal gradients do not: an equal start, equal buffers, and noticing drift.
class Replicas {
 public:
  /// Collective. Checks that the ranks' modules are alike, and copies rank 0's values.
  Replicas(nn::Module& module, dist::ProcessGroup world, const dist::DataParallelOptions& options);

  /// Collective.
  void after_exchange();
  /// Collective. Throws unless the parameters are the same on all ranks.
  void compare() const;

 private:
  void watch_unsplit_parameters(const nn::Module& module, std::int64_t interval);
  void share_changed_buffers();

  struct Buffer {
    Tensor tensor;
    std::uint64_t synced_version;
  };

  dist::ProcessGroup world_;
  std::vector<Buffer> buffers_;
  std::vector<std::shared_ptr<DriftCheck>> drift_checks_;
  // Under tensor parallelism, the layers that are not split are replicated within each replica too.
  std::optional<dist::ProcessGroup> tensor_group_;
  std::vector<NamedTensor> unsplit_;
  std::shared_ptr<void> seal_ = std::make_shared<char>();
};

}  // namespace lockstep::detail
