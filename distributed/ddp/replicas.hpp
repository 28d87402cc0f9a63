#pragma once

#include <lockstep/distributed/ddp/drift_check.hpp>
#include <lockstep/distributed/ddp/reducer.hpp>
#include <lockstep/distributed/ddp/unregistered_members.hpp>

namespace lockstep::detail {

/// Throws a CollectiveError on all ranks unless their tensors have the same names, dtypes and whole
/// shapes. The message starts with `op`. This is a collective.
void require_same_model(const char* op, const std::vector<NamedTensor>& state,
                        const dist::ProcessGroup& world);

/// Does what is needed, besides averaging the gradients, to keep the replicas equal. It gives them
/// the same start, copies buffers from rank 0, and checks for drift. All its methods are
/// collectives.
class Replicas : NonCopyable {
 public:
  /// Checks that the ranks' modules have the same structure, and copies rank 0's values to all.
  Replicas(nn::Module& module, dist::ProcessGroup world, const dist::DataParallelOptions& options);

  /// Runs after each backward that has averaged the gradients.
  void after_reduction();
  /// Throws unless the parameters are the same on all ranks, and all members are trained.
  void compare();

  UnregisteredMembers unregistered_members;

 private:
  void watch_unsplit_parameters(const nn::Module& module, std::int64_t interval);
  void broadcast_changed_buffers();
  void require_members_trained();

  struct Buffer {
    Tensor tensor;
    std::uint64_t synced_version;  ///< Its version when it was last the same on all ranks.
  };

  dist::ProcessGroup world_;
  std::vector<Buffer> buffers_;
  std::shared_ptr<std::vector<Shape>> shapes_ = std::make_shared<std::vector<Shape>>();
  std::vector<std::shared_ptr<DriftCheck>> drift_checks_;
  // Under tensor parallelism, each rank of a tensor group also has a copy of the parameters that
  // are not split. Those copies must stay equal too.
  std::optional<dist::ProcessGroup> tensor_group_;
  std::vector<NamedTensor> unsplit_;
  /// While this lives, the module refuses new parameters, whose gradients nothing would average.
  std::shared_ptr<void> seal_ = std::make_shared<char>();
};

}  // namespace lockstep::detail
