#pragma once

// An optimizer knows its parameters only by position. A checkpoint also stores their names, so that
// each gets its own state back if the program lists them in another order.

#include <lockstep/distributed/checkpoint/tracked_state.hpp>

namespace lockstep::detail {

/// Returns a line for each of the optimizer's parameters, with its group and its quoted name.
/// Checkpoint files store this text, so its form must not change.
std::string describe_parameters(const optim::Optimizer& optimizer, const TrackedTensors& tensors);

/// Returns the N of a key such as "state.N.exp_avg", or nothing for a key of another form.
std::optional<std::size_t> parameter_index_in(std::string_view key);

/// Maps the positions of a saved optimizer's parameters to their present ones.
class ParameterOrder {
 public:
  /// Takes two results of `describe_parameters` for the optimizer that is tracked as `name`. Throws
  /// if a parameter has left it, or has changed its group.
  ParameterOrder(std::string name, const std::string& saved, const std::string& present);

  /// Returns the key under which a saved entry must be loaded. Throws if the order has changed and
  /// the key does not say which parameter it belongs to.
  std::string present_key(const std::string& key) const;

 private:
  std::string name_;
  std::vector<std::size_t> positions_;  ///< It is empty if the order is unchanged.
};

}  // namespace lockstep::detail
