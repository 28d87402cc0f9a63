#pragma once

// Arrays that an asynchronous collective is still writing. A kernel that uses one waits for the
// collective first, so its result does not depend on when the other ranks arrive.

#include <functional>
#include <memory>

#include <lockstep/core/array.hpp>

namespace lockstep::detail {

/// Until the result is destroyed, the calling thread calls `wait` before it reads or writes an
/// element of `target`. The result may be destroyed on any thread, and by `wait` itself.
[[nodiscard]] std::shared_ptr<const void> begin_background_write(const Array& target,
                                                                 std::function<void()> wait);

/// While this lives, the calling thread waits for no background write. It is for the code that
/// carries out such a write, which would otherwise wait for itself.
class IgnoreBackgroundWrites : NonCopyable {
 public:
  IgnoreBackgroundWrites();
  ~IgnoreBackgroundWrites();
};

}  // namespace lockstep::detail
