#pragma once

// Helpers for writing `state_dict` and `load_state_dict` methods.

#include <set>

#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/shard_spec.hpp>
#include <lockstep/autograd/state_watch.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep::detail {

/// Returns `number` as a scalar tensor for a state dict, with no loss of precision.
inline Tensor stored(Scalar number) { return full({}, number, {.dtype = number.dtype()}); }

/// Reads the entries of a state dict that is being loaded. It throws, in the name of `op`, if an
/// entry is missing or has the wrong shape.
class StateReader {
 public:
  StateReader(const char* op, const StateDict& state) : op_(op), state_(state) {
    require_as_kept(op, state);
  }

  /// Returns the values to load into the tensor `like`. If `like` is a shard, they are its shard of
  /// the entry.
  Tensor take_for(const std::string& name, const Tensor& like) {
    if (!state_.contains(name))
      fail("[{}] the state has no {}; was it saved from another kind?", op_, quote(name));
    taken_.insert(name);
    return shard_to_load(op_, name, state_.at(name), like);
  }
  Tensor take(const std::string& name, const Shape& shape) { return take_for(name, zeros(shape)); }
  double real(const std::string& name) { return take(name, {}).item(); }
  std::int64_t whole(const std::string& name) {
    return take(name, {}).to_vector<std::int64_t>()[0];
  }
  /// Reads an integer that must not be negative.
  std::int64_t count(const std::string& name) {
    const std::int64_t value = whole(name);
    if (value < 0)
      fail("[{}] {} is {} in the state; it must be 0 or more", op_, quote(name), value);
    return value;
  }

  /// Throws if the state has an entry that was never read.
  void require_all_taken() const {
    std::vector<std::string> left;
    for (const auto& [name, tensor] : state_) {
      if (!taken_.contains(name)) left.push_back(name);
    }
    if (!left.empty())
      fail("[{}] only the state has {}; was it saved from another kind?", op_, list_names(left));
  }

 private:
  const char* op_;
  const StateDict& state_;
  std::set<std::string> taken_;
};

}  // namespace lockstep::detail
