#pragma once

// Tensors of which each rank holds only a shard. State dicts, files and gradient clipping use this
// one interface for them, whichever strategy made the shards.

#include <string>

#include <lockstep/autograd/graph.hpp>

namespace lockstep::detail {

/// Describes which part of a larger tensor this rank holds.
class ShardSpec {
 public:
  virtual ~ShardSpec() = default;

  virtual const Shape& whole_shape() const = 0;
  /// Returns a copy of this rank's shard of `whole`.
  virtual Array local_shard(const Array& whole) const = 0;
  /// Gathers all ranks' shards, and returns the whole tensor. This is a collective.
  virtual Array gather_whole(const Array& own) const = 0;
  /// Describes the shard's position in words. Shards at the same position give the same text.
  virtual std::string describe() const = 0;
  /// Returns what ops need to know about the shard, or null if this rank has all its elements.
  virtual const Placement* placement() const = 0;

  /// Identifies the process groups that the tensor is sharded over, for comparing with another's.
  virtual std::vector<const void*> groups() const = 0;
  /// Replaces `number` by its sum over those groups, or by its maximum. This is a collective.
  virtual void all_reduce(const Tensor& number, bool largest) const = 0;
};

/// Returns null if the tensor is not a shard.
inline const std::shared_ptr<const ShardSpec>& shard_spec_of(const Tensor& tensor) {
  return impl_of("shard_spec_of", tensor).shard_spec;
}

/// Returns the shape of the whole tensor that this is a shard of, or else the tensor's own shape.
Shape whole_shape(const Tensor& tensor);

/// Returns the tensor that ends up with a parameter's gradient. That is the parameter itself,
/// unless the gradients are sharded.
const Tensor& gradient_holder(const Tensor& parameter);

/// Returns a tensor that views `array`, has no history, and has the ShardSpec of `like`.
Tensor wrap_like(Array array, const Tensor& like);

/// Returns the values that `target` gets when the entry `source` of a state dict is loaded into
/// it. Throws unless `source` is the whole tensor or the same shard as `target`.
Tensor shard_to_load(const char* op, const std::string& name, const Tensor& source,
                     const Tensor& target);

}  // namespace lockstep::detail
