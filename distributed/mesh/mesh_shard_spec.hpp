#pragma once

#include <lockstep/autograd/shard_spec.hpp>
#include <lockstep/distributed/device_mesh.hpp>

namespace lockstep::detail {

/// Where each of `parts` equal shares of `count` begins, and then `count`. The first shares take
/// what is left over.
std::vector<std::int64_t> even_starts(std::int64_t count, int parts);

/// One way of dealing a tensor out among a group's ranks. Each gets one run of its elements, or of
/// those of a transpose of it. A piece can be cut again, by another group.
class MeshShardSpec final : public ShardSpec {
 public:
  enum class Kind : std::uint8_t {
    Flat,   ///< An equal share of the elements, as a flat tensor.
    Dim,    ///< An equal share of dimension `where`.
    Stage,  ///< All for rank `where`, and nothing for the others.
  };

  /// The group's ranks must make their cuts in the same order.
  MeshShardSpec(Kind kind, const Tensor& tensor, const dist::ProcessGroup& group, int where = 0);

  // These shrink a parameter or buffer to this rank's piece, in a way that all its handles see.
  static void shard(const Tensor& tensor, const dist::ProcessGroup& group);
  static void split(const Tensor& tensor, int dim, const dist::DeviceMesh& mesh);
  static void give_to_stage(const Tensor& tensor, int stage, const dist::DeviceMesh& mesh);

  /// The cut of that kind which the tensor has been through, or null.
  static std::shared_ptr<const MeshShardSpec> find(Kind kind, const Tensor& tensor);

  const dist::ProcessGroup& group() const { return group_; }
  int where() const { return where_; }
  /// Whether the tensor's gradients may be averaged over these ranks.
  bool suits_replicas(const dist::ProcessGroup& ranks) const;

  // These make or undo only this cut. The last two are collective.

  /// A view where it can be.
  Array own_part(const Array& uncut) const;
  /// Into `place` if that is defined; it must be contiguous.
  Array gather(const Array& own, const Array& place = {}) const;
  /// For a Shard. The work's result is this rank's part of the ranks' sum or mean.
  dist::Work start_reduce_scatter(const Array& uncut, dist::ReduceOp op, bool in_background) const;

  const Shape& whole_shape() const override { return earlier_ ? earlier_->whole_shape() : uncut_; }
  Array cut_from(const Array& whole) const override;
  Array join(const Array& own) const override;
  std::string place() const override;
  std::vector<const void*> holders() const override;
  void combine(const Tensor& number, bool largest) const override;

 private:
  static void apply(MeshShardSpec cut, const Tensor& tensor, const dist::ProcessGroup& replicas);

  /// With the split dimension first, so that a share is one run. Twice is the original.
  Array in_cutting_order(const Array& array) const {
    return kind_ == Kind::Dim ? array.transpose(0, where_) : array;
  }
  Shape in_cutting_order(Shape shape) const {
    if (kind_ == Kind::Dim) std::swap(shape[0], shape[where_]);
    return shape;
  }

  Kind kind_;
  dist::ProcessGroup group_;
  dist::ProcessGroup replicas_;
  int where_;
  std::uint64_t tag_;  ///< Keeps two tensors of one size from being taken for each other.
  std::shared_ptr<const MeshShardSpec> earlier_;
  Shape uncut_;
  Shape own_;
  std::vector<std::int64_t> starts_;  ///< Each rank's first element, and then the end.
};

}  // namespace lockstep::detail
