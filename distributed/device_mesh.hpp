#pragma once

/// \file
/// Arranges the ranks in a grid, to combine data, pipeline and tensor parallelism.

#include <memory>

#include <lockstep/distributed/process_group.hpp>

namespace lockstep {

namespace dist {

/// The shape of a `DeviceMesh`. The ranks that these two axes leave over form the data axis.
struct MeshOptions {
  int tensor = 1;    ///< The number of ranks that each tensor-parallel layer is split over.
  int pipeline = 1;  ///< The number of pipeline stages.
};

/// Arranges the ranks in a grid of data x pipeline x tensor. One replica of the model takes
/// pipeline x tensor ranks, and there are as many replicas as fit. The ranks of a tensor group
/// communicate the most, so they are consecutive, which puts them on one host where possible.
///
/// Give `data()` to the sampler and to `DistributedDataParallel`. While a mesh is alive, the ranks
/// of one replica draw the same dropout masks. A copy of a mesh refers to the same groups.
class DeviceMesh {
 public:
  /// Splits `world` into the groups of the grid. This is a collective. Throws if the ranks ask for
  /// different shapes, if an axis is less than 1, or if pipeline x tensor does not divide the
  /// number of ranks. Leave `site` out: it names the calling line in error messages.
  DeviceMesh(const ProcessGroup& world, const MeshOptions& options,
             ProcessGroup::CallSite site = ProcessGroup::CallSite::current());

  /// The group that the mesh was made from.
  const ProcessGroup& world() const { return world_; }
  /// The ranks that hold the same part of the model as this rank. There is one in each replica.
  const ProcessGroup& data() const { return data_; }
  /// The ranks of this rank's pipeline, one for each stage, in the order of the stages.
  const ProcessGroup& pipeline() const { return pipeline_; }
  /// The ranks that this rank's tensor-parallel layers are split over.
  const ProcessGroup& tensor() const { return tensor_; }

 private:
  ProcessGroup world_;
  ProcessGroup data_;
  ProcessGroup pipeline_;
  ProcessGroup tensor_;
  /// Tells dropout which replica this rank belongs to; see core/batch_record.hpp.
  std::shared_ptr<const void> frame_;
};

}  // namespace dist

namespace detail {
/// Throws if the ranks of `group`, which hold parts of one replica, are on different batches. This
/// is a collective. `op` names the caller in the error.
void require_one_batch(const char* op, const dist::ProcessGroup& group);
}  // namespace detail

}  // namespace lockstep
