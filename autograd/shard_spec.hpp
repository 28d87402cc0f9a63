#pragma once

// Parameters that are spread over several ranks. States, files and clipping deal with them through
// this one interface, whichever strategy did the spreading.

#include <lockstep/autograd/graph.hpp>

namespace lockstep::detail {

/// Says which part of a larger tensor this rank holds.
class ShardSpec {
 public:
  virtual ~ShardSpec() = default;

  virtual const Shape& whole_shape() const = 0;
  /// A copy of this rank's part.
  virtual Array cut_from(const Array& whole) const = 0;
  /// Collective. The whole, from each rank's part.
  virtual Array join(const Array& own) const = 0;
  /// Two pieces with equal results lie at the same place in their wholes.
  virtual std::string place() const = 0;

  /// Equal for tensors that are spread over the same ranks.
  virtual std::vector<const void*> holders() const = 0;
  /// Collective. Replaces `number` by its sum over those ranks, or by the largest.
  virtual void combine(const Tensor& number, bool largest) const = 0;
};

/// Null for a whole tensor.
inline const std::shared_ptr<const ShardSpec>& shard_spec_of(const Tensor& tensor) {
  return impl_of("piece_of", tensor).piece;
}

Shape whole_shape(const Tensor& tensor);

/// The parameter, or its shard where that gets the gradient instead.
const Tensor& gradient_holder(const Tensor& parameter);

/// `array` with no history, as the same piece that `like` is.
Tensor wrap_like(Array array, const Tensor& like);

/// What `target` should hold when `source` is loaded into it. That is either the whole, or the same
/// piece of it.
Tensor part_to_load(const char* op, const std::string& name, const Tensor& source,
                    const Tensor& target);

}  // namespace lockstep::detail
