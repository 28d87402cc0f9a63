#pragma once

#include <lockstep/autograd/placement.hpp>
#include <lockstep/autograd/shard_spec.hpp>
#include <lockstep/distributed/device_mesh.hpp>

namespace lockstep::detail {

struct CollectiveDesc;
struct StartOptions;

/// A collective that has been started, and the array that it writes to.
struct ShardTransfer {
  /// Waits for the collective, and returns `result`.
  const Array& wait() const {
    work.wait();
    return result;
  }

  Array result;
  dist::Work work;
};

/// Returns the placement of a tensor whose dimension `dim` is split over `group`, which leaves this
/// rank the slices `own`.
Placement split_over(const dist::ProcessGroup& group, std::size_t dim, IndexRange own);

/// Describes how a tensor is sharded over the ranks of one group. Every strategy uses this class.
///
/// A shard can be sharded again over another group, as when a layer of one pipeline stage is also
/// fully sharded. The new spec then points to the earlier one as its parent. In the methods below,
/// "unsharded" means the tensor before this one step, and "whole" the tensor before all of them.
class MeshShardSpec final : public ShardSpec {
 public:
  enum class Kind : std::uint8_t {
    Flat,   ///< Each rank has an equal share of the elements, in its last dimension.
    Dim,    ///< Each rank has an equal share of the dimension `where`.
    Stage,  ///< The rank `where` has all elements, and the others have none.
  };

  /// All ranks of `group` must make their specs in the same order.
  MeshShardSpec(Kind kind, const Tensor& tensor, const dist::ProcessGroup& group, int where = 0);

  // These shrink a parameter or a buffer to this rank's shard. All its handles see the change.
  static void shard(const Tensor& tensor, const dist::ProcessGroup& group);
  static void split(const Tensor& tensor, int dim, const dist::DeviceMesh& mesh);
  static void give_to_stage(const Tensor& tensor, int stage, const dist::DeviceMesh& mesh);

  /// Returns the tensor's spec of that kind, which may be a parent, or null if it has none.
  static std::shared_ptr<const MeshShardSpec> find(Kind kind, const Tensor& tensor);
  /// Returns whether the tensor's gradients may be averaged over `ranks`. For a shard, those must
  /// be the model's replicas, such as `mesh.data()`.
  static bool suits_replicas(const Tensor& tensor, const dist::ProcessGroup& ranks);

  const dist::ProcessGroup& group() const { return group_; }
  int where() const { return where_; }
  std::int64_t unsharded_elements() const { return starts_.back(); }
  /// Returns the placement of the unsharded tensor.
  const Placement* unsharded_placement() const { return parent_ ? parent_->placement() : nullptr; }

  /// Returns this rank's part of `unsharded`, as a view where that is possible.
  Array own_part(const Array& unsharded) const;
  /// Gathers the group's shards, into `out` if that is defined. `out` must be contiguous. This is a
  /// collective.
  Array gather(const Array& own, const Array& out = {}) const;
  /// Starts that gather, for a Flat spec. The caller may change `own` at once.
  ShardTransfer start_gather(const Array& own, const StartOptions& options) const;
  /// Starts a reduce-scatter, for a Flat spec. Its result is this rank's shard of the sum or mean.
  ShardTransfer start_reduce_scatter(const Array& unsharded, dist::ReduceOp op,
                                     const StartOptions& options) const;

  const Shape& whole_shape() const override {
    return parent_ ? parent_->whole_shape() : unsharded_;
  }
  Array local_shard(const Array& whole) const override;
  Array gather_whole(const Array& own) const override;
  std::string describe() const override;
  const Placement* placement() const override {
    return placement_ ? &*placement_ : unsharded_placement();
  }
  std::vector<const void*> groups() const override;
  void all_reduce(const Tensor& number, bool largest) const override;

 private:
  static void apply(MeshShardSpec spec, const Tensor& tensor, const dist::ProcessGroup& replicas);

  CollectiveDesc describe_gather(const Array& part) const;
  dist::Work start(const CollectiveDesc& desc, const Array& in, const Array& out,
                   const StartOptions& options) const;

  /// Swaps the split dimension with dimension 0, so that each shard is contiguous once flattened.
  /// It is its own inverse.
  Array split_dim_first(const Array& array) const {
    return kind_ == Kind::Dim ? array.transpose(0, where_) : array;
  }
  Shape split_dim_first(Shape shape) const {
    if (kind_ == Kind::Dim) std::swap(shape[0], shape[where_]);
    return shape;
  }

  Kind kind_;
  dist::ProcessGroup group_;
  dist::ProcessGroup replicas_;  ///< The ranks that average this tensor's gradients.
  int where_;
  std::uint64_t tag_;  ///< Tells this tensor's collectives from those of another of the same size.
  std::shared_ptr<const MeshShardSpec> parent_;
  Shape unsharded_;
  Shape own_;
  std::optional<Placement> placement_;  ///< Empty if this step leaves the rank all that it had.
  std::vector<std::int64_t> starts_;    ///< Each rank's first element, and then the number of all.
};

}  // namespace lockstep::detail
