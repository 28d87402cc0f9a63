// Stands in for the CUDA back end in a build without it, so that no caller needs a conditional.

#include <lockstep/core/backend.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep {

int cuda_device_count() { return 0; }

detail::Backend& detail::cuda_backend(int index) {
  fail(
      "[Device] cuda:{} is not available: this build of Lockstep has no CUDA back end; use the cpu",
      index);
}

}  // namespace lockstep
