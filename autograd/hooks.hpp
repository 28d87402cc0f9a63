#pragma once

#include <functional>
#include <memory>

namespace lockstep {

namespace detail {
struct Hook;
}

/// Removes a hook on request. Dropping the handle leaves the hook in place.
class HookHandle {
 public:
  HookHandle() = default;
  explicit HookHandle(std::weak_ptr<detail::Hook> hook) : hook_(std::move(hook)) {}

  void remove();

 private:
  std::weak_ptr<detail::Hook> hook_;
};

/// From inside a hook: calls `callback` when the running backward pass has computed every
/// gradient, just before `backward()` returns.
void at_end_of_backward(std::function<void()> callback);

}  // namespace lockstep
