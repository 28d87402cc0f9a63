#pragma once

#include <memory>

#include <lockstep/distributed/process_group.hpp>

namespace lockstep {

namespace dist {

struct MeshOptions {
  int tensor = 1;    ///< The ranks that share each layer.
  int pipeline = 1;  ///< The stages that the layers are dealt out to.
};

/// The ranks as a grid of data x pipeline x tensor. One replica of the model takes pipeline x
/// tensor of them, and there are as many replicas as fit. The ranks of a tensor group, which talk
/// the most, are neighbours, and so on one host where that is possible.
///
/// Give `data()` to the sampler and to DistributedDataParallel. While a mesh lives, the ranks of
/// one replica draw the same dropout masks. Copies are the same mesh.
class DeviceMesh {
 public:
  /// Collective.
  DeviceMesh(const ProcessGroup& world, const MeshOptions& options,
             ProcessGroup::CallSite site = ProcessGroup::CallSite::current());

  const ProcessGroup& world() const { return world_; }
  /// The ranks that hold the same part of the model as this one, one in each replica.
  const ProcessGroup& data() const { return data_; }
  /// One rank of each stage, in order.
  const ProcessGroup& pipeline() const { return pipeline_; }
  /// The ranks that share this one's layers.
  const ProcessGroup& tensor() const { return tensor_; }

 private:
  ProcessGroup world_;
  ProcessGroup data_;
  ProcessGroup pipeline_;
  ProcessGroup tensor_;
  std::shared_ptr<void> role_;
};

}  // namespace dist

namespace detail {
/// Collective. Throws if these ranks, which are parts of one replica, are on different batches.
void require_one_batch(const char* op, const dist::ProcessGroup& group);
}  // namespace detail

}  // namespace lockstep
