#pragma once

// Reads the state of a checkpoint's tracked objects on one rank, and loads it back. An entry is
// named "object/key".

#include <unordered_map>

#include <lockstep/autograd/graph.hpp>
#include <lockstep/distributed/checkpoint.hpp>

namespace lockstep::detail {

/// Returns the entries of all objects. Throws on the non-finite values that `save` refuses.
StateDict collect_state(const TrackedObjects& objects, int rank);
/// Loads `state`, which comes from `file`. If an object throws, the earlier ones are rolled back.
void load_state(const TrackedObjects& objects, const StateDict& state, const std::string& file);

/// Returns a copy of `state` on the CPU, in which a shard is still a shard.
StateDict snapshot_on_cpu(const StateDict& state);
/// Returns whether this rank's elements of the two tensors have the same bits.
bool have_same_bits(const Tensor& a, const Tensor& b);

/// Adds the learning rates to the state of an optimizer whose own `state_dict` leaves them out.
void keep_learning_rates(Tracked& optimizer);

/// Returns the object that follows the tensor's gradient, or null if there is none.
const LeafObserver* observer_of(const Tensor& tensor);

/// The tensors that the tracked objects hold, apart from the optimizers.
class TrackedTensors {
 public:
  explicit TrackedTensors(const TrackedObjects& objects);

  const std::vector<NamedTensor>& all() const { return tensors_; }
  /// Returns the name of the tensor that an optimizer's parameter is, or is a shard of. It is empty
  /// if there is none.
  std::string name_of(const Tensor& parameter) const;
  /// Returns whether `optimizer` trains one of the tensors.
  bool are_trained_by(const OptimizerState& optimizer) const;

 private:
  std::vector<NamedTensor> tensors_;
  std::unordered_map<const TensorImpl*, std::string> names_;
};

}  // namespace lockstep::detail
