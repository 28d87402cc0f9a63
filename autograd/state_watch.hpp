#pragma once

// The tensors in a module's or an optimizer's state dict share their elements with it. That lets a
// program write a moving average through the dict. But a dict that was kept as "the best weights so
// far" follows training, so loading or saving it must be refused.

#include <map>
#include <mutex>

#include <lockstep/autograd/state_dict.hpp>
#include <lockstep/core/array.hpp>

namespace lockstep::detail {

/// Tells the writes through one state dict from all other writes to its elements. The dict's
/// tensors share one watch.
class StateWatch {
 public:
  explicit StateWatch(const StateDict& state);

  /// Called before each write to `array` through the dict. The first call forgets all earlier
  /// writes, because the dict for a moving average may be taken before a checkpoint is restored.
  void count_own_write(const Array& array);
  /// Returns whether anything but the dict has written to the storage of `array`.
  bool has_changed(const Array& array) const;

 private:
  void start();

  /// The version that each storage has if only the dict has written to it.
  std::map<std::weak_ptr<Storage>, std::uint64_t, std::owner_less<>> versions_;
  std::once_flag first_write_;
};

/// Returns a dict whose tensors share their elements with those of `state`, and have a new watch.
StateDict watched(const StateDict& state);

/// Throws if a watched tensor has been changed other than through its dict. Call it before `op`
/// loads or saves `state`.
void require_as_kept(const char* op, const StateDict& state);

}  // namespace lockstep::detail
