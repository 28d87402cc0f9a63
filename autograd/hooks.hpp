#pragma once

/// \file
/// Handles to gradient hooks, and callbacks at the end of a backward pass.

#include <functional>
#include <memory>

namespace lockstep {

namespace detail {
struct Hook;
}

/// Refers to a hook that was registered on a tensor, so that the hook can be removed. Destroying
/// the handle leaves the hook in place.
class HookHandle {
 public:
  HookHandle() = default;
  /// Refers to `hook`. Programs get their handles from `Tensor::register_hook` instead.
  explicit HookHandle(std::weak_ptr<detail::Hook> hook) : hook_(std::move(hook)) {}

  /// Stops the hook from being called again. Does nothing if the hook is already gone.
  void remove();

 private:
  std::weak_ptr<detail::Hook> hook_;
};

/// Calls `callback` once the running backward pass has computed every gradient, just before
/// `backward()` returns. Call this from a gradient hook; it throws if no pass is running.
void at_end_of_backward(std::function<void()> callback);

}  // namespace lockstep
